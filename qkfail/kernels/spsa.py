"""A gradient estimate from two Gram matrices, however many parameters there are."""

from collections.abc import Callable

import numpy as np

from qkfail.backends import Backend, Request, Side

_ANGLE_STEP = 0.1
_SCALE_STEP = 0.03


def linearize_by_spsa(
    backend: Backend, wanted: np.ndarray, rng: np.random.Generator, side: Side
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Move every `wanted` weight, and the features' scale, up or down at random, and back again.

    Returns the mean of the two matrices, and a map from a gradient by it to one by `side.values`.
    That is unbiased to second order, along the directions that training can move in.
    """
    n_features = len(side.circuit.features)
    signs = rng.choice([-1.0, 1.0], 1 + len(side.circuit.weights))
    step = np.empty_like(side.values)
    step[:, :n_features] = _SCALE_STEP * signs[0] * side.values[:, :n_features]
    step[:, n_features:] = _ANGLE_STEP * signs[1:]
    step *= wanted
    sides = [Side(side.circuit, side.values + sign * step) for sign in (1, -1)]
    up, down = backend.run([Request(moved, moved) for moved in sides])

    def gradient(gram_gradient: np.ndarray) -> np.ndarray:
        slope = np.vdot(gram_gradient, up.mean - down.mean) / 2
        lengths = (step**2).sum(axis=0)  # of each parameter's own part of the step
        lengths[:n_features] = lengths[:n_features].sum()
        return slope * step / np.where(lengths, lengths, 1)

    return (up.mean + down.mean) / 2, gradient
