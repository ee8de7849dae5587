"""A fitted failure envelope as a table over load directions. It needs NumPy alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import as_points, finite_number
from qkfail.errors import InputError

SYMMETRIES = (None, "quasi-isotropic")
_ROWS_AT_ONCE = 4096


class Margins(NamedTuple):
    """The load times `reserve_factor` lies on the envelope, or before it if `is_lower_bound`."""

    reserve_factor: np.ndarray
    is_lower_bound: np.ndarray

    @property
    def failed(self) -> np.ndarray:
        return self.reserve_factor <= 1


@dataclass(frozen=True, eq=False)
class Envelope:
    """Strains are divided by `scale` before anything else."""

    scale: np.ndarray  # (3,)
    # (6, n, n): 1 / reserve factor at the points of `cube_grid(n)`. It is linear in the load.
    usage: np.ndarray
    reach: np.ndarray  # (facets, 3): a load is within the data while every facet . load <= 1
    overestimates: np.ndarray  # sorted, one a held-out path: log(predicted / last safe strain)
    symmetry: str | None = None

    def margins(self, X: ArrayLike, confidence: float | None = None) -> Margins:
        allowance = 1.0 if confidence is None else self.allowance(confidence)
        loads = folded(as_strains(X), self.symmetry) / self.scale
        usage, outside = np.empty((2, len(loads)))
        for rows in (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(loads), _ROWS_AT_ONCE)):
            usage[rows] = look_up(self.usage, loads[rows])
            outside[rows] = (self.reach @ loads[rows].T).max(axis=0)
        return margins_of(usage, outside, allowance)

    def allowance(self, confidence: float) -> float:
        return allowance_of(self.overestimates, confidence)


def allowance_of(overestimates: np.ndarray, confidence: float) -> float:
    """The factor that makes a reserve factor safe on this share of new load paths."""
    if not 0 < finite_number(confidence, "confidence") < 1:
        raise InputError(f"confidence must lie between 0 and 1, not {confidence!r}")
    count = len(overestimates)
    rank = math.ceil(round(confidence * (count + 1), 9))
    if rank > count or not np.isfinite(overestimates[rank - 1]):
        usable = int(np.isfinite(overestimates).sum())
        raise InputError(
            f"the held-out load paths support a confidence of {usable / (count + 1):.3f} at "
            f"most, not {confidence}: add paths that have both safe and failed rows"
        )
    return min(math.exp(-overestimates[rank - 1]), 1.0)


def margins_of(usage: np.ndarray, outside: np.ndarray, allowance: float = 1.0) -> Margins:
    """Where the data ends before any failure, its edge stands in for the envelope."""
    with np.errstate(divide="ignore", over="ignore"):
        return Margins(allowance / np.maximum(np.maximum(usage, outside), 0.0), outside > usage)


def as_strains(X: ArrayLike) -> np.ndarray:
    strains = as_points(X)
    if strains.shape[1] != 3:
        raise InputError(f"X must have the 3 columns e11, e22 and g12, but has {strains.shape[1]}")
    return strains.clip(-1e100, 1e100)  # failed either way, and no later step overflows


def folded(strains: np.ndarray, symmetry: str | None) -> np.ndarray:
    """One load to stand for all its mirror images."""
    if symmetry is None:
        return strains
    return np.column_stack([np.sort(strains[:, :2], axis=1), np.abs(strains[:, 2])])


def cube_grid(size: int) -> np.ndarray:
    """(6, size, size, 3). Face 2a is where axis a is +1, and face 2a + 1 where it is -1."""
    u, v = np.meshgrid(*[np.linspace(-1, 1, size)] * 2, indexing="ij")
    faces = (np.stack([np.full_like(u, sign), u, v], axis=-1) for sign in (1, -1) * 3)
    return np.array([np.roll(face, index // 2, axis=-1) for index, face in enumerate(faces)])


def look_up(table: np.ndarray, loads: np.ndarray) -> np.ndarray:
    """Project each load on the cube, interpolate on that face, and scale back."""
    rows, axis, last = np.arange(len(loads)), np.abs(loads).argmax(axis=1), table.shape[1] - 1
    largest = loads[rows, axis]
    size, face = np.abs(largest), 2 * axis + (largest < 0)
    u, v = ((loads[rows, (axis + k) % 3] / np.where(size, size, 1) + 1) * last / 2 for k in (1, 2))
    i, j = np.minimum(u.astype(int), last - 1), np.minimum(v.astype(int), last - 1)
    u, v = u - i, v - j
    near, far = ((1 - v) * table[face, k, j] + v * table[face, k, j + 1] for k in (i, i + 1))
    return size * ((1 - u) * near + u * far)
