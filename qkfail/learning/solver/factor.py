"""A Gram matrix of low rank, held as its factor and never formed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from qkfail.memory import require_memory

_MAX_RANK = 1024
_CANDIDATES = 256  # columns evaluated in one round
_ROUND_OFF = 1e-13  # of the diagonal, that may be left over
_SMALLEST_PIVOT = 1e-2  # of the largest residual; a smaller one would magnify round-off
_ENTRIES_AT_ONCE = 2**23

Between = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Factor:
    """`rows @ rows.T` is `kernel(points, points)`, round-off apart."""

    rows: np.ndarray
    kernel: Between
    points: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        return self.rows @ (vector @ self.rows)

    def diagonal(self) -> np.ndarray:
        return np.vecdot(self.rows, self.rows)

    def among(self, chosen: np.ndarray) -> "Factor":
        return Factor(self.rows[chosen], self.kernel, self.points[chosen])

    def true_product(self, vector: np.ndarray) -> np.ndarray:
        """The product with the kernel's own entries, which a certificate must rest on."""
        used = np.flatnonzero(vector)
        blocks = np.array_split(self.points, 1 + len(self) * len(used) // _ENTRIES_AT_ONCE)
        return np.concatenate(
            [self.kernel(rows, self.points[used]) @ vector[used] for rows in blocks]
        )


def factorise(kernel: Between, points: np.ndarray) -> Factor | None:
    """Pivoted Cholesky, in blocks, of a positive semidefinite kernel with k(x, x) = 1.

    None if the rank is too high to gain from.
    """
    size, rng = len(points), np.random.default_rng(0)
    rows, residual = np.empty((size, 0)), np.ones(size)
    while (largest := residual.max()) > _ROUND_OFF:
        rank = rows.shape[1]
        if rank > min(_MAX_RANK, size // 8):
            return None
        require_memory(24 * size * (rank + _CANDIDATES), f"an SVM on {size:,} points")
        drawn = rng.choice(size, _CANDIDATES - 1, p=residual / residual.sum())
        chosen = np.unique([residual.argmax(), *drawn])
        columns = kernel(points, points[chosen])
        columns -= rows @ rows[chosen].T
        if columns[chosen].diagonal().max() < largest / 2:
            return None  # round-off has overtaken the residual
        lower, order, found, _ = lapack.dpstrf(columns[chosen], _SMALLEST_PIVOT * largest, lower=1)
        added = solve_triangular(
            lower[:found, :found], columns[:, order[:found] - 1].T, lower=True
        ).T
        residual = np.maximum(residual - np.vecdot(added, added), 0)
        rows = np.hstack([rows, added])
    return Factor(np.ascontiguousarray(rows), kernel, points)
