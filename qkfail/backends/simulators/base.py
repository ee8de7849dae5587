"""What the simulators that take shots share, and those among them that imitate a device."""

import copy
import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np
from qiskit.providers import BackendV2

from qkfail.backends.base import Backend, grouped
from qkfail.backends.devices.compilation import Compiled, compile_for
from qkfail.backends.devices.device import (
    Device,
    DeviceSource,
    device_in_profile,
    load_device,
    retirement_notice,
)
from qkfail.backends.devices.noise import Noise
from qkfail.backends.mitigation import tallies
from qkfail.backends.mitigation.readout import METHODS, Readout
from qkfail.backends.randomness import key_of, pair_keys
from qkfail.backends.requests import Pairs, Price, Request, Result, distinct_pairs, spread
from qkfail.checks import finite_number, one_of, whole_number
from qkfail.circuits import Template
from qkfail.errors import InputError, ServiceError
from qkfail.limits import require_shots

_NOISE_OPTIONS = "noise_scale", "gate_noise", "relaxation", "readout_noise"


@dataclass(frozen=True, eq=False)
class Draw:
    """One measurement of distinct circuits, each with a random key. No shots gives expectations."""

    pairs: Pairs
    keys: np.ndarray
    shots: int | None
    key: int  # for what all circuits of this draw share
    outcome: str

    def part(self, which: np.ndarray) -> "Draw":
        pairs = replace(self.pairs, first=self.pairs.first[which], second=self.pairs.second[which])
        return replace(self, pairs=pairs, keys=self.keys[which])

    def drawn(
        self, chances: Iterable[tuple[slice, np.ndarray]], readout: Readout
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, from blocks of the chances of the outcome's classes."""
        blocks = [
            tallies.draw(self.outcome, block, self.keys[part], self.shots, readout)
            for part, block in chances
        ]
        mean, variance = map(np.concatenate, zip(*blocks, strict=True))
        return mean, variance


class ShotSimulator(Backend):
    """One circuit, pair of rows and draw always gives one answer, in this object and its clones.

    Without a seed, each new object has its own randomness.
    """

    def __init__(self, shots: int | None, seed: int | None) -> None:
        self.shots = shots
        self.seed = seed
        self._entropy = secrets.randbits(128)
        self._answers: dict[str, dict[int, Any]] = {}

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    @property
    def is_perfect(self) -> bool:
        return self.calibration is None

    @property
    def identity(self) -> str:
        return repr((self._conditions(), self._shots(), getattr(self, "readout", None)))

    def price(self, requests: Sequence[Request]) -> Price:
        self._shots()  # which refuses a bad number
        return super().price(requests)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        results = {}
        for (_, outcome, draw, repeats), group in grouped(requests).items():
            shots = (each := self._shots()) and each * repeats
            context = (*self._conditions(), outcome, draw, shots)
            pairs, indices = distinct_pairs(group)
            job = Draw(pairs, pair_keys(pairs, *context), shots, key_of(*context), outcome)
            answers = self._measure(job) if len(pairs) else np.empty((2, 0, *group[0].outputs))
            for request, index in zip(group, indices, strict=True):
                mean, variance = (spread(part, index) for part in answers)
                taken = np.array(shots or 0) * (1 if request.order is None else index.T >= 0)
                results[request] = Result(mean, variance, np.broadcast_to(taken, mean.T.shape).T)
        return [results[request] for request in requests]

    @abstractmethod
    def _measure(self, job: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance for each pair."""

    def _remembered(
        self, job: Draw, measure: Callable[[Draw], Iterable[tuple[Any, Any]]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Measure only the pairs that neither this object nor a clone has."""
        known, keys = self._answers.setdefault(self.identity, {}), job.keys.tolist()
        if missing := [pair for pair, key in enumerate(keys) if key not in known]:
            answers = measure(job.part(np.array(missing)))
            known.update(zip((keys[pair] for pair in missing), answers, strict=True))
        mean, variance = np.array([known[key] for key in keys]).swapaxes(0, 1)
        return mean, variance

    def _conditions(self) -> tuple[Any, ...]:
        """Everything but the shots that the raw outcomes depend on."""
        seed = self._entropy if self.seed is None else whole_number(self.seed, "seed", minimum=0)
        return type(self).__name__, seed

    def _shots(self) -> int | None:
        require_shots(shots := whole_number(self.shots, "shots"))
        return shots


class DeviceSimulator(ShotSimulator):
    """What `Aer` and `Emulator` share: a device, its noise, and a readout correction."""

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
        """The device, as it was given."""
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
        return self._device

    @property
    def real(self) -> Backend:
        from qkfail.backends.ibm import IBM  # which imports the simulators, to rehearse

        if not isinstance(self._source, str) or self._source.lower().endswith(".toml"):
            return self
        return IBM(self._source.lower().removeprefix("fake_"), self.shots or 1024)

    @property
    def place(self) -> str:
        return (
            super().place if (real := self.real) is self else f"{self._description} of {real.place}"
        )

    @property
    def _description(self) -> str:
        return "a simulation"

    def quote(self, requests: Sequence[Request]) -> Price:
        if (real := self.real) is not self:
            with suppress(InputError, ServiceError):  # the real device may refuse the circuit
                return real.quote(requests)
        return self.price(requests)

    def remarks(self, requests: Sequence[Request], price: Price) -> list[str]:
        if (real := self.real) is self:
            return []
        free = "That is the real device's price: the simulator is free."
        return [*retirement_notice(real.place), *[free] * bool(price.jobs)]

    def require_width(self, width: int) -> None:
        super().require_width(width)
        if self._device is not None:
            self._device.require_width(width)

    def expected_signal(self, template: Template) -> float | None:
        scale, *parts = self._noise_options()
        signal = super().expected_signal(template) if all(parts) else None
        return None if signal is None else signal**scale

    def emulated(self, shots: int) -> Backend | None:
        from qkfail.backends.simulators.emulator import rehearsal_of  # it imports this module

        if self._device is None or self._device.noise_model is not None:
            return None
        noise = dict(zip(_NOISE_OPTIONS, self._noise_options(), strict=True))
        return rehearsal_of(self._device, shots, self.readout, packed=True).set_params(**noise)

    def portable_settings(self) -> dict[str, Any]:
        device = self._source  # a profile is copied in, since its file may change or be left behind
        while isinstance(device, PathLike) or str(device).lower().endswith(".toml"):
            device = device_in_profile(str(device))
        return super().portable_settings() | {"device": device}

    def compile(self, template: Template, outcome: str = "zero") -> Compiled:
        """Place a circuit on the device's best qubits, and translate it to the device's gates.

        Parameters
        ----------
        template : Template
        outcome : str, default "zero"
            What will be read, as in `Request`. The less that is, the shorter the circuit may be.

        Returns
        -------
        Compiled
        """
        return compile_for(self._device_for(template.width), template, outcome)

    def _device_for(self, width: int) -> Device:
        return self._device or load_device({"qubits": width, "coupling": "full"})

    def noise(self, width: int) -> Noise:
        """Give the device's noise, scaled and switched as the arguments say.

        Parameters
        ----------
        width : int
            The qubits of the perfect device that stands in where none was given.

        Returns
        -------
        Noise
        """
        return Noise(self._device_for(width), *self._noise_options())

    def _noise_options(self) -> tuple[float, bool, bool, bool]:
        if (scale := finite_number(self.noise_scale, "noise_scale")) < 0:
            raise InputError(f"noise_scale must not be negative, but is {self.noise_scale!r}")
        gate, relaxation, readout = (
            bool(one_of(getattr(self, name), name, (True, False))) for name in _NOISE_OPTIONS[1:]
        )
        return scale, gate, relaxation, readout

    def _conditions(self) -> tuple[Any, ...]:
        one_of(self.readout, "readout", METHODS)
        device = self._device and self._device.fingerprint
        return *super()._conditions(), device, self._noise_options()

    def _calibrate(self, job: Draw, qubits: tuple[int, ...], shots: int) -> Readout:
        """The correction from one calibration, whose error all circuits of the draw share."""
        rates = self.noise(len(qubits)).readout_rates(qubits)
        if job.shots is None:
            return Readout(self.readout, rates)
        misread = np.random.default_rng(key_of(job.key, qubits)).binomial(shots, rates)
        return Readout(self.readout, misread / shots, shots)


def calibration_shots(shots: int) -> int:
    """Enough shots that calibration adds a few percent to an entry's variance at most."""
    return max(16 * shots, 10_000)
