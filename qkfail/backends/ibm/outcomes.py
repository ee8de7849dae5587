"""From a job's raw bits to estimates. Each patch is corrected with its own numbers from that job.

Bits are kept as Qiskit packs them: (patches, bindings, shots, bytes), with a patch's first qubit
as the lowest bit of the last byte.
"""

from typing import Any

import numpy as np

from qkfail.backends import tallies
from qkfail.backends.depolarizing import equalized, has_signal
from qkfail.backends.ibm.program import register_name
from qkfail.backends.jobs import JobPlan
from qkfail.backends.protocol import Result
from qkfail.backends.readout import MIN_CONTRAST, Readout

Outcomes = dict[str, np.ndarray]  # "bits" and "calibration"
_MAX_ALL_ZERO_WIDTH = 16
_MIN_SIGNAL = 0.3  # of the job's median patch


def read_result(result: Any, plan: JobPlan, checks: int, tag: str) -> Outcomes:
    """Raises `ValueError` unless this is that job's whole result, at any number of shots."""
    if result is None or len(result) != 2:
        raise ValueError("it is empty or incomplete")
    patches, width = plan.qubits.shape
    outcomes = {}
    for name, pub, rows in zip(
        ("bits", "calibration"), result, (len(plan.first), 2 * checks), strict=True
    ):
        if pub.metadata.get("circuit_metadata", {}).get("qkfail") != tag:
            raise ValueError("it belongs to another job")
        registers = [pub.data[register_name(patch)] for patch in range(patches)]
        if any(r.shape != (rows,) or r.num_bits != width or not r.num_shots for r in registers):
            raise ValueError(f"it does not hold {rows} rows of {width} bits for each patch")
        outcomes[name] = np.stack([register.array for register in registers])
    return outcomes


def dead_patches(plan: JobPlan, outcomes: Outcomes) -> np.ndarray:
    """Those with a qubit that cannot be read, or whose diagonal circuits kept little signal."""
    width, shots = plan.qubits.shape[1], outcomes["bits"].shape[2]
    contrast = np.array([(1 - _rates(c, width).sum(axis=1)).min() for c in outcomes["calibration"]])
    is_check = plan.draw.T < 0
    if not is_check.any(axis=1).all():  # half circuits have no diagonal
        return contrast < MIN_CONTRAST
    ones = [
        np.bitwise_count(b[rows]).sum(axis=-1)
        for b, rows in zip(outcomes["bits"], is_check, strict=True)
    ]
    taken = is_check.sum(axis=1) * shots
    if width <= _MAX_ALL_ZERO_WIDTH:
        share, bits = np.array([(each == 0).mean() for each in ones]), width
    else:  # even a good patch seldom reads all zeros, so each bit counts alone
        share, bits = np.array([1 - each.mean() / width for each in ones]), 1
    alive, excess = (contrast >= MIN_CONTRAST) & has_signal(share, taken, bits), share - 2.0**-bits
    return ~alive | (excess < _MIN_SIGNAL * np.median(excess[alive])) if alive.any() else ~alive


def estimates(
    plan: JobPlan, outcomes: Outcomes, patch: int, outcome: str, readout: str | None, equalize: bool
) -> Result:
    """One for each binding of a living patch."""
    bits, calibration, width = (
        outcomes["bits"][patch],
        outcomes["calibration"][patch],
        plan.qubits.shape[1],
    )
    shots = bits.shape[1]
    # An error in the rates scales the checks as it does the pairs, so equalising removes it.
    calibration_shots = np.inf if equalize else calibration[..., 0].size / 2
    correction = Readout(readout, _rates(calibration, width), calibration_shots)
    if outcome != "zero":
        mean, variance = tallies.estimate(
            outcome, tallies.tally_of(outcome, bits, width), shots, correction
        )
        return Result(mean, variance, np.full(mean.shape, shots))
    result = Result(*correction.from_bytes(bits), np.full(len(bits), shots))
    return equalized(result, plan.draw[:, patch] < 0, width) if equalize else result


def _rates(calibration: np.ndarray, width: int) -> np.ndarray:
    bits = np.unpackbits(calibration[..., ::-1], axis=-1, count=width, bitorder="little")
    from_zero, from_one = bits.reshape(2, -1, width).mean(axis=1)
    return np.stack([from_zero, 1 - from_one], axis=1)
