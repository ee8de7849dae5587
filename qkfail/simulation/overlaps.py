"""Squared overlaps of states, a strip of rows at a time, so that no complex matrix is formed."""

import numpy as np

_STRIP = 96


def fidelities(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    """|<left_i|right_j>|^2. Without `right`, one triangle of `left` with itself is mirrored."""
    symmetric = right is None
    right = left if right is None else right
    matrix = np.empty((len(left), len(right)))
    for start in range(0, len(left), _STRIP):
        rows, first = slice(start, start + _STRIP), start if symmetric else 0
        parts = (left[rows].conj() @ right[first:].T).view(float)
        np.square(parts, out=parts)
        np.add(parts[:, ::2], parts[:, 1::2], out=matrix[rows, first:])
        if symmetric:
            corner = matrix[rows, rows]
            np.minimum(corner, corner.T, out=corner)  # its halves can differ in the last bit
            matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
    return matrix


def fidelity_costates(states: np.ndarray, gram_gradient: np.ndarray) -> np.ndarray:
    """Pull a symmetric gradient by the Gram matrix back to the states."""
    bras = states.conj().T
    costates = np.empty_like(states)
    for start in range(0, len(states), _STRIP):
        rows = slice(start, start + _STRIP)
        weights = states[rows] @ bras
        weights *= gram_gradient[rows]
        np.matmul(weights, states, out=costates[rows])
    costates *= 4
    return costates
