"""Errors that a chip has and its calibration does not show."""

from dataclasses import dataclass

import numpy as np

SPREAD = 0.3  # the width of the logarithm of the extra error, between couplers


@dataclass(frozen=True)
class CouplerErrors:
    """What follows each CZ on one coupler, besides its calibrated error."""

    error: float  # Pauli noise, as an average infidelity like the calibration's `gate_error`
    z_share: float  # the part of it that is IZ, ZI or ZZ; the rest is even over all 15 Paulis
    phases: dict  # qubit: the angle of its RZ
    zz: float  # the angle of the RZZ


@dataclass(frozen=True)
class HiddenErrors:
    """One chip. A coupler's errors depend on the seed and its two qubits, and never drift."""

    seed: int
    cz: float = 0.01  # the mean of the extra `gate_error`
    phase: float = 0.06  # rad rms
    zz: float = 0.01  # rad rms
    z_share: float = 0.0
    readout: float = 1.0  # a factor on both readout errors

    def on(self, *qubits):
        qubits = sorted(qubits)
        size, *phases, zz = np.random.default_rng([self.seed, *qubits]).normal(size=4)
        return CouplerErrors(
            error=self.cz * np.exp(SPREAD * size - SPREAD**2 / 2),
            z_share=self.z_share,
            phases={qubit: self.phase * z for qubit, z in zip(qubits, phases, strict=True)},
            zz=self.zz * zz,
        )

    def misread(self, published):
        """The true chance of a readout error. The factor takes none past a coin toss."""
        return min(self.readout * published, max(published, 0.5))
