"""An emulator whose errors are scaled to those that a job has measured."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from qkfail.backends.base import Backend
from qkfail.backends.devices.faults import Fault
from qkfail.backends.devices.noise import Noise
from qkfail.backends.simulators.emulator import Emulator

_WORST_READOUT = 0.35  # a qubit that is worse would have been set aside as dead


@dataclass(frozen=True)
class FittedNoise(Noise):
    """Coherent phases are left alone, since twirled diagonal circuits cannot single them out."""

    factors: tuple[float, float] = 1.0, 1.0  # on two-qubit gates' depolarising, and on readout

    def after(self, name: str, wires: tuple[int, ...], qubits: tuple[int, ...]) -> Fault:
        fault, factor = super().after(name, wires, qubits), self.factors[0]
        if len(wires) == 1:
            return fault
        return replace(fault, depolarizing=min(fault.depolarizing * factor, 1.0))

    def readout_rates(self, qubits: tuple[int, ...]) -> np.ndarray:
        return (super().readout_rates(qubits) * self.factors[1]).clip(max=_WORST_READOUT)


class FittedEmulator(Emulator):
    """The calibration itself is not scaled, so that circuits sit where a real run puts them."""

    factors: tuple[float, float]

    @classmethod
    def of(cls, typical: Emulator, gate_factor: float, readout_factor: float) -> "FittedEmulator":
        fitted = cls(**typical.get_params(deep=False))
        fitted.factors = gate_factor, readout_factor
        return fitted

    @property
    def identity(self) -> str:
        return repr((super().identity, self.factors))

    def noise(self, width: int) -> Noise:
        return FittedNoise(**vars(super().noise(width)), factors=self.factors)

    def emulated(self, shots: int) -> Backend:
        return copy.copy(self).set_params(shots=shots)
