"""Three ways to the fidelities of two blocks of states, each by real matrix products alone.

Without `right`, they give the exactly symmetric matrix of `left` with itself.
"""

from collections.abc import Iterator

import numpy as np

from qkfail.memory import blocks


def densities(states: np.ndarray) -> np.ndarray:
    """Re + Im of each density matrix. One part is symmetric and one antisymmetric, so both last."""
    amplitudes = states.T.copy()
    entries = (amplitudes[:, None] * amplitudes.conj()).reshape(-1, len(states))
    return (entries.real + entries.imag).T


def by_one_product(left: np.ndarray, right: np.ndarray | None, chunk: int) -> np.ndarray:
    """Of `densities`, which only the shortest states can afford."""
    tile = left @ (left if right is None else right).T
    return tile if tile.min() >= 0 else np.abs(tile)  # round-off can take a zero below zero


def by_four_products(left: np.ndarray, right: np.ndarray | None, chunk: int) -> np.ndarray:
    """An overlap's two parts are the real dot products with a state and with i times that state."""
    both = _total(
        np.concatenate([rows, 1j * rows]).view(float) @ columns.view(float).T
        for rows, columns in _chunks(left, right, chunk)
    )
    np.square(both, out=both)
    tile = both[: len(left)] + both[len(left) :]
    return np.minimum(tile, tile.T) if right is None else tile  # halves can differ in the last bit


def by_three_products(left: np.ndarray, right: np.ndarray | None, chunk: int) -> np.ndarray:
    """For states A + iB, the overlaps are (A + B)(A' + B') - AB' - BA' + i (AB' - BA')."""

    def products(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        a, b = rows.real.copy(), rows.imag.copy()
        c, d = (a, b) if right is None else (columns.real.copy(), columns.imag.copy())
        three = np.empty_like(a, shape=(3, len(a), len(c)))
        np.matmul(a, d.T, out=three[0])
        if right is None:
            three[1] = three[0].T
        else:
            np.matmul(b, c.T, out=three[1])
            c += d
        a += b
        np.matmul(a, c.T, out=three[2])  # for a with itself, NumPy computes one triangle
        return three

    first, second, real = _total(products(*pair) for pair in _chunks(left, right, chunk))
    tile = first + second
    real -= tile
    first -= second
    return np.add(np.square(real, out=real), np.square(first, out=first), out=tile)


def _chunks(
    left: np.ndarray, right: np.ndarray | None, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same amplitudes of both, so that copies of long states stay small."""
    for part in blocks(left.shape[1], size):
        yield left[:, part], (left if right is None else right)[:, part]


def _total(terms: Iterator[np.ndarray]) -> np.ndarray:
    total = next(terms)
    for term in terms:
        total += term
    return total
