"""A device's noise, factorised, on one patch or in the packed plan of a real run.

With the halves kept apart, the noisy all-zero probability is Tr[E(y) rho(x)]: the first half run
forwards with its noise, against the readout run backwards through the second. So N points cost 2N
simulations and a matrix product, not N^2 / 2 simulations.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np

from qkfail.backends.base import Backend
from qkfail.backends.devices.compilation import Compiled, pack
from qkfail.backends.devices.device import Device, DeviceSource
from qkfail.backends.devices.jobs import deal, split
from qkfail.backends.devices.noise import Noise
from qkfail.backends.mitigation import tallies
from qkfail.backends.mitigation.depolarizing import equalized
from qkfail.backends.mitigation.readout import Readout, confusion
from qkfail.backends.randomness import binomial, key_of, normal, spawned
from qkfail.backends.requests import Pairs, Price, Result
from qkfail.backends.simulators.base import DeviceSimulator, Draw, calibration_shots
from qkfail.checks import one_of
from qkfail.errors import InputError
from qkfail.memory import blocks, require_memory
from qkfail.simulation.arrays import Place, place_of
from qkfail.simulation.channels import Channel, diagonal_effects
from qkfail.simulation.overlaps import pair_blocks, renumbered

_BLOCK_ENTRIES = 2**22
_MAX_REMEMBERED_PAIRS = 2**23
# Shots and seeds do not change the expectations, so a sweep over them computes those once.
_last_moments: dict[Any, np.ndarray] = {}
# A job on one patch, with the shots of its readout calibration: means and variances.
PatchRunner = Callable[[Draw, Compiled, int], tuple[np.ndarray, np.ndarray]]


class Emulator(DeviceSimulator):
    """A device's noise as `Aer` models it, thousands of times faster. For narrow circuits.

    Parameters
    ----------
    device : str, BackendV2, path or dict
        A name such as "fez", whose calibration ships with IBM's client, a Qiskit backend, or a
        profile.
    shots : int or None, default 1024
        For each circuit. None gives the noisy expectation itself.
    seed : int, optional
        As in `Shots`.
    readout : {"exact", "m3"} or None, default "exact"
        The readout correction: the inverse of each qubit's confusion matrix, or mthree's.
    noise_scale : float, default 1.0
        Multiplies all the noise.
    gate_noise, relaxation, readout_noise : bool, default True
        Each switches one part of the noise.
    packed : bool, default False
        Whether to rehearse the plan of `IBM`: many patches, each corrected by its own diagonal.
    gpu : bool, default False
        Whether to compute the expectations on CuPy.

    Examples
    --------
    >>> from qkfail import Product, QuantumKernel
    >>> noisy = Emulator({"qubits": 1, "read_0_as_1": 0.1}, shots=None, readout=None)
    >>> QuantumKernel(Product(1), noisy)([[0.0]]).round(6)
    array([[0.9]])
    """

    local_settings = ("gpu",)

    def __init__(
        self,
        device: DeviceSource,
        shots: int | None = 1024,
        seed: int | None = None,
        readout: str | None = "exact",
        *,
        noise_scale: float = 1.0,
        gate_noise: bool = True,
        relaxation: bool = True,
        readout_noise: bool = True,
        packed: bool = False,
        gpu: bool = False,
    ) -> None:
        super().__init__(
            device, shots, seed, readout, noise_scale, gate_noise, relaxation, readout_noise
        )
        self.packed = packed
        self.gpu = gpu

    @property
    def _description(self) -> str:
        return "a packed simulation" if self.packed else super()._description

    def require_width(self, width: int) -> None:
        super().require_width(width)
        if not self.gpu:  # with the working space for the effects of the readout
            needed = 8 * 4**width * (2 + 5 * (width + 3))
            require_memory(needed, f"emulating {width} qubits", "use fewer, or the Aer backend")

    def bytes_per_point(self, width: int) -> int:
        return 16 * 4**width

    def with_shots(self, shots: int) -> Backend:
        return super().with_shots(shots).set_params(packed=True)

    def options_for(self, price: Price, seconds: float | None) -> dict[str, Any]:
        return {"packed": True}

    def _shots(self) -> int | None:
        return None if self.shots is None else super()._shots()

    def _conditions(self) -> tuple[Any, ...]:
        return *super()._conditions(), one_of(self.packed, "packed", (True, False))

    def _measure(self, job: Draw) -> tuple[np.ndarray, np.ndarray]:
        self._require_factorisable(job.pairs)
        self._room(job.pairs)  # so that a job too wide is refused before it is compiled
        if self.packed:  # a pair's patch depends on its batch, so it is kept, as in a ledger
            return self._remembered(job, self._rehearse)
        return self._on_patch(
            job, self.compile(job.pairs.circuit, job.outcome), calibration_shots(job.shots or 0)
        )

    def _rehearse(self, job: Draw) -> Iterator[tuple[Any, Any]]:
        patches = pack(self._device_for(job.pairs.circuit.width), job.pairs.circuit, job.outcome)
        return zip(*rehearse(job, patches, self._on_patch), strict=True)

    def _on_patch(
        self, job: Draw, compiled: Compiled, calibration: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """In groups of the computed halves, where their states do not all fit."""
        if (room := self._room(job.pairs)) == len(job.pairs.rows):
            return self._at_once(job, compiled, calibration)
        groups = renumbered(job.pairs.first)[1] // room
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        answers = [self._at_once(job.part(which), compiled, calibration) for which in members]
        mean, variance = np.concatenate(answers, axis=1)[:, np.concatenate(members).argsort()]
        return mean, variance

    def _at_once(
        self, job: Draw, compiled: Compiled, calibration: int
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs, noise, place = job.pairs, self.noise(len(compiled.qubits)), place_of(self.gpu)
        calibrated = self._calibrate(job, compiled.qubits, calibration)
        rates = noise.readout_rates(compiled.qubits)
        if job.outcome != "zero":
            classes = tallies.classes_of(job.outcome, len(rates))
            return job.drawn(_expectations(pairs, compiled, noise, place, classes), calibrated)
        if self.readout == "m3" and job.shots:
            return _sample_outcomes(job, compiled, noise, place, calibrated)

        weights = Readout(self.readout, rates).weights
        if job.shots is None:
            return _moments(pairs, compiled, noise, place, weights[None])[0], np.zeros(len(pairs))
        if np.array_equal(weights, all_zero := Readout(None, rates).weights):
            (chance,) = _moments(pairs, compiled, noise, place, all_zero[None])
            hits = binomial(job.keys, job.shots, chance)
            return calibrated.from_sums(hits, hits, job.shots)
        moments = _moments(pairs, compiled, noise, place, np.stack([all_zero, weights, weights**2]))
        total, squares = _sample_weights(job.keys, job.shots, weights[:, 0].prod(), *moments)
        # The calibration has shot noise too. To first order it scales all weights alike.
        scale = (1 + (calibrated.rates - rates)[:, 0] / (1 - rates.sum(axis=1))).prod()
        return calibrated.from_sums(scale * total, scale**2 * squares, job.shots)

    def _require_factorisable(self, pairs: Pairs) -> None:
        if self._device is None:
            raise InputError("Emulator needs a device", 'give one such as "fez", or use Shots')
        if self._device.noise_model is not None:
            raise InputError(
                "Emulator cannot factorise a simulator's own noise model",
                "use Aer, or pass the device that the model came from",
            )
        super().require_width(pairs.circuit.width)

    def _room(self, pairs: Pairs) -> int:
        """How many of the rows' noisy states can be held at once."""
        width, count = pairs.circuit.width, len(pairs.rows)
        effects = 2**width if self.readout == "m3" or pairs.is_alone else width + 3
        size, held = 8 * 4**width, 1 if pairs.is_alone else count
        room = place_of(self.gpu).room(
            held,
            lambda states: (2 * states + 5 * effects) * size + 32 * _BLOCK_ENTRIES,
            f"emulating {count:,} points on {width} qubits",
            "use fewer qubits, or the Aer backend",
        )
        return count if room == held else room


def rehearsal_of(device: Device, shots: int, readout: str | None, packed: bool) -> Emulator:
    """The seeded emulator that stands in for a backend while the planner tries schemes."""
    method = readout and "exact"  # M3 agrees with it, and is far slower
    return Emulator(device, shots, 0, method, packed=packed)


def _sample_weights(
    keys: np.ndarray, shots: int, zero_weight: float, *moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the shots' weights, and of their squares.

    The all-zero shots are binomial. The others have small weights, whose sum is drawn as a normal
    with its exact mean and variance.
    """
    chance, mean, square = moments
    hits = binomial(keys, shots, chance)
    misses, rest = shots - hits, np.maximum(1 - chance, 1e-12)
    mean, square = (mean - chance * zero_weight) / rest, (square - chance * zero_weight**2) / rest
    spread = np.sqrt(misses * np.maximum(square - mean**2, 0))
    total = hits * zero_weight + misses * mean + spread * normal(keys)
    return total, hits * zero_weight**2 + misses * square


def _sample_outcomes(
    job: Draw, compiled: Compiled, noise: Noise, place: Place, readout: Readout
) -> tuple[np.ndarray, np.ndarray]:
    """M3 needs the outcomes themselves, so each has its own effect."""
    assert job.shots
    scores = tallies.classes_of("distribution", len(compiled.qubits))
    answers = [
        readout.from_distribution(distribution, job.shots, key)
        for part, values in _expectations(job.pairs, compiled, noise, place, scores)
        for distribution, key in zip(values, job.keys[part].tolist(), strict=True)
    ]
    mean, variance = np.transpose(answers)
    return mean, variance


def _moments(
    pairs: Pairs, compiled: Compiled, noise: Noise, place: Place, scores: np.ndarray
) -> np.ndarray:
    """(scores, pairs): the mean product of `scores[s, qubit, bit read]`."""
    digest = hashlib.sha256()
    for array in pairs.rows, pairs.first, pairs.second, scores:
        digest.update(np.ascontiguousarray(array).data)
    key = pairs.circuit, compiled, noise, place, digest.digest()
    if (moments := _last_moments.get(key)) is None:
        _last_moments.clear()
        products = np.array([reduce(np.kron, each[::-1]) for each in scores])
        parts = [values for _, values in _expectations(pairs, compiled, noise, place, products)]
        moments = np.concatenate(parts).T.copy()
        if len(pairs) <= _MAX_REMEMBERED_PAIRS:
            _last_moments[key] = moments
    return moments


def _expectations(
    pairs: Pairs, compiled: Compiled, noise: Noise, place: Place, scores: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of (pairs, scores): the mean of `scores[s, bit string read]`."""
    compute, uncompute = _channels(compiled, noise, place)
    misread = confusion(noise.readout_rates(compiled.qubits))
    final = diagonal_effects(tallies.per_qubit(misread.mT, scores.astype(float)))
    if pairs.is_alone:
        height = max(_BLOCK_ENTRIES // final.shape[1], 1)
        used = np.flatnonzero(final.any(axis=0))
        used, effects = place.xp.asarray(used), place.xp.asarray(final[:, used].T)
        for part in blocks(len(pairs), height):
            yield (
                part,
                place.to_host(compute.states(pairs.rows[pairs.first[part]])[:, used] @ effects),
            )
        return
    computed, first = renumbered(pairs.first)
    states = compute.states(pairs.rows[computed])
    height = min(max(_BLOCK_ENTRIES // max(final.size, len(final) * len(states)), 1), 128)
    for part, firsts, seconds, (rows, columns) in pair_blocks(first, pairs.second, height):
        effects = uncompute.effects(final, pairs.rows[seconds])
        chosen = states[firsts if isinstance(firsts, slice) else place.xp.asarray(firsts)]
        products = place.to_host(effects.reshape(-1, final.shape[1]) @ chosen.T)
        yield part, products.reshape(len(seconds), len(final), -1)[rows, :, columns]


@lru_cache(maxsize=16)
def _channels(compiled: Compiled, noise: Noise, place: Place) -> tuple[Channel, Channel]:
    @cache
    def noise_after(name: str, qubits: tuple[int, ...]) -> np.ndarray:
        return noise.after(name, tuple(compiled.qubits[q] for q in qubits)).transfer_matrix()

    compute = Channel(compiled.compute, noise_after, place)
    return compute, Channel(compiled.uncompute, noise_after, place)


def rehearse(
    job: Draw, patches: Sequence[Compiled], run: PatchRunner
) -> tuple[np.ndarray, np.ndarray]:
    pairs, shots = job.pairs, job.shots or 1024  # expectations follow the plan for the default
    sizes, everything = split(len(pairs), pairs, patches, shots), np.arange(len(pairs))
    places, parts = [], []
    plans = deal(pairs, everything, np.zeros_like(everything), sizes, patches)
    for size, (plan, slots) in zip(sizes, plans, strict=True):
        for column, patch in enumerate(patches[: size.patches]):
            order = np.argsort(plan.second[:, column], kind="stable")
            slot, is_check = slots[order, column], slots[order, column] < 0
            key = key_of(job.key, int(job.keys[slot.max()]))
            keys = np.where(is_check, spawned(key, len(slot)), job.keys[slot])
            first, second = plan.first[order, column], plan.second[order, column]
            own = replace(pairs, rows=plan.rows, first=first, second=second)
            answers = run(replace(job, pairs=own, keys=keys, key=key), patch, size.checks * shots)
            result = Result(*answers, np.full(len(slot), job.shots or 0))
            if job.outcome == "zero":
                result = equalized(result, is_check, pairs.circuit.width)
            places.append(slot[~is_check])
            parts.append((result.mean[~is_check], result.variance[~is_check]))
    back = np.argsort(np.concatenate(places))
    mean, variance = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
    return mean, variance
