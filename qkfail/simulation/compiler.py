"""Compile a template into layers of Hadamards and runs of diagonal gates.

RX and RY are RZ between fixed basis changes, so every angle ends up in a diagonal. The dense
steps are then the same for all points, and every derivative is a sum over basis states.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce

import numpy as np

from qkfail.circuits import Template
from qkfail.circuits.gates import Gate
from qkfail.simulation.angles import angles_of
from qkfail.simulation.arrays import Place
from qkfail.simulation.diagonals import diagonal_steps
from qkfail.simulation.steps import Hadamards, Step, moved

_WIDEST_AS_ONE = 5  # block of Hadamards
_HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


@lru_cache(maxsize=64)
def compile_template(template: Template, place: Place) -> tuple[Step, ...]:
    steps: list[Step] = []
    width = template.width
    for level, layer in enumerate(in_layers(_elementary(template.gates), width, _parity)):
        if level % 2:
            steps += diagonal_steps(layer, angles_of(template), width)
        else:
            steps += _hadamard_steps(layer, width, place.block_qubits)
    return tuple(moved(step, place.xp.asarray) for step in steps)


def in_layers(
    gates: Iterable[Gate], width: int, parity: Callable[[Gate], int | None]
) -> list[list[Gate]]:
    """Put each gate in the earliest layer of its `parity`: 0 for even, 1 for odd, None for any."""
    layers: list[list[Gate]] = [[]]
    reached = [0] * width
    for gate in gates:
        level = max(reached[qubit] for qubit in gate.qubits)
        level += parity(gate) not in (None, level % 2)
        layers += [[] for _ in range(level + 1 - len(layers))]
        layers[level].append(gate)
        for qubit in gate.qubits:
            reached[qubit] = level
    return layers


def _parity(gate: Gate) -> int:
    return int(gate.name != "h")


def _elementary(gates: Iterable[Gate]) -> Iterator[Gate]:
    for gate in gates:
        h, rz = Gate("h", gate.qubits), gate._replace(name="rz")
        if gate.name == "rx":
            yield from (h, rz, h)
        elif gate.name == "ry":
            yield from (rz._replace(angle=-np.pi / 2), h, rz, h, rz._replace(angle=np.pi / 2))
        else:
            yield gate


def _hadamard_steps(gates: list[Gate], width: int, size: int) -> Iterator[Hadamards]:
    turned = {q for q, count in Counter(gate.qubits[0] for gate in gates).items() if count % 2}
    for block in np.array_split(range(width), 1 if width <= _WIDEST_AS_ONE else -(-width // size)):
        if inside := turned.intersection(block.tolist()):
            span = range(max(inside), min(inside) - 1, -1)
            matrix = reduce(np.kron, [_HADAMARD if q in inside else np.eye(2) for q in span])
            yield Hadamards(matrix, above=2 ** (width - 1 - max(inside)))
