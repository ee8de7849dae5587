"""The linear system of one Newton step, on the points near the margin."""

import numpy as np
from scipy.linalg import blas, lapack

from qkfail.errors import ConvergenceError
from qkfail.learning.solver.certificate import EPSILON
from qkfail.learning.solver.definite import centre_in_place
from qkfail.learning.solver.factor import Factor

_LARGEST_BLOCK = 1500  # of a factored matrix; beyond it, the system of its rank is solved


def newton_direction(
    gram: np.ndarray | Factor, coef: np.ndarray, wanted: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Changes in the coefficients, the intercept and the decision values.

    They make coef + change = wanted - slopes * (change in value), and that sums to zero.
    """
    change = wanted - coef
    near = slopes.nonzero()[0]
    if not len(near):
        return change, 0.0, _times(gram, change)
    ridge = 1 / slopes[near]
    aim = ridge * change[near]
    # Start from a change that restores the zero sum, then solve for the part that keeps it.
    change[near] = 0
    share = slopes[near] / slopes.sum()
    start = -(change.sum() + coef.sum()) * share
    values = _times(gram, change)
    right = aim - ridge * start - values[near]
    if isinstance(gram, Factor):
        rows = gram.rows[near]
        right -= rows @ (start @ rows)
        change[near] = start + _solve_factored(rows, ridge, right - share @ right)
        values += gram.rows @ (change[near] @ rows)
    else:
        rows = gram[near]
        block = rows.take(near, axis=1).T
        right -= blas.dsymv(1.0, block, start)
        change[near] = start + _solve_zero_sum(block, ridge, right - share @ right)
        values += change[near] @ rows
    intercept = float(share @ (aim - ridge * change[near] - values[near]))
    return change, intercept, values + intercept


def _solve_factored(rows: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`_solve_zero_sum` for the block `rows @ rows.T`."""
    if len(rows) <= _LARGEST_BLOCK:
        return _solve_zero_sum((rows @ rows.T).T, ridge, right)
    # Woodbury's identity. Centring the rows and the right side keeps the zero sum.
    roots, share = ridge**-0.5, 1 / ridge / (1 / ridge).sum()
    scaled = rows - share @ rows
    scaled *= roots[:, None]
    right = roots * (right - share @ right)
    normal = scaled.T @ scaled + np.eye(rows.shape[1])
    return roots * (right - scaled @ np.linalg.solve(normal, right @ scaled))


def _times(gram: np.ndarray | Factor, vector: np.ndarray) -> np.ndarray:
    if isinstance(gram, Factor):
        return gram @ vector
    used = vector.nonzero()[0]
    if 6 * len(used) < len(gram):
        return vector[used] @ gram[used]
    return blas.dsymv(1.0, gram.T, vector)


def _solve_zero_sum(block: np.ndarray, ridge: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The x that sums to zero with (block + diag(ridge)) x = right + a constant."""
    floor = EPSILON * np.abs(block.diagonal())
    centre_in_place(block)
    diagonal = block.diagonal() + ridge
    for _ in range(16):
        np.fill_diagonal(block, diagonal + floor)
        factor, failed = lapack.dpotrf(block, lower=1, clean=0)
        if not failed:
            sides = np.array([right, np.ones(len(right))]).T
            solution, by_constant = lapack.dpotrs(factor, sides, lower=1)[0].T
            return solution - by_constant * (solution.sum() / by_constant.sum())
        # Round-off has left negative eigenvalues larger than the ridge.
        floor = 30 * np.maximum(floor, ridge.min())
    raise ConvergenceError("the SVM solver could not factor the kernel matrix")
