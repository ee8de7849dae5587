"""HE2 and IQP as plain arrays, in the form that is kindest to a peer.

Each qubit's gates in a layer are fused into one matrix, and HE2's last ring, which cancels in a
kernel, is left out. Nothing here uses qkfail's engine, so equal answers check both sides.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

_HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


class Layers(NamedTuple):
    turns: np.ndarray  # (points, layers, qubits, 2, 2)
    couplers: list[tuple[int, int]]
    phases: np.ndarray  # (points, entangling layers, couplers, 4), by the two bits in that order


def layers_of(embedding, X):
    width, depth, theta = embedding.width, embedding.depth, embedding.theta
    if theta.size:
        x = X[:, np.arange(depth * width) % X.shape[1]].reshape(len(X), depth, width)
        cos, sin = np.cos(theta[:, 0] / 2), np.sin(theta[:, 0] / 2)
        ry = np.stack([cos, -sin, sin, cos], axis=-1).reshape(depth, width, 2, 2)
        couplers = [(j, (j + 1) % width) for j in range(width)]
        phases = np.tile(theta[:-1, 1, :, None] * [0, 0, -0.5, 0.5], (len(X), 1, 1, 1))
        return Layers(ry @ _hadamard_then_rz(x), couplers, phases)
    x = np.tile(X[:, None, np.arange(width) % X.shape[1]], (1, depth, 1))
    couplers = list(combinations(range(width), 2))
    angles = x[..., couplers].prod(axis=-1, keepdims=True)
    return Layers(_hadamard_then_rz(x), couplers, angles * [-0.5, 0.5, 0.5, -0.5])


def gates_of(layers, point):
    """One point's gates in order: (qubit,) with a matrix, or two qubits with four phases."""
    for layer, turns in enumerate(layers.turns[point]):
        yield from (((qubit,), turn) for qubit, turn in enumerate(turns))
        if layer < layers.phases.shape[1]:
            yield from zip(layers.couplers, layers.phases[point, layer], strict=True)


def _hadamard_then_rz(angles):
    return np.exp(np.multiply.outer(angles, [-0.5j, 0.5j]))[..., None] * _HADAMARD
