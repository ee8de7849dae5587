"""A beam search for short walks.

Scores are whole numbers and ties are broken by a fixed hash, so every process finds the same walk.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qkfail.backends.devices.placement import Shape
from qkfail.backends.devices.routing.walks import Goal, Walk

MAX_WIDTH = 16
_NARROWEST, _WIDEST = 32, 2048  # beams
# A state's penalty is mostly for the parities that it has yet to visit. One that is a move away
# counts for less, up to a few of them.
_UNVISITED, _NEARBY, _MOST_NEARBY, _LAYER, _JITTER = 200, -70, 3, 4, 32
# For each qubit in a wire's parity. No one value suits all layers, so each is tried.
_SPREAD_IF_CLOSED, _SPREAD_IF_OPEN = (100, 200, 60), (15, 40, 0)


@lru_cache(maxsize=256)
def short_walk(shape: Shape, goal: Goal, most_moves: int, effort: int) -> Walk | None:
    """The best walk that ever wider beams find, looking at about `effort` moves in all."""
    search = _Search(shape, goal)
    fewest = int(search.moves_needed(search.first).min())
    if fewest == 0:
        return Walk(goal.starts[search.moves_needed(search.first).argmin()], ())
    found: list[Walk] = []
    beam, widest = _NARROWEST, min(_WIDEST, 4 ** len(goal.starts[0]) // 2)
    spreads = _SPREAD_IF_CLOSED if goal.is_closed else _SPREAD_IF_OPEN
    while fewest <= most_moves and beam <= max(widest, _NARROWEST):
        for spread in spreads:
            effort -= beam * search.neighbours.size * most_moves
            if effort > 0 and (walk := search.run(beam, spread, most_moves)):
                found.append(walk)
                most_moves = len(walk.moves)
        if found and most_moves == fewest:
            break
        beam *= 4
    return min(found, key=lambda walk: walk.length, default=None)


class _States(NamedTuple):
    """A row for each walk in the beam."""

    wires: np.ndarray
    unvisited: np.ndarray  # a column for each wanted parity, and one for all the others
    clock: np.ndarray  # the depth so far, on each wire
    key: np.ndarray  # a hash of `wires` and `unvisited`


class _Search:
    def __init__(self, shape: Shape, goal: Goal) -> None:
        self.goal, width = goal, len(goal.starts[0])
        moves = [*shape, *(pair[::-1] for pair in shape)]
        self.control, self.target = np.array(moves, dtype=int).reshape(-1, 2).T
        self.same_target = (self.target[:, None] == self.target).astype(np.float32)
        # The wires next to each move's target. Its control fills the gaps, since that leads back.
        around = [[a for a, b in moves if b == target and a != c] for c, target in moves]
        most = max([1, *map(len, around)])
        self.neighbours = np.array(
            [own + [c] * (most - len(own)) for own, (c, _) in zip(around, moves, strict=True)]
        )

        wanted = sorted(goal.parities)
        self.column = np.full(2**width, len(wanted))
        self.column[wanted] = range(len(wanted))
        salts = np.random.PCG64(0).random_raw(width + len(wanted) + 1).view(np.int64) | 1
        self.wire_salt, self.parity_salt = salts[:width], salts[width:]

        wires = np.array(goal.starts)
        unvisited = np.ones((len(wires), len(wanted) + 1), dtype=bool)
        np.put_along_axis(unvisited, self.column[wires], False, axis=1)
        unvisited[:, -1] = False
        key = wires @ self.wire_salt + unvisited @ self.parity_salt
        self.first = _States(wires, unvisited, np.zeros_like(wires), key)

    def moves_needed(self, states: _States) -> np.ndarray:
        """A lower bound: a move for each parity, and one for each wire that must be restored."""
        mixed = (np.bitwise_count(states.wires) > 1).sum(axis=1)
        return states.unvisited.sum(axis=1) + self.goal.is_closed * mixed

    def run(self, beam: int, spread: int, most_moves: int) -> Walk | None:
        states, seen, history = self.first, set(self.first.key.tolist()), []
        for moves_left in reversed(range(most_moves)):
            penalty, needed, key = self._look_ahead(states, spread)
            viable = np.flatnonzero(needed <= moves_left)
            if is_done := not needed.all():
                viable = np.flatnonzero(needed == 0)
            if not (chosen := _best_unseen(viable, penalty, key, beam, seen)):
                return None
            parents, moves = np.divmod(chosen, len(self.control))
            history.append((parents, moves))
            states = self._moved(states, parents, moves, key[chosen])
            if is_done:
                return self._traced(history, int(states.clock.max(axis=1).argmin()))
        return None

    def _look_ahead(self, states: _States, spread: int) -> tuple[np.ndarray, ...]:
        """For each state and each move from it: the penalty, the moves still needed, the hash."""
        wires, unvisited, clock, key = states
        row = np.arange(0, unvisited.size, unvisited.shape[1])[:, None]
        old = wires[:, self.target]
        new = old ^ wires[:, self.control]
        column = self.column.take(new)
        visits = unvisited.take(row + column)

        # Each coupler has two moves, and only those at the target change.
        nearby = visits.sum(axis=1, keepdims=True) // 2 - (visits @ self.same_target).astype(int)
        for neighbour in self.neighbours.T:
            nearby += unvisited.take(row + self.column.take(new ^ wires[:, neighbour]))
        sizes, new_size = np.bitwise_count(wires).astype(int), np.bitwise_count(new)
        old_size = sizes[:, self.target]
        depth = np.maximum(clock[:, self.control], clock[:, self.target]) + 1
        key = key[:, None] + (new - old) * self.wire_salt[self.target]
        key -= visits * self.parity_salt.take(column)
        penalty = (
            _UNVISITED * (unvisited.sum(axis=1, keepdims=True) - visits)
            + _NEARBY * np.minimum(nearby, _MOST_NEARBY)
            + spread * (sizes.sum(axis=1, keepdims=True) + new_size - old_size)
            + _LAYER * np.maximum(depth, clock.max(axis=1, keepdims=True))
            + (key >> 40) % _JITTER
        )
        needed = self.moves_needed(states)[:, None] - visits
        if self.goal.is_closed:
            needed = needed + (new_size > 1) - (old_size > 1)
        return penalty.ravel(), needed.ravel(), key.ravel()

    def _moved(
        self, states: _States, parents: np.ndarray, moves: np.ndarray, key: np.ndarray
    ) -> _States:
        wires, unvisited, clock = (part[parents] for part in states[:3])
        row, control, target = np.arange(len(parents)), self.control[moves], self.target[moves]
        wires[row, target] ^= wires[row, control]
        unvisited[row, self.column[wires[row, target]]] = False
        depth = np.maximum(clock[row, control], clock[row, target]) + 1
        clock[row, control] = clock[row, target] = depth
        return _States(wires, unvisited, clock, key)

    def _traced(self, history: list[tuple[np.ndarray, np.ndarray]], row: int) -> Walk:
        path = []
        for parents, moves in reversed(history):
            path.append((int(self.control[moves[row]]), int(self.target[moves[row]])))
            row = parents[row]
        return Walk(self.goal.starts[row], tuple(path[::-1]))


def _best_unseen(
    among: np.ndarray, penalty: np.ndarray, key: np.ndarray, beam: int, seen: set[int]
) -> list[int]:
    """Up to `beam` distinct new states with the least penalty. They are added to `seen`."""
    if len(among) > 4 * beam:  # most states are reached in several ways
        among = among[penalty[among] <= np.partition(penalty[among], 4 * beam)[4 * beam]]
    among = among[np.argsort(penalty[among], kind="stable")]
    chosen: list[int] = []
    for index, state in zip(among.tolist(), key[among].tolist(), strict=True):
        if state not in seen:
            seen.add(state)
            chosen.append(index)
            if len(chosen) == beam:
                break
    return chosen
