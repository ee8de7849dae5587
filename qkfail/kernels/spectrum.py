"""All the eigenvalues of a symmetric matrix, and then only the eigenvectors that they call for."""

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

_FEW = 0.1  # of the vectors; more are found sooner all at once


class Spectrum:
    """LAPACK's own steps, taken apart: turning all the vectors back would double the time."""

    def __init__(self, matrix: np.ndarray) -> None:
        work = int(lapack.dsytrd_lwork(len(matrix), lower=1)[0])
        reflectors, diagonal, beside, self._scales, _ = lapack.dsytrd(matrix, lower=1, lwork=work)
        self._reflectors = reflectors[1:, :-1]
        self._bands = diagonal, beside
        self.values = eigh_tridiagonal(*self._bands, eigvals_only=True, lapack_driver="sterf")

    def leading_vectors(self, count: int) -> np.ndarray:
        """Columns for the last `count` of the ascending `values`."""
        size = len(self.values)
        if count <= _FEW * size:
            wanted = {"select": "i", "select_range": (size - count, size - 1)}
            vectors = eigh_tridiagonal(*self._bands, **wanted, lapack_driver="stebz")[1]
        else:
            vectors = eigh_tridiagonal(*self._bands, lapack_driver="stevd")[1][:, -count:].copy()
        if size > 1:
            work = 64 * (count + 65)  # lets LAPACK use its largest blocks
            vectors[1:] = lapack.dormqr(
                "L", "N", self._reflectors, self._scales, vectors[1:], work
            )[0]
        return vectors
