"""How a circuit lies along a chain or a ring of qubits, and how large its bonds are.

A two-qubit gate acts on one qubit according to the value of the other. That value is a "bit",
which the bonds between the two must carry. A qubit keeps its bit until a gate turns it away from Z,
so all the gates that read it meanwhile share one. A bond is 2 to the number of its bits.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import depth_first_order, reverse_cuthill_mckee

from qkfail.circuits import Template
from qkfail.circuits.gates import COMMUTES_WITH, Gate
from qkfail.limits import MAX_BOND

LANES = 16  # the states that one sweep takes side by side
WARM_UP = 24  # qubits, after which a ring has usually forgotten its start
LARGEST_TRACED = 16  # bond; the trace of a larger ring would take seconds for each pair
_MOST_COUPLERS = 12  # for each qubit; no order of the qubits gives more of them a small bond


class Action(NamedTuple):
    """What a gate does to one qubit. Without a gate, it copies the qubit's value to the bit."""

    gate: Gate | None
    bit: int | None = None  # the value of the gate's other qubit
    is_first: bool = False  # whether this qubit is the first of a two-qubit gate


@dataclass(frozen=True, eq=False)
class Layout:
    """Each site is a qubit. Cut j lies before site j, and a chain has no bits in cut 0."""

    actions: list[list[Action]]  # for each site, in the circuit's order
    cuts: list[list[int]]  # the bits across each
    site_of: list[int]  # each qubit at the end of the circuit, after any swaps

    @cached_property
    def bits(self) -> int:
        """In the largest bond."""
        return max(map(len, self.cuts))

    @cached_property
    def bonds(self) -> np.ndarray:
        """The bond before each site, and the one after the last."""
        return np.array([2 ** len(cut) for cut in [*self.cuts, self.cuts[0]]])

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each site's tensor starts among a point's numbers, and where the last one ends."""
        return np.cumsum([0, *2 * self.bonds[:-1] * self.bonds[1:]])

    @cached_property
    def work(self) -> float:
        """The complex multiplications of one overlap."""
        bonds = [2.0 ** min(len(cut), 100) for cut in [*self.cuts, self.cuts[0]]]
        once = sum(2 * a * b * (a + b) + 64 for a, b in pairwise(bonds))
        if bonds[0] == 1:
            return once
        if len(self.cuts) >= WARM_UP:
            return once * (1 + 2 * WARM_UP / len(self.cuts))
        return once * max(bonds[0] ** 3 / 12, 1)  # as measured, for traces of bonds up to 8


@lru_cache(maxsize=64)
def layout_of(template: Template) -> Layout:
    """The layout with the least work, among a few orders of the qubits."""
    gates, wire_of = _without_swaps(template)
    couplers = {tuple(sorted(gate.qubits)) for gate in gates if len(gate.qubits) == 2}
    layouts = (
        _laid_out(gates, wire_of, order, is_ring)
        for order in _orders(template.width, couplers)
        for is_ring in (False, True)
    )
    return min(layouts, key=lambda layout: (layout.bits > np.log2(MAX_BOND), layout.work))


def _without_swaps(template: Template) -> tuple[list[Gate], list[int]]:
    """A swap only renames two wires. Returns the other gates, and each qubit's last wire."""
    gates, wire_of = [], list(range(template.width))
    for gate in template.gates:
        if gate.name == "swap":
            first, second = gate.qubits
            wire_of[first], wire_of[second] = wire_of[second], wire_of[first]
        else:
            gates.append(gate._replace(qubits=tuple(wire_of[qubit] for qubit in gate.qubits)))
    return gates, wire_of


def _orders(width: int, couplers: set[tuple[int, ...]]) -> Iterator[list[int]]:
    """The qubits' own order, one that follows the couplers, and one that keeps them short."""
    yield list(range(width))
    are_neighbours = all(second - first in (1, width - 1) for first, second in couplers)
    if are_neighbours or len(couplers) > _MOST_COUPLERS * width:
        return
    first, second = np.array(sorted(couplers), dtype=np.int32).T
    graph = coo_array((np.ones(len(first)), (first, second)), (width, width)).tocsr()
    graph += graph.T
    along: dict[int, None] = {}
    for start in np.argsort(np.diff(graph.indptr), kind="stable").tolist():  # ends come first
        if start not in along:
            along |= dict.fromkeys(depth_first_order(graph, start, return_predecessors=False))
    yield list(range(width))[::-1]
    for order in [*along], reverse_cuthill_mckee(graph, symmetric_mode=True):
        yield from ([int(wire) for wire in each] for each in (order, order[::-1]))


def _laid_out(gates: Sequence[Gate], wire_of: list[int], order: list[int], is_ring: bool) -> Layout:
    width, site = len(order), np.argsort(order).tolist()
    actions: list[list[Action]] = [[] for _ in order]
    current: dict[int, int] = {}  # each site's bit, while it lasts
    sites_of: dict[int, set[int]] = defaultdict(set)
    for gate in gates:
        sites = [site[wire] for wire in gate.qubits]
        target, bit = sites[-1], None
        if len(sites) == 2:
            # Either qubit of a diagonal gate can give the bit. The one on the left does.
            is_backwards = sites[0] > sites[1]
            if is_ring:
                is_backwards = (sites[1] - sites[0]) % width > width / 2
            source, target = sites[::-1] if is_backwards and gate.name != "cx" else sites
            if source not in current:
                current[source] = len(sites_of)
                actions[source].append(Action(None, current[source]))
            sites_of[bit := current[source]] |= {source, target}
        actions[target].append(Action(gate, bit, len(sites) == 2 and target == sites[0]))
        if COMMUTES_WITH[gate.name][-1] != "Z":
            current.pop(target, None)

    cuts: list[list[int]] = [[] for _ in order]
    for bit, reached in sites_of.items():
        for cut in _cuts_between(sorted(reached), width, is_ring):
            cuts[cut].append(bit)
    start = min(range(width), key=lambda cut: len(cuts[cut]))
    site_of = [(site[wire] - start) % width for wire in wire_of]
    return Layout(actions[start:] + actions[:start], cuts[start:] + cuts[:start], site_of)


def _cuts_between(sites: list[int], width: int, is_ring: bool) -> list[int]:
    """The cuts that join sorted sites. A ring leaves out the longest gap between two of them."""
    end, start = sites[-1], sites[0] + width
    if is_ring:
        end, start = max([(end, start), *pairwise(sites)], key=lambda gap: gap[1] - gap[0])
    return [cut % width for cut in range(start + 1, end + width + 1)]
