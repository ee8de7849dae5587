"""Pegasos's model while it trains, in three kinds that get their kernel entries differently.

A drawn point that violates its margin is "pushed": it joins the model with a coefficient of +1 or
-1 for each pair of classes that it violates, and 0 for the others.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from qkfail.backends import Backend, Price, Request, Side, Statevector
from qkfail.backends.requests import canonical_order
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.kernels.combined import Combined
from qkfail.kernels.estimate import side_of
from qkfail.memory import require_memory

_PERTURBATION = 0.1  # radians by which theta is moved to find the loss's slope
_USUAL_ANGLES = 36  # the number for which that move and the learning rate are meant
_MEMORY = 0.9  # the decay of the running mean of squared slopes


class RunningModel(Protocol):
    """What Pegasos's steps need of a model. `rows` are indices of training points."""

    def sums(self, step: int, rows: np.ndarray) -> np.ndarray:
        """Unscaled decision values, (rows, pairs): push times (kernel + 1), summed over pushes."""

    def push(self, step: int, rows: np.ndarray, pushes: np.ndarray, limit: float) -> None:
        """Add these pushes. A margin is met where the signed sum reaches `limit`."""


class ComputedModel:
    """For entries that cost nothing: a new support point is compared with all others at once."""

    def __init__(self, kernel: Kernel, points: np.ndarray, pairs: int) -> None:
        self._entries = _entries(kernel, points)
        self._slots = np.full(len(points), -1)  # each point's row of the table, or -1
        self._sums = np.zeros((pairs, len(points)))
        self.table = _GrowingArray(len(points))  # kernel + 1, a row for each support point

    def sums(self, step: int, rows: np.ndarray) -> np.ndarray:
        return self._sums.take(rows, axis=1).T

    def push(self, step: int, rows: np.ndarray, pushes: np.ndarray, limit: float) -> None:
        for row, push in zip(rows.tolist(), pushes, strict=True):
            if self._slots[row] < 0:
                self._admit(row)
            self._sums += push[:, None] * self.table.rows[self._slots[row]]

    def _admit(self, row: int) -> None:
        known, entries = self._slots >= 0, np.empty((1, len(self._slots)))
        entries[0, known] = self.table.rows[self._slots[known], row]
        entries[0, ~known] = self._entries(row, ~known) + 1
        self._slots[row] = len(self.table.rows)
        self.table.append(entries)


class MeasuredModel:
    """For entries that cost circuits: each is measured when a step first needs it."""

    def __init__(
        self, kernel: QuantumKernel, points: np.ndarray, pairs: int, draws: np.ndarray
    ) -> None:
        self._side = side = kernel.requests(points)[0].left
        self._slots = np.full(len(points), -1)
        self._support, self._weights = _GrowingArray(1, int), _GrowingArray(pairs)
        self._table = _GrowingArray(len(points))  # a row for each support point; NaN until measured
        # A draw is compared with at most the distinct points that earlier steps have seen.
        first_steps = np.unique(draws, return_index=True)[1] // draws.shape[1]
        seen = np.searchsorted(np.sort(first_steps), np.arange(len(draws)))
        most = len(first_steps) * (len(first_steps) + 1) // 2
        self.runner = StepRunner(kernel.active_backend, side, draws.shape[1] * seen, 1, most)

    def sums(self, step: int, rows: np.ndarray) -> np.ndarray:
        table, support = self._table.rows, self._support.rows[:, 0]
        if (missing := np.isnan(table[:, rows].T)).any():
            slots = np.flatnonzero(missing.any(axis=0))
            left, right = (
                Side(self._side.circuit, self._side.values[each]) for each in (rows, support[slots])
            )
            order = canonical_order(left, right) * missing[:, slots]
            values = self.runner.run(step, Request(left, right, order=order))[order != 0]
            i, j = order.nonzero()
            table[slots[j], rows[i]] = values
            # Where the drawn point is a support point too, its own row gets the same entry.
            own = self._slots[rows[i]]
            table[own[own >= 0], support[slots[j]][own >= 0]] = values[own >= 0]
        return (table[:, rows].T + 1) @ self._weights.rows

    def push(self, step: int, rows: np.ndarray, pushes: np.ndarray, limit: float) -> None:
        for row, push in zip(rows.tolist(), pushes, strict=True):
            if self._slots[row] < 0:
                entries = np.full((1, len(self._slots)), np.nan)
                entries[0, self._support.rows[:, 0]] = self._table.rows[:, row]
                self._slots[row] = len(self._table.rows)
                self._table.append(entries)
                self._support.append(np.array([[row]]))
                self._weights.append(np.zeros((1, len(push))))
            self._weights.rows[self._slots[row]] += push


class JointModel:
    """Trains theta too: a violation adds its point with the current theta, then moves theta.

    The move is one step of SPSA, which compares the hinge loss on both sides of a random direction.
    """

    def __init__(
        self,
        kernel: QuantumKernel,
        points: np.ndarray,
        pairs: int,
        draws: np.ndarray,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> None:
        self._points, self._bandwidth = points, np.array(kernel.bandwidth)
        self._template = kernel.embedding.template(points.shape[1])  # with its closing gates
        self.theta = kernel.embedding.theta.copy()
        self._rng, self._square = rng, 0.0
        steps, size = draws.shape
        is_wide = kernel.is_wide(points.shape[1])
        # A move of every angle at once would leave a wide state no overlap with the earlier ones.
        self._shrink = min(math.sqrt(_USUAL_ANGLES / self.theta.size), 1) if is_wide else 1
        self._rates = self._shrink * learning_rate * (1 - np.arange(steps) / steps)
        self._values, self._pushes = (
            _GrowingArray(len(self._template.parameters)),
            _GrowingArray(pairs),
        )
        self._keeps_states = kernel.is_exact and not is_wide
        self._states = _GrowingArray(2**self._template.width * self._keeps_states, complex)
        # Each draw meets all earlier ones three times: at theta, and with theta moved either way.
        circuits = 3 * size**2 * np.arange(steps)
        self.runner = StepRunner(kernel.active_backend, self.side(points), circuits, 2)

    @property
    def support(self) -> Side:
        return Side(self._template, self._values.rows)

    def side(self, X: np.ndarray, shift: np.ndarray | float = 0.0) -> Side:
        values = {"theta": self.theta + shift, "bandwidth": self._bandwidth}
        return side_of(self._template, X, values)

    def sums(self, step: int, rows: np.ndarray) -> np.ndarray:
        return self._sums(step, self.side(self._points[rows]).values)

    def _sums(self, step: int, values: np.ndarray) -> np.ndarray:
        if not len(self._values.rows):
            entries = np.empty((len(values), 0))
        elif self._keeps_states:
            states = Statevector().states(Side(self._template, values))
            entries = Statevector().fidelities(states, self._states.rows)
        elif self.runner.backend.is_exact:  # many rows and few columns are the quicker way round
            entries = self.runner.run(step, Request(self.support, Side(self._template, values))).T
        else:
            entries = self.runner.run(step, Request(Side(self._template, values), self.support))
        return (entries + 1) @ self._pushes.rows

    def push(self, step: int, rows: np.ndarray, pushes: np.ndarray, limit: float) -> None:
        points, direction = self._points[rows], self._rng.choice([-1.0, 1.0], self.theta.shape)
        shift = self._shrink * _PERTURBATION * direction
        moved = [self.side(points, sign * shift).values for sign in (1, -1)]
        sums = self._sums(step, np.concatenate(moved)).reshape(2, *pushes.shape)
        up, down = (np.abs(pushes) - pushes * sums / limit).clip(min=0).sum(axis=(1, 2))

        values = self.side(points).values
        self._values.append(values)
        self._pushes.append(pushes)
        if self._keeps_states:
            self._states.append(Statevector().states(Side(self._template, values)))
        # The loss's scale falls a thousandfold over a run, so steps follow its relative change.
        self._square = _MEMORY * self._square + (1 - _MEMORY) * (up - down) ** 2
        if self._square > 1e-20:
            self.theta -= self._rates[step] * (up - down) / math.sqrt(self._square) * direction


class StepRunner:
    """Runs a request at a time, after checking once that all remaining steps fit the budget.

    Step t takes at most `circuits[t]` circuits in `jobs` requests, and the run at most `most`.
    """

    def __init__(
        self, backend: Backend, side: Side, circuits: np.ndarray, jobs: int, most: float = np.inf
    ) -> None:
        self.backend, self._side = backend, side
        self._circuits, self._jobs, self._most = circuits, jobs, most
        self._is_cleared = False

    def price(self, step: int = 0) -> Price:
        """From `step` on, if every draw violates its margin and nothing is in a ledger."""
        circuits = int(min(self._circuits[step:].sum(), self._most))
        jobs = min(self._jobs * int(np.count_nonzero(self._circuits[step:])), circuits)
        if not jobs or self.backend.is_exact:
            return Price()
        size, rng = math.ceil(circuits / jobs), np.random.default_rng(0)
        require_memory(64 * size * self._side.values.shape[1], "pricing a step", "use fewer steps")
        # Nearby rows stand for the real ones, which depend on results not yet measured.
        values = rng.choice(self._side.values, (2, size))
        values += rng.uniform(0, 1e-6, values.shape)
        left, right = (Side(self._side.circuit, rows) for rows in values)
        return self.backend.price([Request(left, right, paired=True)]) * jobs

    def run(self, step: int, request: Request) -> np.ndarray:
        backend = self.backend
        # A resumed run replays its steps from the ledger, so only the rest must fit.
        if backend.is_paid and not self._is_cleared and backend.price([request]).jobs:
            backend.require_affordable(self.price(step))
            self._is_cleared = True
        return backend.run([request])[0].mean


class _GrowingArray:
    """An array that grows by rows."""

    def __init__(self, width: int, kind: type = float) -> None:
        self._room: np.ndarray = np.empty((0, width), kind)
        self.rows = self._room

    def append(self, rows: np.ndarray) -> None:
        old, new = len(self.rows), len(self.rows) + len(rows)
        if new > len(self._room):
            require_memory(2 * new * rows[0].nbytes, f"keeping {new:,} support points")
            self._room = np.empty((2 * new, rows.shape[1]), self._room.dtype)
            self._room[:old] = self.rows
        self._room[old:new] = rows
        self.rows = self._room[:new]


def _entries(kernel: Kernel, X: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
    """A function that gives one point's entries with a mask of others, simulating states once."""
    # A scheme is fitted to the whole training set, and a wide circuit's rows are slow one by one.
    if not kernel.is_exact or kernel.is_wide(X.shape[1]):
        gram = kernel(X)
        return lambda row, others: gram[row, others]
    if isinstance(kernel, Combined):
        parts = [_entries(m.kernel, m.scaled(X)) for m in kernel.members(X.shape[1])]
        return lambda row, others: kernel.merge(part(row, others) for part in parts)
    if isinstance(kernel, QuantumKernel):
        kernel.trainable(X.shape[1])  # refuses an unused feature
        states = kernel.states(X)
        return lambda row, others: np.abs(states @ states[row].conj())[others] ** 2
    return lambda row, others: kernel(X[[row]], X[others])[0]
