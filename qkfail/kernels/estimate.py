"""A measured kernel matrix with its error bars, to which shots and points can be added."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
from numpy.typing import ArrayLike

from qkfail.backends import Backend, Request, Result, Side
from qkfail.backends.pairs import distinct_pairs
from qkfail.checks import whole_number
from qkfail.circuits import Template
from qkfail.kernels.base import Values, checked_points
from qkfail.kernels.repair import RepairReport
from qkfail.kernels.schemes import Entries, Fitted, Scheme


def side_of(template: Template, X: np.ndarray, values: Values) -> Side:
    rows = np.empty((len(X), len(template.parameters)))
    rows[:, : X.shape[1]] = X * values["bandwidth"]
    rows[:, X.shape[1] :] = values["theta"].ravel()
    return Side(template, rows)


@dataclass(frozen=True, eq=False)
class Setup:
    """A kernel's settings at the time of a measurement."""

    backend: Backend
    scheme: Scheme | None  # None: each entry is its own pair's measurement
    template: Template
    values: Values

    def side(self, X: np.ndarray) -> Side:
        return side_of(self.template, X, self.values)

    def plan(self, X: np.ndarray, training: np.ndarray | None) -> list[Request]:
        """For the Gram matrix of `X`, or for its rows against `training`."""
        side = self.side(X)
        if self.scheme is None:
            return [Request(side, side if training is None else self.side(training))]
        if training is None:
            return self.scheme.plan(side)
        return self.scheme.plan_rows(self.side(training), side)

    def whole_plan(self, X: np.ndarray, training: np.ndarray | None) -> list[Request]:
        """With the training matrix that the rows rest on."""
        fitted = [] if self.scheme is None or training is None else self.plan(training, None)
        return fitted + self.plan(X, training)


class Estimate:
    """What `QuantumKernel.estimate` returns.

    `values` is the kernel as a model uses it. `measured` is the same before repair, and `stderr`
    and `entry_shots` belong to its entries. `repair` says what changed in the training matrix.
    """

    _fitted: Fitted

    def __init__(
        self,
        setup: Setup,
        points: np.ndarray,
        training: "Estimate | np.ndarray | None",
        draws: tuple[int, ...] = (1,),
        answer: Callable[[list[Request]], list[Result]] | None = None,
    ) -> None:
        """`training` is None for a Gram matrix, and only points where nothing is fitted to them."""
        self._setup, self._points, self._training = setup, points.copy(), training
        self._draws = draws  # the repeats of each
        self._requests = setup.plan(
            points, training._points if isinstance(training, Estimate) else training
        )
        self._results = (answer or setup.backend.run)(self._requests)
        self.repair: RepairReport | None = None
        if isinstance(training, Estimate):
            entries = training._fitted.transform(setup.side(points), self._results)
            self.repair = training.repair
        elif setup.scheme is None:
            entries = Entries(self._results[0].mean, self._results[0])
        else:
            self._fitted = setup.scheme.fit(setup.side(points), self._results)
            entries, self.repair = self._fitted.entries, self._fitted.repair
        self.values, self.measured = entries.values, entries.unrepaired.mean
        self.entry_shots, self._variance = entries.unrepaired.shots, entries.unrepaired.variance

    @cached_property
    def stderr(self) -> np.ndarray:
        return np.sqrt(self._variance)

    @cached_property
    def shots(self) -> int:
        """The shots of all distinct circuits behind the values, a fitted training matrix's too."""
        parts = [self, self._training] if isinstance(self._training, Estimate) else [self]
        results = [result for part in parts for result in part._results]
        if not any(result.shots.any() for result in results):
            return 0
        pairs, indices = distinct_pairs([request for part in parts for request in part._requests])
        shots = np.zeros(len(pairs))
        for index, result in zip(indices, results, strict=True):
            shots[index] = result.shots
        return int(shots.sum())

    def top_up(self, repeats: int = 1) -> "Estimate":
        """A new estimate with `repeats` times the backend's shots added to every entry."""
        draw, repeats = len(self._draws), whole_number(repeats, "repeats")

        def answer(requests: list[Request]) -> list[Result]:
            more = self._setup.backend.run(
                [replace(r, draw=draw, repeats=repeats) for r in requests]
            )
            return list(map(add, self._results, more))

        training = self._training
        training = training.top_up(repeats) if isinstance(training, Estimate) else training
        return Estimate(self._setup, self._points, training, (*self._draws, repeats), answer)

    def extend(self, X: ArrayLike) -> "Estimate":
        """A new estimate with the rows `X` appended. Only their entries are measured."""
        points, known = checked_points(X, self._points)[0], len(self._points)

        def answer(requests: list[Request]) -> list[Result]:
            parts = self._setup.backend.run(
                [
                    replace(_from_row(request, known), draw=draw, repeats=repeats)
                    for request in requests
                    for draw, repeats in enumerate(self._draws)
                ]
            )
            each = len(self._draws)
            return [
                _stacked(old, reduce(add, parts[i * each : (i + 1) * each]), request.symmetric)
                for i, (request, old) in enumerate(zip(requests, self._results, strict=True))
            ]

        everything = np.concatenate([self._points, points])
        return Estimate(self._setup, everything, self._training, self._draws, answer)

    def __repr__(self) -> str:
        return f"Estimate(shape={self.values.shape}, shots={self.shots:,}, repair={self.repair})"


def _from_row(request: Request, start: int) -> Request:
    left = replace(request.left, values=request.left.values[start:])
    return replace(request, left=left, right=left if request.paired else request.right)


def _stacked(old: Result, new: Result, symmetric: bool) -> Result:
    def stack(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        if symmetric:
            top = np.hstack([top, bottom[:, : len(top)].T])
        return np.concatenate([top, bottom])

    return Result(*map(stack, vars(old).values(), vars(new).values()))
