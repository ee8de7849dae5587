"""The condition on a Gram matrix under which a duality gap proves anything."""

import numpy as np
from scipy.linalg import lapack

from qkfail.errors import InputError


def require_psd(gram: np.ndarray) -> None:
    """Refuse a matrix that is not symmetric and positive semidefinite, round-off apart."""
    slack = 1e-12 * len(gram) * np.abs(gram).max()
    if np.abs(gram - gram.T).max() > slack:
        raise InputError("the kernel matrix is not symmetric")
    if lapack.dpotrf(gram + slack * np.eye(len(gram)))[1]:
        raise InputError("the kernel matrix is not positive semidefinite")
