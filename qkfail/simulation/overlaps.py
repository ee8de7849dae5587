"""Squared overlaps of states, in pieces, so that no full complex matrix is formed."""

from collections.abc import Iterator

import numpy as np

from qkfail.simulation.arrays import CPU, Place


def fidelities(left: np.ndarray, right: np.ndarray | None = None, place: Place = CPU) -> np.ndarray:
    """|<left_i|right_j>|^2. Without `right`, one triangle of `left` with itself is mirrored."""
    symmetric, strip = right is None, place.strip_rows
    if symmetric and left.shape[1] >= max(2 * len(left), place.chunk_amplitudes):
        return _gram_of_long_states(left, place)
    right = left if right is None else right
    matrix = place.xp.empty((len(left), len(right)))
    for start in range(0, len(left), strip):
        rows, first = slice(start, start + strip), start if symmetric else 0
        parts = (left[rows].conj() @ right[first:].T).view(float)
        np.square(parts, out=parts)
        np.add(parts[:, ::2], parts[:, 1::2], out=matrix[rows, first:])
        if symmetric:
            corner = matrix[rows, rows]
            corner[:] = np.minimum(corner, corner.T)  # its halves can differ in the last bit
            matrix[rows.stop :, rows] = matrix[rows, rows.stop :].T
    return matrix


def pair_fidelities(states: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|<states[first]|states[second]>|^2, for pairs sorted by `second`."""
    values = np.empty(len(first))
    for pairs, firsts, seconds, entries in pair_blocks(first, second, CPU.strip_rows):
        values[pairs] = fidelities(states[seconds], states[firsts])[entries]
    return values


def pair_blocks(
    first: np.ndarray, second: np.ndarray, height: int
) -> Iterator[tuple[slice, np.ndarray | slice, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Cut pairs, sorted by `second`, into blocks that one matrix product covers.

    Yields which pairs, the block's first and second rows, and each pair's [second, first] in it.
    """
    starts = np.flatnonzero(np.diff(second, prepend=-1))[::height].tolist()
    for start, stop in zip(starts, [*starts[1:], len(second)], strict=True):
        pairs = slice(start, stop)
        (firsts, columns), (seconds, rows) = renumbered(first[pairs]), renumbered(second[pairs])
        in_one_run = firsts[-1] - firsts[0] == len(firsts) - 1  # a slice saves copying them
        yield (
            pairs,
            slice(firsts[0], firsts[-1] + 1) if in_one_run else firsts,
            seconds,
            (rows, columns),
        )


def renumbered(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without its sort where the indices are dense."""
    if indices.max() > 4 * len(indices):
        return np.unique(indices, return_inverse=True)
    used = np.bincount(indices) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[indices]


def _gram_of_long_states(states: np.ndarray, place: Place) -> np.ndarray:
    """A quarter less arithmetic, for work arrays that are small beside states this long.

    With states A + iB and M = A B^T, the overlaps are (A + B)(A + B)^T - M - M^T + i (M - M^T).
    """
    real, mixed = place.xp.zeros((2, len(states), len(states)))
    for start in range(0, states.shape[1], place.chunk_amplitudes):
        chunk = states[:, start : start + place.chunk_amplitudes]
        a, b = chunk.real.copy(), chunk.imag.copy()
        mixed += a @ b.T
        a += b
        real += a @ a.T
    real -= mixed + mixed.T
    return real**2 + (mixed - mixed.T) ** 2


def fidelity_costates(
    states: np.ndarray, gram_gradient: np.ndarray, place: Place = CPU
) -> np.ndarray:
    """Pull a symmetric gradient by the Gram matrix back to the states."""
    bras = states.conj().T
    costates = np.empty_like(states)
    for start in range(0, len(states), place.strip_rows):
        rows = slice(start, start + place.strip_rows)
        weights = states[rows] @ bras
        weights *= place.xp.asarray(gram_gradient[rows])
        costates[rows] = weights @ states
    costates *= 4
    return costates
