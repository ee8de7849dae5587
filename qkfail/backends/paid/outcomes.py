"""From the bits that a job read to estimates, and to a verdict on each patch.

Bits are kept as Qiskit packs them: (patches, bindings, shots, bytes), with a patch's first qubit
as the lowest bit of the last byte.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qkfail.backends.devices.jobs import JobPlan
from qkfail.backends.mitigation import tallies
from qkfail.backends.mitigation.depolarizing import has_signal
from qkfail.backends.mitigation.diagonal import (
    Correction,
    PatchRun,
    can_deconvolve,
    cautious_bias,
    equalized,
)
from qkfail.backends.mitigation.readout import MIN_CONTRAST, Readout
from qkfail.backends.requests import Result

Outcomes = dict[str, np.ndarray]  # "bits" and "calibration"
_MAX_ALL_ZERO_WIDTH = 16
_MIN_SIGNAL = 0.3  # of the job's median patch
_POOL_WEIGHT = 16  # of the scatter pooled over a patch's circuits, in twirls of a circuit's own
_Estimator = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def unreadable_patches(plan: JobPlan, outcomes: Outcomes) -> np.ndarray:
    """Mark the patches with a qubit whose readout is too noisy to correct."""
    rates = np.array([_rates(each, plan.qubits.shape[1]) for each in outcomes["calibration"]])
    return (1 - rates.sum(axis=2)).min(axis=1) < MIN_CONTRAST


def dead_patches(plan: JobPlan, outcomes: Outcomes) -> np.ndarray:
    """Mark the patches with an unreadable qubit, or whose diagonal circuits kept little signal."""
    width, shots = plan.qubits.shape[1], outcomes["bits"].shape[2]
    is_check, unreadable = plan.draw.T < 0, unreadable_patches(plan, outcomes)
    if not is_check.any(axis=1).all():  # half circuits have no diagonal
        return unreadable
    ones = [
        np.bitwise_count(b[rows]).sum(axis=-1)
        for b, rows in zip(outcomes["bits"], is_check, strict=True)
    ]
    taken = is_check.sum(axis=1) * shots
    if width <= _MAX_ALL_ZERO_WIDTH:
        share, bits = np.array([(each == 0).mean() for each in ones]), width
    else:  # even a good patch seldom reads all zeros, so each bit counts alone
        share, bits = np.array([1 - each.mean() / width for each in ones]), 1
    alive, excess = ~unreadable & has_signal(share, taken, bits), share - 2.0**-bits
    return ~alive | (excess < _MIN_SIGNAL * np.median(excess[alive])) if alive.any() else ~alive


def estimates(
    plan: JobPlan,
    outcomes: Outcomes,
    patches: Sequence[int],
    outcome: str,
    readout: str | None,
    equalize: bool | str,
) -> list[Result]:
    """For each of the job's living patches, the estimate for each binding."""
    width, is_check, results, runs = plan.qubits.shape[1], plan.draw.T < 0, [], []
    bias = plan.bias if len(plan.bias) else cautious_bias(plan.twirls > 1)
    for patch in patches:
        bits, calibration = outcomes["bits"][patch], outcomes["calibration"][patch]
        measured = Readout(readout, _rates(calibration, width), calibration[..., 0].size / 2)
        if outcome != "zero":
            result = _over_twirls(partial(_tallied, outcome, measured), bits, plan.twirls)
            is_biased = equalize and outcome == "marginals" and len(plan.bias) > 0
            results.append(replace(result, bias=bias[0, 0]) if is_biased else result)
        elif not (equalize and is_check[patch].any()):
            results.append(_over_twirls(measured.from_bytes, bits, plan.twirls))
        else:
            deconvolves = can_deconvolve(equalize, bias, measured)
            runs.append(_weighted(bits, is_check[patch], plan.twirls, measured, deconvolves))
    return results or equalized(runs, width, bias)


def _weighted(
    bits: np.ndarray, is_check: np.ndarray, twirls: int, readout: Readout, deconvolves: bool
) -> PatchRun:
    # An error in the rates scales checks and pairs alike, so equalising removes it.
    readout, correction = replace(readout, calibration_shots=np.inf), Correction.rescaling()
    if deconvolves:
        tally = tallies.tally_of("distribution", bits[is_check], len(readout.rates))
        correction = Correction.deconvolving(tally.sum(axis=0)[None] / tally.sum(), readout)
    table = None if correction.weights is None else correction.weights[0]
    result = _over_twirls(partial(readout.from_bytes, table=table), bits, twirls)
    return PatchRun(result, is_check, correction)


def _tallied(outcome: str, readout: Readout, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tally = tallies.tally_of(outcome, bits, len(readout.rates))
    return tallies.estimate(outcome, tally, bits.shape[1], readout)


def _over_twirls(estimate: _Estimator, bits: np.ndarray, twirls: int) -> Result:
    """Estimate from all shots, with a variance that counts the scatter between their twirls.

    A few twirls say little of one circuit's scatter, so it is pooled with the other circuits'.
    """
    circuits, shots, size = bits.shape
    mean, variance = estimate(bits)
    if twirls > 1 and shots % twirls == 0:
        each = estimate(bits.reshape(circuits * twirls, -1, size))[0]
        own = each.reshape(circuits, twirls, *mean.shape[1:]).var(axis=1, ddof=1) / twirls
        pooled = variance * own.sum() / variance.sum()
        blend = ((twirls - 1) * own + _POOL_WEIGHT * pooled) / (twirls - 1 + _POOL_WEIGHT)
        variance = np.maximum(variance, blend)
    return Result(mean, variance, np.full(mean.shape, shots))


def _rates(calibration: np.ndarray, width: int) -> np.ndarray:
    bits = np.unpackbits(calibration[..., ::-1], axis=-1, count=width, bitorder="little")
    from_zero, from_one = bits.reshape(2, -1, width).mean(axis=1)
    return np.stack([from_zero, 1 - from_one], axis=1)
