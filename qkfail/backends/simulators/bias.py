"""Foresee the error that is left after a device's results are corrected.

It is found on made-up points and made-up chips. So it is known before anything is measured, it is
the same for every batch, and an emulated run knows no more of its own chip than a real one does.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from qkfail.backends.devices.compilation import Compiled
from qkfail.backends.devices.noise import Noise
from qkfail.backends.mitigation.diagonal import MAX_DECONVOLVED_WIDTH, Bias, Correction, bias_shape
from qkfail.backends.mitigation.readout import Readout
from qkfail.backends.requests import Pairs
from qkfail.backends.simulators.factorised import NoisyPatch
from qkfail.errors import InputError
from qkfail.simulation.arrays import CPU

_CHIPS = (-1, -2, -3)  # which no user's chip is
_PROBES = 16
_SPREADS = (0.15, 0.4, 1.0)  # of the probes' features, so that their fidelities are high and low
_LEAST_LOSS = 1e-4  # of the diagonal; below it, a rehearsal shows only round-off
_SPREADING = 1.5  # a qubit suffers from its neighbours' faults too


def expected_bias(patch: Compiled, noise: Noise, outcome: str) -> tuple[float, ...]:
    """A `Bias` for pairs. For a half alone, the typical error of a qubit's <Z>."""
    noise = replace(noise, chip=0, readout=False)
    if outcome in ("marginals", "distribution"):
        return (_qubit_error(patch, noise),)
    if len(patch.qubits) > MAX_DECONVOLVED_WIDTH or noise.device.noise_model is not None:
        return Bias()
    try:
        return _rehearsed(patch, noise)
    except InputError:  # a user's circuit may take the root of a made-up feature
        return Bias()


@lru_cache(maxsize=64)
def _rehearsed(patch: Compiled, noise: Noise) -> Bias:
    width, perfect = len(patch.qubits), Readout(None, np.zeros((len(patch.qubits), 2)))
    all_zero, noiseless = np.eye(1, 2**width), NoisyPatch(patch, Noise(noise.device, 0), CPU)
    errors, shapes = [], []
    for chip, spread in zip(_CHIPS, _SPREADS, strict=True):
        pairs, noisy = (
            _probes(patch, spread, -chip),
            NoisyPatch(patch, replace(noise, chip=chip), CPU),
        )
        shares = noisy.diagonals(pairs.rows).mean(axis=0, keepdims=True)
        diagonal, floor = shares[0, 0], 2.0**-width
        if not 2 * floor * (width > 1) < diagonal < 1 - _LEAST_LOSS:
            return Bias()
        (exact,) = noiseless.moments(pairs, all_zero[None])
        deconvolving = Correction.deconvolving(Bias(), shares, perfect).weights
        weights = np.vstack([all_zero, deconvolving])  # type: ignore[list-item]
        signals = (weights @ shares.T - floor) / (1 - floor)
        errors.append(floor + (noisy.moments(pairs, weights[None]) - floor) / signals - exact)
        shapes.append(bias_shape(exact, diagonal))
    return Bias(*np.sqrt(np.square(np.hstack(errors) / np.hstack(shapes)).mean(axis=1)).tolist())


def _probes(patch: Compiled, spread: float, seed: int) -> Pairs:
    """All pairs of some points around a random centre, which share random weights."""
    half, rng = patch.compute, np.random.default_rng(seed)
    rows = np.tile(rng.uniform(0, 2 * np.pi, len(half.parameters)), (_PROBES, 1))
    features = len(half.features)
    start = rng.uniform(0, 1 - spread, features)
    rows[:, :features] = np.pi * (start + spread * rng.random((_PROBES, features)))
    second, first = np.tril_indices(_PROBES, -1)
    return Pairs(half, rows, first, second)


def _qubit_error(patch: Compiled, noise: Noise) -> float:
    """The faults on the average qubit shrink its Bloch vector, and their phases turn it."""
    faults, width = noise.faults(patch, is_alone=True), len(patch.qubits)
    lost = sum((1 - fault.fidelity) * len(fault.qubits) for fault in faults) / width
    turned = sum(fault.squared_phase for fault in faults if not fault.is_twirled) / width
    return float(np.sqrt((np.expm1(-_SPREADING * lost) ** 2 + turned) / 3))
