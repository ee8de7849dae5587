"""Directions of load paths, as rows (e11, e22, g12) with engineering shear."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import real_array, whole_number
from qkfail.errors import InputError
from qkfail.memory import require_memory

_TO_ENGINEERING = np.array([1, 1, 2])
_EDGE = 10_000  # of the paper's grid, in microstrain


def paper_grid() -> np.ndarray:
    """The paper's 98 end strains: the surface of a 5 x 5 x 5 grid to 0.01 in tensor strain."""
    points = np.array(list(product(range(-2, 3), repeat=3)))
    return points[np.abs(points).max(axis=1) == 2] * 0.005 * _TO_ENGINEERING


def even_directions(count: int, mirrors: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Unit vectors on a Fibonacci spiral that is even in (e11, e22, g12 / sqrt 2).

    In those terms length is the strain tensor's, so that no choice of axes is favoured. With a
    specimen's `mirrors`, they are about `count`, and mirror images of each other.
    """
    count = whole_number(count, "the number of directions")
    require_memory(100 * count, f"a list of {count:,} directions", "ask for fewer")
    index = np.arange(count) + 0.5
    height, angle = 1 - 2 * index / count, np.pi * (3 - np.sqrt(5)) * index
    radius = np.sqrt(1 - height**2)
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), np.sqrt(2) * height])
    if len(mirrors):
        generic = np.array([0.3, 0.1, 1.0])  # of each set of images, keep the one nearest to this
        is_kept = points @ generic >= np.max([points @ m @ generic for m in mirrors], axis=0)
        points = np.vstack([points[is_kept if is_kept.any() else [0]] @ m for m in mirrors])
    return unit_directions(points)


def unit_directions(directions: ArrayLike) -> np.ndarray:
    """One direction or several, as rows of length 1."""
    rows = np.atleast_2d(real_array(directions, "a load direction"))
    if rows.shape[1:] != (3,) or not len(rows):
        raise InputError(
            f"a load direction is three strains (e11, e22, g12), but the shape is {rows.shape}"
        )
    largest = np.abs(rows).max(axis=1, keepdims=True)
    if not largest.all():
        which = f"load direction {largest.argmin() + 1}" if len(rows) > 1 else "the load direction"
        raise InputError(f"{which} is zero: at least one of e11, e22 and g12 must not be")
    rows = rows / largest
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def grid_points(directions: ArrayLike) -> np.ndarray:
    """Where each direction leaves the paper's grid, in whole microstrain with tensor shear."""
    tensor = unit_directions(directions) / _TO_ENGINEERING
    return np.rint(_EDGE * tensor / np.abs(tensor).max(axis=1, keepdims=True)).astype(int)


def direction_of(point: ArrayLike) -> np.ndarray:
    return unit_directions(np.asarray(point) * _TO_ENGINEERING)[0]


def path_name(point: np.ndarray) -> str:
    """As the Abaqus files are named."""
    return "Ea{}_Eb{}_Es{}".format(*point)
