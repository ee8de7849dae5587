"""Squared overlaps of states, in pieces, so that no full complex matrix is formed."""

import numpy as np

_STRIP = 64
_CHUNK = 512


def fidelities(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    """|<left_i|right_j>|^2. Without `right`, one triangle of `left` with itself is mirrored."""
    symmetric = right is None
    if symmetric and left.shape[1] >= max(2 * len(left), _CHUNK):
        return _gram_of_long_states(left)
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


def _gram_of_long_states(states: np.ndarray) -> np.ndarray:
    """A quarter less arithmetic, for work arrays that are small beside states this long.

    With states A + iB and M = A B^T, the overlaps are (A + B)(A + B)^T - M - M^T + i (M - M^T).
    """
    real, mixed = np.zeros((2, len(states), len(states)))
    for start in range(0, states.shape[1], _CHUNK):
        chunk = states[:, start : start + _CHUNK]
        a, b = chunk.real.copy(), chunk.imag.copy()
        mixed += a @ b.T
        a += b
        real += a @ a.T
    real -= mixed + mixed.T
    return real**2 + (mixed - mixed.T) ** 2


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
