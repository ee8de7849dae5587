"""Say when reused results were measured, and warn when the device changed between jobs.

Jobs are compared by their own calibration and diagonal circuits. IBM's published calibration would
not do: it changes every few hours whether or not the qubits have, and may change in the queue.
"""

import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from qkfail.backends.devices.jobs import JobPlan
from qkfail.backends.paid.ledger import Record
from qkfail.backends.paid.outcomes import Outcomes, dead_patches

_KINDS = "of 0s were misread", "of 1s were misread", "of the diagonal circuits' bits were wrong"
# Two jobs differ if one kind of error differs by all of these.
_SIGMAS = 5
_RATIO = 1.3
_BITS_PER_SHOT = 0.03
_OLD_SECONDS = 86_400  # a device is calibrated about daily
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Conditions:
    """How one job found the device.

    `errors` is by the qubits of each living patch, the best first. For each of `_KINDS` that the
    job measures, it holds the mean number of wrong bits in a shot, and the variance of that mean.
    """

    record: Record
    errors: dict[tuple[int, ...], np.ndarray]


def conditions_of(record: Record, plan: JobPlan, outcomes: Outcomes) -> Conditions:
    errors, width = {}, plan.qubits.shape[1]
    has_diagonals = (plan.draw < 0).any(axis=0).all()
    for patch in np.flatnonzero(~dead_patches(plan, outcomes)):
        from_zeros, from_ones = np.split(_ones(outcomes["calibration"][patch]), 2)
        wrong = [from_zeros, width - from_ones]
        if has_diagonals:
            wrong.append(_ones(outcomes["bits"][patch][plan.draw[:, patch] < 0]))
        errors[tuple(plan.qubits[patch].tolist())] = np.array([_mean(bits) for bits in wrong]).T
    return Conditions(record, errors)


def dates_of(records: Sequence[Record]) -> str:
    """When these jobs were sent, as "on 2027-01-02" or "from 2027-01-02 to 2027-01-05"."""
    times = [record.sent_at for record in records]
    first, last = (time.strftime("%Y-%m-%d", time.localtime(end(times))) for end in (min, max))
    return f"on {first}" if first == last else f"from {first} to {last}"


class Provenance:
    """What a backend and its clones have said, so that each thing is said once."""

    def __init__(self) -> None:
        self._said: set[Hashable] = set()
        self._first: dict[str, Conditions] = {}  # by setting

    def say_dates(self, records: Sequence[Record], started: float) -> None:
        """Log the dates of the jobs that had already finished when this call `started`."""
        new = [record for record in records if self._is_new(record.tag)]
        reused = [record for record in new if (record.finished_at or started) < started]
        if reused and self._is_new(dates := dates_of(reused)):
            is_old = min(record.sent_at for record in reused) < started - _OLD_SECONDS
            level = logging.WARNING if is_old else logging.INFO  # by default only warnings show
            log.log(level, "Reusing results from the ledger, of jobs sent %s", dates)

    def warn_once(self, message: str) -> None:
        if self._is_new(message):
            log.warning(message)

    def warn_of_drift(self, jobs: Sequence[Conditions]) -> None:
        """Compare each with the circuit's first job, so new rows meet their training matrix too."""
        for job in jobs:
            first = self._first.setdefault(job.record.setting, job)
            both = sorted([first, job], key=lambda each: each.record.sent_at)
            if (change := _change(*both)) and self._is_new((first, dates_of([job.record]))):
                log.warning(
                    "These results span calibrations of %s that differ: %s, in jobs %s and %s, "
                    "sent %s. The corrections undo only part of that, and the error bars leave "
                    "out the rest. Use another ledger to measure everything afresh",
                    job.record.device,
                    change,
                    *(each.record.name for each in both),
                    dates_of([each.record for each in both]),
                )

    def _is_new(self, thing: Hashable) -> bool:
        is_new = thing not in self._said
        self._said.add(thing)
        return is_new


def _change(early: Conditions, late: Conditions) -> str | None:
    """The largest real difference, on the patches that both used, or else on the best of each."""
    shared = [(qubits, qubits) for qubits in early.errors if qubits in late.errors]
    alike = shared or list(zip(early.errors, late.errors, strict=False))
    both = [(early.errors[one], late.errors[other]) for one, other in alike]
    if not both or both[0][0].shape != both[0][1].shape:  # no signal, or no diagonal circuits
        return None
    errors = np.array(both)
    means, variances = errors.mean(axis=0).swapaxes(0, 1)  # each (job, kind)
    gap, spread = np.ptp(means, axis=0), np.sqrt(variances.sum(axis=0) / len(alike))
    differs = (gap > np.maximum(_SIGMAS * spread, _BITS_PER_SHOT)) & (
        means.max(axis=0) > _RATIO * means.min(axis=0)
    )
    if not differs.any():
        return None
    kind = int(np.argmax(gap * differs))
    before, after = means[:, kind] / len(alike[0][0])
    return f"{before:.1%} and then {after:.1%} {_KINDS[kind]}"


def _ones(bits: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype=int)


def _mean(wrong: np.ndarray) -> tuple[float, float]:
    """The mean of an array of (bindings, shots), and the variance of that mean.

    Points differ in their errors, so the scatter between bindings counts where it is larger.
    """
    return wrong.mean(), max(wrong.var() / wrong.size, wrong.mean(axis=1).var() / len(wrong))
