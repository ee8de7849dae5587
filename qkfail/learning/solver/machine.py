"""One-against-one classification from a Gram matrix."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from qkfail.learning.solver.definite import require_psd
from qkfail.learning.solver.newton import solve_path


@dataclass(frozen=True)
class Machine:
    classes: np.ndarray
    support: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    duality_gap: float

    def predict(self, rows: ArrayLike) -> np.ndarray:
        values = np.asarray(rows)[:, self.support] @ self.coef.T + self.intercept
        votes = np.zeros((len(values), len(self.classes)))
        for value, (i, j) in zip(values.T, combinations(range(len(self.classes)), 2), strict=True):
            votes[:, i] += value > 0
            votes[:, j] += value <= 0
        return self.classes[votes.argmax(axis=1)]


def fit_path(
    gram: np.ndarray, y: ArrayLike, Cs: Iterable[float], *, tol: float = 1e-6, checked: bool = False
) -> list[Machine]:
    """A certified machine for each value of C."""
    if not checked:
        require_psd(gram)
    Cs = list(Cs)
    classes, codes = np.unique(y, return_inverse=True)
    pairs = list(combinations(range(len(classes)), 2))
    coef = np.zeros((len(Cs), len(pairs), len(gram)))
    intercept, gap = np.zeros((2, len(Cs), len(pairs)))
    for pair, (i, j) in enumerate(pairs):
        rows = np.flatnonzero((codes == i) | (codes == j))
        signs = np.where(codes[rows] == i, 1.0, -1.0)
        block = gram if len(rows) == len(gram) else gram[np.ix_(rows, rows)]
        for k, solution in enumerate(solve_path(block, signs, np.ones(len(rows)), Cs, tol)):
            coef[k, pair, rows], intercept[k, pair], gap[k, pair] = solution
    supports = [np.flatnonzero(c.any(axis=0)) for c in coef]
    return [
        Machine(classes, s, c[:, s], b, float(g.max()))
        for s, c, b, g in zip(supports, coef, intercept, gap, strict=True)
    ]
