"""What a finished job's own diagonal circuits and readout calibration say about each patch."""

from dataclasses import dataclass

import numpy as np

from qkfail.backends.paid.ledger import Ledger, Record
from qkfail.backends.paid.outcomes import estimates

WIDEST = 16  # qubits; beyond, even a good patch seldom reads all zeros


@dataclass(frozen=True, eq=False)
class Reading:
    """One living patch in one job."""

    rows: np.ndarray  # the points of its diagonal circuits
    diagonal: float  # their mean, corrected for readout
    raw_signal: float  # their share of all zeros as it was read, above that of pure noise
    misread: float  # the share of bits, in its readout calibration


def readings_of(job: Record, ledger: Ledger) -> list[Reading]:
    """None for half circuits, which have no diagonal, or for wide ones."""
    plan, outcomes = ledger.plan(job.tag), ledger.arrays(job.tag, "outcomes")
    width, readings = plan.qubits.shape[1], []
    if width > WIDEST or not (plan.draw < 0).any(axis=0).all():
        return []
    for patch in np.flatnonzero(~ledger.arrays(job.tag, "verdict")["dead"]).tolist():
        is_diagonal = plan.first[:, patch] == plan.second[:, patch]
        corrected, raw = (
            estimates(plan, outcomes, [patch], "zero", readout, False)[0].mean[is_diagonal].mean()
            for readout in ("exact", None)
        )
        from_zeros, from_ones = (
            np.bitwise_count(outcomes["calibration"][patch]).sum(-1).reshape(2, -1)
        )
        readings.append(
            Reading(
                plan.rows[plan.first[is_diagonal, patch]],
                float(corrected),
                float((raw - 2.0**-width) / (1 - 2.0**-width)),
                float(1 + (from_zeros.mean() - from_ones.mean()) / width) / 2,
            )
        )
    return readings
