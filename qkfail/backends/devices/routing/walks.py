"""Walks: sequences of CX gates that bring each wanted parity of the qubits onto some wire.

A parity is a bit mask of qubits, and CX(control, target) adds the control's parity to the target's.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count, pairwise
from typing import NamedTuple

from qkfail.backends.devices.placement import Shape

Move = tuple[int, int]  # the control and the target
Wires = tuple[int, ...]  # the parity on each wire


class Walk(NamedTuple):
    start: Wires
    moves: tuple[Move, ...]

    @property
    def end(self) -> Wires:
        wires = list(self.start)
        for control, target in self.moves:
            wires[target] ^= wires[control]
        return tuple(wires)

    @property
    def length(self) -> tuple[int, int]:
        return count_and_depth(self.moves)

    @property
    def backwards(self) -> "Walk":
        return Walk(self.end, self.moves[::-1])


class Goal(NamedTuple):
    """What a walk must do. A closed one ends with one qubit on each wire, in any order."""

    parities: frozenset[int]  # of two qubits or more
    starts: tuple[Wires, ...]  # it may take any of them
    is_closed: bool


def count_and_depth(pairs: Iterable[Sequence[Hashable]]) -> tuple[int, int]:
    """How many two-qubit gates there are, and how many must run one after another."""
    total = 0
    clock: dict[Hashable, int] = {}
    for a, b in pairs:
        clock[a] = clock[b] = max(clock.get(a, 0), clock.get(b, 0)) + 1
        total += 1
    return total, max(clock.values(), default=0)


def is_permutation(wires: Wires) -> bool:
    return all(parity.bit_count() == 1 for parity in wires)


def rounds_of(pairs: Iterable[tuple[int, int]]) -> dict[tuple[int, int], tuple[int, ...]]:
    """A sort key for each pair: the first round in which both its qubits are free, then itself."""
    busy: dict[int, set[int]] = defaultdict(set)
    keys: dict[tuple[int, int], tuple[int, ...]] = {}
    for a, b in sorted(set(pairs)):
        free = next(i for i in count() if i not in busy[a] and i not in busy[b])
        busy[a].add(free)
        busy[b].add(free)
        keys[a, b] = free, a, b
    return keys


def in_pairs(shape: Shape, goal: Goal) -> Walk | None:
    """There and back for each parity, in rounds, if each is that of two neighbours."""
    start = goal.starts[0]
    on_couplers = {start[a] ^ start[b]: (a, b) for a, b in shape}
    if not is_permutation(start) or not goal.parities <= on_couplers.keys():
        return None
    rounds = rounds_of(on_couplers[parity] for parity in goal.parities)
    moves: list[Move] = []
    used_later: set[int] = set()
    for pair in sorted(rounds, key=rounds.__getitem__, reverse=True):
        moves += [pair] * (2 if goal.is_closed or used_later & set(pair) else 1)
        used_later.update(pair)
    return Walk(start, tuple(moves[::-1]))


def sweep(shape: Shape, goal: Goal) -> Walk | None:
    """Every pair's parity on a line, in two moves each: each qubit in turn passes the others."""
    start = goal.starts[0]
    line = list(pairwise(range(len(start))))
    are_pairs = all(parity.bit_count() == 2 for parity in goal.parities)
    if not (is_permutation(start) and are_pairs and set(line) <= set(shape)):
        return None
    # Two moves turn the parities (p, q) of neighbours into (p + q, p).
    passes = (line[:end] for end in range(len(line), 0, -1))
    moves = [move for pairs in passes for a, b in pairs for move in ((b, a), (a, b))]
    # That leaves one lone qubit on the last wire, and differences on the others.
    restoring = [(b, a) for a, b in reversed(line)]
    return Walk(start, tuple(moves + restoring if goal.is_closed else moves[:-1]))
