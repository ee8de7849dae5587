"""Compile a template into layers of Hadamards, with phases and permutations between them.

RX and RY are written as RZ between fixed gates, so every angle ends up in a diagonal matrix. The
dense steps are then the same for all points, and every derivative is a sum over basis states.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce

import numpy as np

from qkfail.circuits import Template
from qkfail.circuits.gates import Gate
from qkfail.simulation.arrays import Place
from qkfail.simulation.steps import (
    Angles,
    Hadamards,
    Permutation,
    PhaseFactor,
    Phases,
    Step,
    angles_of,
    moved,
)

_NARROW = 6  # up to this width, a diagonal is computed whole and not from smaller factors
# Up to a phase, a diagonal gate is exp(i * angle * sum of terms). Each term is a coefficient times
# a product of Z operators, and is listed by the positions of their qubits within the gate.
_Z_TERMS: dict[str, dict[tuple[int, ...], float]] = {
    "rz": {(0,): -0.5},
    "p": {(0,): -0.5},
    "rzz": {(0, 1): -0.5},
    "crz": {(1,): -0.25, (0, 1): 0.25},
    "cz": {(0,): -0.25, (1,): -0.25, (0, 1): 0.25},
    "cp": {(0,): -0.25, (1,): -0.25, (0, 1): 0.25},
}
# The terms of many gates: coefficients by (bit mask of the Z qubits, the angle's row in `Angles`).
Terms = dict[tuple[int, int], float]
_WIDEST_AS_ONE = 5  # up to this width, a layer of Hadamards is one matrix
_HADAMARD = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


@lru_cache(maxsize=64)
def compile_template(template: Template, place: Place) -> tuple[Step, ...]:
    steps: list[Step] = []
    width = template.width
    layers = in_layers(_elementary(template.gates), width, lambda gate: int(gate.name != "h"))
    for level, layer in enumerate(layers):
        if level % 2:
            steps += (as_step(p, width) for p in diagonal_terms(layer, angles_of(template), width))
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


def as_step(part: Terms | Permutation, width: int) -> Phases | Permutation:
    return part if isinstance(part, Permutation) else _phases(part, width)


def diagonal_terms(gates: list[Gate], angles: Angles, width: int) -> Iterator[Terms | Permutation]:
    """A layer of diagonal gates, X, CX and SWAP, as permutations and terms of one or two qubits.

    The diagonal gates are moved to the front, so that CX RZ CX needs no permutation at all.
    """
    # After X, CX and SWAP, each qubit holds the XOR of some input bits, listed as a bit mask.
    # The extra bit number `width` is a constant 1, so that X is an XOR too.
    untouched = [1 << qubit for qubit in range(width)]
    parities = untouched.copy()
    terms: Terms = defaultdict(float)

    def flush() -> Iterator[Terms | Permutation]:
        if terms:
            yield dict(terms)
        if parities != untouched:
            yield _permutation(parities, width)
        terms.clear()
        parities[:] = untouched

    def parity(qubits: Iterable[int]) -> tuple[int, int]:
        return divmod(reduce(int.__xor__, (parities[qubit] for qubit in qubits)), 1 << width)

    for gate in gates:
        first, last = gate.qubits[0], gate.qubits[-1]
        if gate.name == "x":
            parities[first] ^= 1 << width
        elif gate.name == "cx":
            parities[last] ^= parities[first]
        elif gate.name == "swap":
            parities[first], parities[last] = parities[last], parities[first]
        else:
            row, scale = angles.of(gate)
            for positions, coefficient in _Z_TERMS[gate.name].items():
                qubits = [gate.qubits[position] for position in positions]
                if parity(qubits)[1].bit_count() > 2:  # it would need a table as large as the state
                    yield from flush()
                flipped, mask = parity(qubits)
                terms[mask, row] += (-1) ** flipped * scale * coefficient
    yield from flush()


def _permutation(parities: list[int], width: int) -> Permutation:
    inputs = np.arange(2**width, 2 ** (width + 1))
    outputs = np.zeros_like(inputs)
    for qubit, mask in enumerate(parities):
        outputs |= (np.bitwise_count(inputs & mask) & 1).astype(int) << qubit
    return Permutation(np.argsort(outputs))


def _phases(terms: Terms, width: int) -> Phases:
    factors = []
    remaining = dict(terms)
    for subset in _subsets({mask for mask, _ in terms}, width):
        inside = {key: remaining.pop(key) for key in list(remaining) if key[0] & ~subset == 0}
        if inside:
            factors.append(_factor(inside, width))
    return Phases(tuple(factors))


def _subsets(masks: set[int], width: int) -> list[int]:
    """Sets of qubits, as bit masks, such that each of `masks` lies within one of them.

    They are the two halves if that is enough. Otherwise each leaves out a third of the qubits,
    which is enough because no mask has more than two.
    """
    everything = 2**width - 1
    if width <= _NARROW:
        return [everything]
    low = 2 ** (width // 2) - 1
    if all(mask & low in (0, mask) for mask in masks):
        return [low, everything ^ low]
    thirds = np.array_split(2 ** np.arange(width), 3)
    return [everything ^ int(third.sum()) for third in thirds]


def _factor(terms: Terms, width: int) -> PhaseFactor:
    support = reduce(int.__or__, (mask for mask, _ in terms))
    basis = np.zeros(1, dtype=int)
    for qubit in range(width):
        if support >> qubit & 1:
            basis = np.concatenate([basis, basis | 1 << qubit])
    rows = sorted({row for _, row in terms})
    table = np.zeros((len(basis), len(rows)))
    for (mask, row), coefficient in terms.items():
        table[:, rows.index(row)] += coefficient * (1.0 - 2 * (np.bitwise_count(basis & mask) & 1))
    shape = tuple(1 + (support >> qubit & 1) for qubit in reversed(range(width)))
    return PhaseFactor(table, np.array(rows), np.array(rows), shape)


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
