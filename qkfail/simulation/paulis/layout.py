"""The shape of a network: lines, trees and rings, in which each qubit hangs from one other."""

from collections.abc import Iterable

from qkfail.errors import TooLargeError


class Layout:
    """Each qubit's `children`. A ring hangs from itself, and a tree from its root.

    `inward` lists the qubits off the rings, children first. In a ring, each is the next one's
    first child.
    """

    def __init__(self, width: int, couplers: Iterable[tuple[int, ...]]) -> None:
        near: dict[int, set[int]] = {qubit: set() for qubit in range(width)}
        for a, b in couplers:
            near[a].add(b)
            near[b].add(a)
        self.children: list[list[int]] = [[] for _ in range(width)]
        self.inward, self.roots, self.rings = list[int](), list[int](), list[list[int]]()
        leaves = [qubit for qubit in near if len(near[qubit]) <= 1]
        while leaves:
            self.inward.append(leaf := leaves.pop())
            if not near[leaf]:
                self.roots.append(leaf)
            for parent in near.pop(leaf):
                self.children[parent].append(leaf)
                near[parent].remove(leaf)
                leaves += [parent] * (len(near[parent]) == 1)
        if loops := sum(len(others) - 2 for others in near.values()) // 2:
            raise TooLargeError(
                f"the circuit is too entangled to emulate on {width} qubits, since its couplers "
                f"on the device form {loops + 1} joined loops",
                "use fewer qubits, or gates between neighbours on a line or a ring",
            )
        while near:
            self.rings.append(ring := [min(near)])
            while ahead := near.pop(ring[-1]) & near.keys():
                ring.append(min(ahead))
            for child, parent in zip(ring, [*ring[1:], ring[0]], strict=True):
                self.children[parent].insert(0, child)
