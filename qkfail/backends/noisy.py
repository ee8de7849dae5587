"""What the two simulators of a device have in common."""

from typing import Any

import numpy as np
from qiskit.providers import BackendV2

from qkfail.backends.compilation import Compiled, compile_for
from qkfail.backends.device import Device, DeviceSource, load_device
from qkfail.backends.noise import Noise
from qkfail.backends.randomness import key_of
from qkfail.backends.readout import METHODS, Readout
from qkfail.backends.sampling import Job, Sampler
from qkfail.checks import finite_number, one_of
from qkfail.circuits import Template
from qkfail.errors import InputError


class DeviceSimulator(Sampler):
    def __init__(
        self,
        device: "DeviceSource | None",
        shots: int | None,
        seed: int | None,
        readout: str | None,
        noise_scale: float,
        gate_noise: bool,
        relaxation: bool,
        readout_noise: bool,
    ) -> None:
        super().__init__(shots, seed)
        self.device = device
        self.readout = readout
        self.noise_scale = noise_scale
        self.gate_noise = gate_noise
        self.relaxation = relaxation
        self.readout_noise = readout_noise

    @property
    def device(self) -> "DeviceSource | None":
        return self._source

    @device.setter
    def device(self, source: "DeviceSource | None") -> None:
        # Read now, so that a later change to the file or backend cannot alter a fitted model.
        self._device = None if source is None else load_device(source)
        self._source = source

    def __getstate__(self) -> dict[str, Any]:
        """A live backend holds its service, and so the API key. Only its numbers are kept."""
        source = self._device if isinstance(self._source, BackendV2) else self._source
        return vars(self) | {"_source": source}

    @property
    def calibration(self) -> Device | None:
        """The numbers read from `device`."""
        return self._device

    def compile(self, template: Template) -> Compiled:
        """The qubits chosen for a template, and its circuit in the device's gates."""
        return compile_for(self._device_for(template.width), template)

    def _device_for(self, width: int) -> Device:
        return self._device or load_device({"qubits": width, "coupling": "full"})

    def noise(self, width: int) -> Noise:
        return Noise(self._device_for(width), *self.noise_options())

    def noise_options(self) -> tuple[float, bool, bool, bool]:
        if (scale := finite_number(self.noise_scale, "noise_scale")) < 0:
            raise InputError(f"noise_scale must not be negative, but is {self.noise_scale!r}")
        gate, relaxation, readout = (
            bool(one_of(getattr(self, name), name, (True, False)))
            for name in ("gate_noise", "relaxation", "readout_noise")
        )
        return scale, gate, relaxation, readout

    def _conditions(self) -> tuple[Any, ...]:
        one_of(self.readout, "readout", METHODS)
        device = self._device and self._device.fingerprint
        return *super()._conditions(), device, self.noise_options()

    def _calibrate(self, job: Job, qubits: tuple[int, ...], shots: int) -> Readout:
        """The correction from one calibration, whose error all circuits of the draw share."""
        rates = self.noise(len(qubits)).readout_rates(qubits)
        if job.shots is None:
            return Readout(self.readout, rates)
        misread = np.random.default_rng(key_of(job.key, qubits)).binomial(shots, rates)
        return Readout(self.readout, misread / shots, shots)


def calibration_shots(shots: int) -> int:
    """Enough that calibration adds a few percent to an entry's variance at most."""
    return max(16 * shots, 10_000)
