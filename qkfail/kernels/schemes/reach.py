"""How far beyond its training points an interpolating scheme may be trusted."""

import numpy as np

from qkfail.errors import SchemeError

_ROW_ALLOWANCE = 2.5  # times max_error, which is for the average row
_MIN_SELF_SIMILARITY = 0.1
_MAX_SELF_SIMILARITY = 1.5


class Reach:
    """Takes any row that is no worse than a training row, and others within fixed limits.

    The model gives two numbers for each point: its similarity to itself, `own`, which should be
    `expected`, and the `variances` of its row, up to a constant. `error` is a typical training
    row's.
    """

    def __init__(
        self,
        own: np.ndarray,
        variances: np.ndarray,
        expected: float,
        error: float,
        max_error: float | None,
    ) -> None:
        self._error, self._typical = error, variances.mean()
        self._max_row_error = max(
            _ROW_ALLOWANCE * (max_error or np.inf), 1.001 * self._errors(variances).max()
        )
        self._least = min(_MIN_SELF_SIMILARITY * expected, 0.999 * own.min())
        self._most = max(_MAX_SELF_SIMILARITY * expected, 1.001 * own.max())

    def row_errors(self, own: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """A column with each new row's error. Raises `SchemeError` if one is out of reach."""
        # A point's true similarity to itself is 1, but far from the anchors the model gives 0.
        if len(outside := np.flatnonzero((own < self._least) | (own > self._most))):
            raise SchemeError(
                f"{len(outside)} of {len(own)} points lie beyond the anchors' reach, such as row "
                f"{outside[0]}, whose similarity to itself reads {own[outside[0]]:.2f}",
                "train on data that covers them, or use the landmarks or all-pairs scheme",
            )
        errors = self._errors(variances)
        if len(outside := np.flatnonzero(errors > self._max_row_error)):
            raise SchemeError(
                f"{len(outside)} of {len(own)} points lie beyond the anchors' reach, such as row "
                f"{outside[0]}, whose expected error is {errors[outside[0]]:.2f}",
                "train on data that covers them, raise {argument}, or use the landmarks or "
                "all-pairs scheme",
                "max_error",
            )
        return errors[:, None]

    def _errors(self, variances: np.ndarray) -> np.ndarray:
        return np.sqrt(self._error**2 + (variances - self._typical).clip(0))
