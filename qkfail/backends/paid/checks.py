"""What a finished job's own diagonal circuits and readout calibration say about each patch."""

from dataclasses import dataclass

import numpy as np

from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.backends.paid.outcomes import estimates

_WIDEST = 16  # qubits; beyond, even a good patch seldom reads all zeros


@dataclass(frozen=True, eq=False)
class Reading:
    """One living patch in one job."""

    qubits: tuple[int, ...]
    rows: np.ndarray  # the points of its diagonal circuits
    diagonal: float  # their mean, corrected for readout
    raw_signal: float  # their share of all zeros as it was read, above that of pure noise
    readout: np.ndarray  # (qubits, 2), as in `Device`


def readings_of(job: Record, ledger: Ledger) -> list[Reading]:
    """None for half circuits, which have no diagonal, or for wide ones."""
    plan, outcomes = ledger.plan(job.tag), ledger.arrays(job.tag, "outcomes")
    width, readings = plan.qubits.shape[1], []
    if width > _WIDEST or not (plan.draw < 0).any(axis=0).all():
        return []
    for patch in np.flatnonzero(~ledger.arrays(job.tag, "verdict")["dead"]).tolist():
        is_diagonal = plan.first[:, patch] == plan.second[:, patch]
        corrected, raw = (
            estimates(plan, outcomes, patch, "zero", readout, False).mean[is_diagonal].mean()
            for readout in ("exact", None)
        )
        calibration = outcomes["calibration"][patch][..., ::-1]
        bits = np.unpackbits(calibration, axis=-1, count=width, bitorder="little")
        from_zero, from_one = bits.reshape(2, -1, width).mean(axis=1)
        readings.append(
            Reading(
                tuple(plan.qubits[patch].tolist()),
                plan.rows[plan.first[is_diagonal, patch]],
                float(corrected),
                float((raw - 2.0**-width) / (1 - 2.0**-width)),
                np.stack([from_zero, 1 - from_one], axis=1),
            )
        )
    return readings
