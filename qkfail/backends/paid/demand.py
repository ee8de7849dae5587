"""The measurements that a batch of requests needs, and which of them the ledger already holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from qkfail.backends.devices.device import Device
from qkfail.backends.devices.jobs import JobPlan
from qkfail.backends.devices.signal import REAL_LOSS, expected_signal
from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.backends.paid.outcomes import estimates
from qkfail.backends.paid.provenance import Conditions, conditions_of
from qkfail.backends.requests import Pairs, Request, Result, distinct_pairs
from qkfail.circuits.expressions import Expressions, formula
from qkfail.errors import InputError
from qkfail.memory import require_memory
from qkfail.simulation.overlaps import renumbered

_MIN_CLEAN_SHOTS = 0.005
_MAX_REPEATS = 2**20  # a measurement's number is draw * this + repeat


@dataclass(frozen=True, eq=False)
class Source:
    """A job, and the measurement that each of its slots supplies (-1 for none)."""

    record: Record
    supplies: np.ndarray


class Demand:
    """The distinct measurements that a batch of requests needs of one circuit.

    Measurement m is draw number `draws[m]` of the pair `wanted[m]`. The demand `is_known` if every
    pair is a point with itself. Every entry is then 1, and needs no job. New jobs get the first of
    the `settings`, and jobs with any of them supply measurements.
    """

    def __init__(
        self, requests: Sequence[Request], settings: Sequence[str], always_measures: bool = False
    ) -> None:
        self.setting, self.settings, self._requests = settings[0], set(settings), requests
        self.outcomes = {request.outcome for request in requests}
        self.outcome = min(self.outcomes)  # to compile for: what gives "flips" gives "zero" too
        self.pairs, self._indices = distinct_pairs(requests)
        is_diagonal = not self.pairs.is_alone and (self.pairs.first == self.pairs.second).all()
        self.is_known = is_diagonal and not always_measures
        if max(request.repeats for request in requests) > _MAX_REPEATS:
            raise InputError(f"a pair can be repeated at most {_MAX_REPEATS:,} times in one draw")
        entries = sum(
            index.size * r.repeats for r, index in zip(requests, self._indices, strict=True)
        )
        require_memory(60 * entries, f"planning {entries:,} measurements")
        self._codes = renumbered(
            np.concatenate(
                [
                    number * len(self.pairs) + index[index >= 0]
                    for request, index in zip(requests, self._indices, strict=True)
                    for number in _numbers(request)
                ]
            )
        )[0]
        self.draws, self.wanted = np.divmod(self._codes, len(self.pairs))
        self._rank = {row.tobytes(): rank for rank, row in enumerate(self.pairs.rows)}
        self._pair_codes = self.pairs.second * len(self.pairs.rows) + self.pairs.first

    def records(self, ledger: Ledger) -> list[Record]:
        """The jobs of this circuit with settings that will do, oldest first."""
        return [record for record in ledger.records() if record.setting in self.settings]

    def sources(self, ledger: Ledger) -> tuple[list[Source], np.ndarray]:
        """The jobs that supply something, and the measurements that no job does.

        Where two jobs hold one measurement, the first to finish supplies it, so it never changes.
        """
        if self.is_known:
            return [], np.empty(0, dtype=int)
        missing, sources = np.ones(len(self._codes) + 1, dtype=bool), []
        records = [r for r in self.records(ledger) if r.is_open or r.state == "done"]
        for record in sorted(records, key=lambda record: record.finished_at or np.inf):
            supplies = self._locate(ledger.plan(record.tag))
            supplies[~missing[supplies]] = -1
            if record.state == "done" and supplies.max() >= 0:
                supplies[:, ledger.arrays(record.tag, "verdict")["dead"]] = -1
            if supplies.max() >= 0:
                sources.append(Source(record, supplies))
                missing[supplies[supplies >= 0]] = False
        return sources, np.flatnonzero(missing[:-1])

    def failures(self, ledger: Ledger, missing: np.ndarray) -> list[Record]:
        """The jobs that held some of these measurements and ended without a result."""
        return [
            record
            for record in (self.records(ledger) if len(missing) else ())
            if record.state in ("failed", "timed out", "cancelled")
            and np.isin(self._locate(ledger.plan(record.tag)), missing).any()
        ]

    def results(
        self, ledger: Ledger, sources: Sequence[Source], readout: str | None, equalize: bool | str
    ) -> tuple[list[Result], list[Conditions]]:
        """Each request's answer, and the conditions that each source met."""
        known, conditions = {}, []
        for outcome, outputs in {r.outcome: r.outputs for r in self._requests}.items():
            shape = len(self._codes) + 1, *outputs  # the last stays zero, for entries not needed
            known[outcome] = Result(*(np.zeros(shape, kind) for kind in (float, float, int, float)))
            if self.is_known:
                known[outcome].mean[:-1] = 1
        for source in sources:
            # A plan of format 1 leaves its twirls to the record.
            plan = replace(ledger.plan(source.record.tag), twirls=source.record.twirls)
            outcomes = ledger.arrays(source.record.tag, "outcomes")
            conditions.append(conditions_of(source.record, plan, outcomes))
            # All living patches, so that an error bar does not depend on what else is asked for.
            living = np.flatnonzero(~ledger.arrays(source.record.tag, "verdict")["dead"]).tolist()
            for outcome, table in known.items():
                found = estimates(plan, outcomes, living, outcome, readout, equalize)
                for supplies, result in zip(source.supplies.T[living], found, strict=True):
                    table[supplies[supplies >= 0]] = result[supplies >= 0]
        return [
            reduce(add, (known[r.outcome][self._position(number, index)] for number in _numbers(r)))
            for r, index in zip(self._requests, self._indices, strict=True)
        ], conditions

    def _locate(self, plan: JobPlan) -> np.ndarray:
        ranks = np.array([self._rank.get(row.tobytes(), -1) for row in plan.rows])
        first, second = ranks[plan.first], ranks[plan.second]
        is_ours = (first >= 0) & (second >= 0) & (plan.draw >= 0)
        is_ours &= not plan.mixes_bits or self.outcome == "zero"
        pair = _find(self._pair_codes, np.where(is_ours, second * len(self.pairs.rows) + first, -1))
        return self._position(plan.draw, pair)

    def _position(self, draw: int | np.ndarray, pair: np.ndarray) -> np.ndarray:
        return _find(self._codes, np.where(pair >= 0, draw * len(self.pairs) + pair, -1))


def require_real_angles(pairs: Pairs) -> None:
    angles = {formula(gate.angle): gate.angle for gate in pairs.circuit.gates if gate.parameters}
    Expressions(list(angles.values()), pairs.circuit.parameters)(pairs.rows)


def require_signal(demand: Demand, device: Device, loss: float = REAL_LOSS) -> None:
    """Refuse a circuit that would be lost in noise, at `loss` times the calibration's errors."""
    clean = expected_signal(device, demand.pairs.circuit, loss, demand.outcome)
    if clean < _MIN_CLEAN_SHOTS and demand.outcomes == {"zero"}:
        raise InputError(
            f"only {clean:.2g} of this circuit's shots would be free of errors on {device.name}, "
            "so nothing was sent",
            "use a smaller circuit, or the projected or bit-flips scheme",
        )


def _numbers(request: Request) -> range:
    return range(request.draw * _MAX_REPEATS, request.draw * _MAX_REPEATS + request.repeats)


def _find(known: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each code's position among the sorted `known`, or -1."""
    positions = np.searchsorted(known, codes).clip(max=len(known) - 1)
    return np.where(known[positions] == codes, positions, -1)
