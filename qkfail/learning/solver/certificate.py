"""The two-class problem, and the duality gap that says how well it has been solved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qkfail.learning.solver.factor import Factor

EPSILON = float(np.finfo(float).eps)
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Solution:
    coef: np.ndarray  # alpha times the sign of the label
    intercept: float
    gap: float
    values: np.ndarray  # gram @ coef


@dataclass(frozen=True)
class Problem:
    """Maximise signs.coef - coef.gram.coef / 2, with lower <= coef <= upper and sum(coef) = 0."""

    gram: np.ndarray | Factor  # C-contiguous
    signs: np.ndarray
    costs: np.ndarray  # C times each point's weight, all above zero
    tol: float

    @cached_property
    def lower(self) -> np.ndarray:
        return np.minimum(self.signs * self.costs, 0)

    @cached_property
    def upper(self) -> np.ndarray:
        return np.maximum(self.signs * self.costs, 0)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each point's length in feature space."""
        return np.sqrt(np.abs(self.gram.diagonal()))

    def clip(self, coef: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(coef, self.lower), self.upper)

    def round_off(self, coef: np.ndarray) -> float:
        """About the largest error in a floating-point gram @ coef."""
        return float(EPSILON * self.norms.max() * np.linalg.norm(self.norms * coef))

    def targets(self, coef: np.ndarray) -> np.ndarray:
        """The margins to aim for: a little wide, as C multiplies any round-off that falls short."""
        return self.signs * (1 + min(4 * self.round_off(coef), self.tol / 8))

    def values(self, coef: np.ndarray) -> np.ndarray:
        """gram @ coef, with more than double precision where the tolerance calls for it."""
        if isinstance(self.gram, Factor) or self.round_off(coef) <= self.tol / 100:
            return self.gram @ coef
        return _precise_product(self.gram, coef)

    def certify(self, coef: np.ndarray, values: np.ndarray | None = None) -> Solution:
        """`coef` with its best intercept and (primal - dual) / primal, infinite if infeasible."""
        values, alpha = self.values(coef) if values is None else values, self.signs * coef
        intercept = self._best_intercept(self.targets(coef) - values)
        excess = self.signs * (values + intercept) - 1
        loss = self.costs @ np.maximum(-excess, 0)
        primal = coef @ values / 2 + loss
        # Primal minus dual as a sum of terms that are never negative, so that nothing cancels.
        gap = np.where(excess > 0, alpha, alpha - self.costs) @ excess + abs(intercept * coef.sum())
        feasible = (self.clip(coef) == coef).all() and abs(coef.sum()) <= 1e-13 * alpha.sum()
        relative = float(gap / primal) if feasible and primal > 0 else np.inf
        return Solution(coef, intercept, relative, values)

    def _best_intercept(self, kinks: np.ndarray) -> float:
        """The minimiser of the hinge loss; the midpoint, as in libsvm, if there is a range."""
        order = kinks.argsort()
        rising = np.cumsum(-self.lower[order])[:-1]
        falling = np.cumsum(self.upper[order[::-1]])[-2::-1]
        first = np.count_nonzero(rising < falling * (1 - 1e-12))
        last = np.count_nonzero(rising <= falling * (1 + 1e-12))
        return float(kinks[order[first]] + kinks[order[last]]) / 2


def _precise_product(gram: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """gram @ coef, split so that the leading bits multiply and add without rounding."""
    support = np.flatnonzero(coef)
    bits = (52 - len(support).bit_length()) // 2
    coef_head, coef_tail = _split(coef[support], bits)
    parts = []
    for start in range(0, len(gram), _ROWS_AT_ONCE):
        head, tail = _split(gram[start : start + _ROWS_AT_ONCE].take(support, axis=1), bits)
        parts.append(head @ coef_head + (head @ coef_tail + tail @ coef[support]))
    return np.concatenate(parts)


def _split(array: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row rounded to `bits` bits below its largest entry, and the remainder."""
    _, exponent = np.frexp(np.abs(array).max(axis=-1, keepdims=True))
    shift = np.ldexp(1.5, exponent + 52 - bits)
    head = array + shift
    head -= shift
    return head, array - head
