"""A trained classifier as a failure surface: the first failure along each ray from zero load."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import as_points
from qkfail.errors import InputError
from qkfail.kernels import QuantumKernel
from qkfail.laminate.criterion.training_points import LoadScaling
from qkfail.laminate.envelope import (
    Envelope,
    Judge,
    Margins,
    as_strains,
    cube_grid,
    folded,
    look_up,
    margins_of,
)
from qkfail.learning.observable import weighted_projectors

Decision = Callable[[np.ndarray], np.ndarray]  # positive where failed
_ENTRIES_AT_ONCE = 2**22
_MANY = 4096  # from this many points on, it pays to fold the centres into one observable
_STEPS = 24  # even steps along a ray, which bracket its first failure
_POINTS_AT_ONCE = 1024
_REFINEMENTS = 3  # linear interpolations that then narrow the bracket
_GRID_SIZES = (49, 97, 193)
_TABLE_ERROR = 0.002


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """A decision function of scaled points, positive where failed."""

    kernel: Callable[[np.ndarray, np.ndarray], np.ndarray]
    spread: float
    centres: np.ndarray
    coef: np.ndarray
    bias: float
    core: float  # smaller strains are safe

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = np.full(len(points), -1.0)
        outside = np.linalg.norm(points[:, :3], axis=1) > self.core
        if outside.any():
            values[outside] = self._values(points[outside])
        return values

    def _values(self, points: np.ndarray) -> np.ndarray:
        if len(points) > _MANY and (observable := self._observable) is not None:
            assert isinstance(self.kernel, QuantumKernel)
            parts = np.array_split(self.spread * points, -(-len(points) // _MANY))
            values = [np.vecdot(s, s @ observable.T).real for s in map(self.kernel.states, parts)]
            return np.concatenate(values) + self.bias
        count = -(-len(points) * len(self.centres) // _ENTRIES_AT_ONCE)
        parts = np.array_split(self.spread * points, count)
        return np.concatenate([self.kernel(p, self.centres) @ self.coef for p in parts]) + self.bias

    @cached_property
    def _observable(self) -> np.ndarray | None:
        """The weighted centres as one quantum operator, if that is smaller than their states."""
        kernel, centres = self.kernel, self.centres
        if not isinstance(kernel, QuantumKernel):
            return None
        is_smaller = 2 * 2 ** kernel.half(centres.shape[1]).width < len(centres)
        return weighted_projectors(kernel, centres, self.coef[None])[0] if is_smaller else None


@dataclass(frozen=True, eq=False)
class Surface(Judge):
    """Finds margins by a search along each load's ray, for one plate or for a family.

    `limit` is the length of scaled strain at which the search ends. `reach`, `overestimates` and
    `symmetry` are as in `Envelope`. Each of the `seen_failures` ends with its plate's inputs.
    """

    decision: KernelExpansion
    scaling: LoadScaling
    limit: float
    reach: np.ndarray
    overestimates: np.ndarray
    symmetry: str | None
    seen_failures: np.ndarray

    def _estimate(self, X: ArrayLike) -> Margins:
        loads = self._scaled(X)
        usage = first_failure(self.decision, loads, self.limit)
        return margins_of(usage, (loads[:, :3] @ self.reach.T).max(axis=1))

    def _seen_usage(self, X: ArrayLike) -> np.ndarray:
        return self.scaling.seen_usage(as_points(X), self.seen_failures, self.symmetry)

    def envelope(self, plate: ArrayLike = ()) -> Envelope:
        """Tabulate the surface for one plate, which in a family has these further inputs."""
        inputs = self._scaled([[0, 0, 0, *np.ravel(plate)]])[0, 3:]

        def decision(strains: np.ndarray) -> np.ndarray:
            return self.decision(np.hstack([strains, np.tile(inputs, (len(strains), 1))]))

        table = tabulate(decision, self.limit, self.reach)
        seen = self.seen_failures[self.scaling.is_same(self.seen_failures[:, 3:], plate), :3]
        scale = self.scaling.strains
        return Envelope(scale, table, self.reach, self.overestimates, self.symmetry, seen)

    def _scaled(self, X: ArrayLike) -> np.ndarray:
        rows, scaling = as_points(X), self.scaling
        if rows.shape[1] != (expected := 3 + len(scaling.lowest)):
            raise InputError(f"X must have {expected} columns, but has {rows.shape[1]}")
        plates = rows[:, 3:]
        for row, column in np.argwhere(scaling.is_beyond(plates))[:1]:
            raise InputError(
                f"row {row} has {plates[row, column]:g} in column {3 + column}, outside the "
                f"family's {scaling.lowest[column]:g} to {scaling.highest[column]:g}"
            )
        return scaling(folded(as_strains(rows[:, :3]), self.symmetry), plates)


def first_failure(decision: Decision, loads: np.ndarray, limit: float) -> np.ndarray:
    """The share of its strength that each load uses, taking the strength as `limit` at most.

    Quantum kernels are periodic, so the search goes outwards from zero and stops at a failure.
    Columns after the three strains describe the plate, and stay as they are.
    """
    lengths = np.linalg.norm(loads[:, :3], axis=1)
    is_strain = np.arange(loads.shape[1]) < 3
    units, starts = loads * is_strain / np.where(lengths, lengths, 1)[:, None], loads * ~is_strain
    low, high = np.zeros(len(loads)), np.full(len(loads), limit)
    below, above = np.full(len(loads), -1.0), np.zeros(len(loads))
    going = np.arange(len(loads))
    calls = min(-(-len(loads) * _STEPS // _POINTS_AT_ONCE), _STEPS)
    for radii in np.array_split(np.linspace(0, limit, _STEPS + 1)[1:], calls):
        if not len(going):
            break
        points = starts[going] + radii[:, None, None] * units[going]
        values = decision(points.reshape(-1, loads.shape[1])).reshape(len(radii), -1)
        for radius in radii:
            broke = values[0] > 0
            high[going[broke]], above[going[broke]] = radius, values[0, broke]
            going, values = going[~broke], values[:, ~broke]
            low[going], below[going], values = radius, values[0], values[1:]
    found = np.flatnonzero(above > 0)
    for refinement in range(_REFINEMENTS + 1 if len(found) else 0):
        guess = low[found] + (high - low)[found] * below[found] / (below - above)[found]
        if refinement == _REFINEMENTS:
            high[found] = guess
            break
        values = decision(starts[found] + guess[:, None] * units[found])
        broke = values > 0
        high[found[broke]], above[found[broke]] = guess[broke], values[broke]
        low[found[~broke]], below[found[~broke]] = guess[~broke], values[~broke]
    return lengths / np.maximum(high, 1e-9 * limit)


def tabulate(decision: Decision, limit: float, reach: np.ndarray) -> np.ndarray:
    """Tabulate `first_failure` on the coarsest cube grid that interpolates it well."""
    probes = np.random.default_rng(0).normal(size=(2000, 3))
    outside = (probes @ reach.T).max(axis=1)
    truth = np.maximum(first_failure(decision, probes, limit), outside)
    for size in _GRID_SIZES:
        table = first_failure(decision, cube_grid(size).reshape(-1, 3), limit).reshape(6, size, -1)
        errors = np.abs(np.maximum(look_up(table, probes), outside) / truth - 1)
        if np.quantile(errors, 0.999) < _TABLE_ERROR:  # no grid resolves a jump
            break
    return table
