"""A circuit as layers of CX and diagonal gates, each rewritten for a patch's couplers.

Such a layer only adds up bits and gives phases to their parities. So any walk through the same
parities does the same, with an RZ at each.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, permutations
from typing import Any, NamedTuple

import numpy as np
import rustworkx as rx

from qkfail.backends.devices.placement import Shape, graph_of
from qkfail.backends.devices.routing.search import MAX_WIDTH, short_walk
from qkfail.backends.devices.routing.walks import (
    Goal,
    Walk,
    Wires,
    count_and_depth,
    in_pairs,
    is_permutation,
    rounds_of,
    sweep,
)
from qkfail.circuits import Template
from qkfail.circuits.gates import COMMUTES_WITH, Gate

Phases = dict[int, list[Any]]  # the RZ angles of each parity
_CZS = {"cx": 1, "cz": 1, "cp": 2, "crz": 2, "rzz": 2, "swap": 3}
_EFFORT = 2 * 10**7  # moves that the searches for one circuit may look at
_MAX_SEARCHES = 24
_DETOUR = 3  # moves for each parity and each qubit, beyond which swaps do better
_LAYOUTS_DRAWN, _LAYOUTS_KEPT = 720, 64


class Rewritten(NamedTuple):
    gates: list[Gate]
    ends: list[int]  # the wire on which each qubit is left
    starts_mixed: bool  # what the circuit takes in is parities of its qubits


def is_diagonal(gate: Gate) -> bool:
    return set(COMMUTES_WITH[gate.name]) == {"Z"}


def in_rounds(gates: Iterable[Gate]) -> list[Gate]:
    """The same circuit, with each run of diagonal gates ordered so that many can run at once."""
    ordered: list[Gate] = []
    for commute, group in groupby(gates, key=is_diagonal):
        run = list(group)
        if commute:
            rounds = rounds_of(_pair(gate.qubits) for gate in run if gate.qubits[1:])
            run.sort(key=lambda gate: rounds.get(_pair(gate.qubits), (-1,)))
        ordered += run
    return ordered


def rewritten(
    template: Template, shape: Shape, *, may_open_start: bool, may_open_end: bool
) -> Rewritten | None:
    """The circuit on the shape's couplers, or None if a layer has no walk within reach.

    With an open start, the state is the same but the unitary is not. With an open end, the state's
    amplitudes are reordered, in the same way whatever the parameters.
    """
    turns, layers = _split(template)
    open_end = may_open_end and not turns[-1]
    # CX gates leave |+...+> alone, so the first walk may start anywhere. One open end is all that a
    # layer can use.
    open_start = may_open_start and len(layers) > open_end and _prepares_plus(turns[0], template)
    if open_start:
        layers[0][:0] = filter(is_diagonal, turns[0])
        turns[0] = [gate for gate in turns[0] if not is_diagonal(gate)]

    patch = _Patch(template, shape, layers)
    wire_of = list(range(template.width))
    gates, starts_mixed = [], False
    for index, layer in enumerate(layers):
        backwards = open_start and index == 0
        is_closed = not backwards and not (open_end and index == len(layers) - 1)
        # Parities are of the qubits at the layer's end, or at its start if the end is open.
        phases, inputs = _parities(layer[::-1] if is_closed or backwards else layer, template.width)
        wanted = frozenset(p for p in phases if p.bit_count() > 1)  # lone qubits are at one end
        layouts = patch.layouts(wanted) if index == 0 else [wire_of]
        held = inputs if is_closed else _lone_qubits(template.width)
        starts = tuple(tuple(held[q] for q in np.argsort(layout)) for layout in layouts)
        plain = _placed(in_rounds(layer), layouts[0])
        walk = patch.walk(Goal(wanted, starts, is_closed), plain)
        if walk is None and not patch.fits(plain):
            return None

        wire_of = layouts[starts.index(walk.start) if walk else 0]
        gates += _placed(turns[index], wire_of)
        if walk is None:
            gates += plain
        elif backwards:
            gates += _along(walk, phases)[::-1]
            starts_mixed = sorted(walk.end) != sorted(inputs)
        else:
            gates += _along(walk, phases)
            wire_of = np.argsort(walk.end).tolist() if is_closed else wire_of
    return Rewritten(gates + _placed(turns[-1], wire_of), wire_of, starts_mixed)


class _Patch:
    """Finds the walks for one circuit's layers."""

    def __init__(self, template: Template, shape: Shape, layers: list[list[Gate]]) -> None:
        self.width, self.shape, self.couplers = template.width, shape, set(shape)
        self.gates = template.gates
        self.known: dict[Goal, Walk] = {}
        kinds = {tuple(gate[:2] for gate in layer if gate.qubits[1:]) for layer in layers}
        # Repeated layers share a search, but those at an open end need their own.
        self.effort = _EFFORT // max(min(len(kinds) + 1, len(layers)), 2)
        self.searches_left = min(3 * len(kinds), _MAX_SEARCHES) if self.width <= MAX_WIDTH else 0

    def fits(self, gates: Iterable[Gate]) -> bool:
        return all(_pair(gate.qubits) in self.couplers for gate in gates if gate.qubits[1:])

    def layouts(self, parities: frozenset[int]) -> list[list[int]]:
        """Wires for the qubits to start on: those that keep partners closest, no two alike."""
        if not self.searches_left or self.fits(self.gates):
            return [list(range(self.width))]
        if math.factorial(self.width) <= _LAYOUTS_DRAWN:
            layouts = np.array(list(permutations(range(self.width))))
        else:
            layouts = np.tile(np.arange(self.width), (_LAYOUTS_DRAWN, 1))
            layouts[1:] = np.random.default_rng(0).permuted(layouts[1:], axis=1)
        a, b = np.array([gate.qubits for gate in self.gates if gate.qubits[1:]]).T
        distance = rx.distance_matrix(graph_of(self.width, self.shape))
        apart = distance[layouts[:, a], layouts[:, b]].sum(axis=1)
        layouts = layouts[np.argsort(apart, kind="stable")]
        members = np.array(sorted(parities), dtype=int) >> np.arange(self.width)[:, None] & 1
        _, distinct = np.unique(np.sort((1 << layouts) @ members), axis=0, return_index=True)
        return layouts[np.sort(distinct)[:_LAYOUTS_KEPT]].tolist()

    def walk(self, goal: Goal, plain: list[Gate]) -> Walk | None:
        """A walk that beats the layer's `plain` gates, if one is found."""
        to_beat = None
        if self.fits(plain):
            to_beat = count_and_depth(g.qubits for g in plain for _ in range(_CZS.get(g.name, 0)))
        if (walk := self.known.get(goal) or self._shortest(goal, to_beat)) is None:
            return None
        self.known[goal._replace(starts=(walk.start,))] = walk
        if goal.is_closed and is_permutation(walk.start):
            self.known[goal._replace(starts=(walk.end,))] = walk.backwards
        return None if to_beat and to_beat <= walk.length else walk

    def _shortest(self, goal: Goal, to_beat: tuple[int, int] | None) -> Walk | None:
        most = to_beat[0] - 1 if to_beat else _DETOUR * (len(goal.parities) + self.width)
        walks = [walk for build in (in_pairs, sweep) if (walk := build(self.shape, goal))]
        walks = [walk for walk in walks if len(walk.moves) <= most + 1]
        if self.searches_left:
            self.searches_left -= 1
            most = min([most, *(len(walk.moves) - 1 for walk in walks)])
            walks += [walk] if (walk := short_walk(self.shape, goal, most, self.effort)) else []
        return min(walks, key=lambda walk: walk.length, default=None)


def _split(template: Template) -> tuple[list[list[Gate]], list[list[Gate]]]:
    """The one-qubit gates before each layer and after the last, and the layers themselves."""
    stages: dict[int, list[Gate]] = defaultdict(list)  # the odd ones are layers
    reached = [0] * template.width
    for gate in template.gates:
        stage = max(reached[qubit] for qubit in gate.qubits)
        if gate.qubits[1:]:
            stage += 1 - stage % 2
        elif not is_diagonal(gate):
            stage += stage % 2
        stages[stage].append(gate)
        for qubit in gate.qubits:
            reached[qubit] = stage
    end = max(reached) + max(reached) % 2
    return [stages[i] for i in range(0, end + 1, 2)], [stages[i] for i in range(1, end, 2)]


def _prepares_plus(turns: list[Gate], template: Template) -> bool:
    """Whether each qubit has one H, and otherwise only diagonal gates, which come after it."""
    first = {gate.qubits: gate.name for gate in reversed(turns)}
    others = sum(not is_diagonal(gate) for gate in turns)
    return list(first.values()).count("h") == others == template.width


def _parities(layer: Iterable[Gate], width: int) -> tuple[Phases, Wires]:
    """The layer's phases, up to a global one, and the parity that it leaves on each wire."""
    wires = list(_lone_qubits(width))
    phases: Phases = defaultdict(list)
    for name, qubits, given in layer:
        a, b = qubits[0], qubits[-1]
        angle: Any = math.pi if name == "cz" else given
        if name == "cx":
            wires[b] ^= wires[a]
        elif name == "swap":
            wires[a], wires[b] = wires[b], wires[a]
        elif name in ("rz", "p"):
            phases[wires[a]].append(angle)
        elif name == "rzz":
            phases[wires[a] ^ wires[b]].append(angle)
        else:
            phases[wires[a] ^ wires[b]].append(angle * -0.5)
            for qubit in (b,) if name == "crz" else (a, b):
                phases[wires[qubit]].append(angle * 0.5)
    return phases, tuple(wires)


def _along(walk: Walk, phases: Phases) -> list[Gate]:
    """The walk's CX gates, with each phase where its parity first appears."""
    wires, due = list(walk.start), dict(phases)

    def turns(wire: int) -> list[Gate]:
        return [Gate("rz", (wire,), angle) for angle in due.pop(wires[wire], ())]

    gates = [gate for wire in range(len(wires)) for gate in turns(wire)]
    for control, target in walk.moves:
        wires[target] ^= wires[control]
        gates += [Gate("cx", (control, target)), *turns(target)]
    assert not due
    return gates


def _placed(gates: Iterable[Gate], wire_of: Sequence[int]) -> list[Gate]:
    return [gate._replace(qubits=tuple(wire_of[q] for q in gate.qubits)) for gate in gates]


def _lone_qubits(width: int) -> Wires:
    return tuple(1 << qubit for qubit in range(width))


def _pair(qubits: Sequence[int]) -> tuple[int, int]:
    return min(qubits), max(qubits)
