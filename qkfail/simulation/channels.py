"""Noisy circuits on real vectors: states run forwards, and measurements run backwards.

A density matrix rho is stored as Tr(P rho) for each Pauli string P, with qubit 0 as the slowest
index. An "effect" is the operator whose expectation a measurement gives, stored as its Pauli
coefficients. That expectation is then a dot product, and a noisy gate is a real "transfer matrix".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import PTM

from qkfail.bits import parities
from qkfail.circuits import Template
from qkfail.circuits.expressions import Expressions
from qkfail.circuits.gates import listed_gates
from qkfail.simulation.arrays import Place

# A gate's name, qubits and angles; or some noise's qubits and matrix, its first qubit fastest.
Step = tuple[str, tuple[int, ...], list[Any]] | tuple[tuple[int, ...], np.ndarray]
_ROWS_AT_ONCE = 256
_IDENTITY = np.eye(4)


@dataclass
class _Block:
    """Consecutive steps on two qubits (or a lone one), the first of them the slower index.

    A step is a fixed matrix, or (position, angle column) for an RZ whose angle is a parameter.
    """

    qubits: tuple[int, ...]
    steps: list[np.ndarray | tuple[int, int]]

    def add(self, matrix: np.ndarray) -> None:
        if self.steps and isinstance(self.steps[-1], np.ndarray):
            self.steps[-1] = matrix @ self.steps[-1]
        else:
            self.steps.append(matrix)

    def matrices(self, angles: np.ndarray) -> np.ndarray:
        """The block's transfer matrix for each row of angles, or just one if all rows agree."""
        size = 4 ** len(self.qubits)
        product = np.eye(size)[None]
        for step in self.steps:
            if isinstance(step, np.ndarray):
                product = step @ product
                continue
            position, column = step
            angle = angles[:, column] if np.ptp(angles[:, column]) else angles[:1, column]
            turned = _rz(angle)[:, None] @ product.reshape(len(product), 4**position, 4, -1)
            product = turned.reshape(-1, size, size)
        return product


class Channel:
    """One compiled half of a fidelity circuit with its noise, fused into blocks on two qubits."""

    def __init__(self, half: Template, steps: Sequence[Step], place: Place) -> None:
        self.width, self._place = half.width, place
        parts, angles = [part for step in steps for part in _parts_of(step)], list[Any]()
        self._blocks = []
        for qubits, members in _fused([wires for wires, _ in parts], self.width):
            self._blocks.append(block := _Block(qubits, []))
            for wires, part in (parts[index] for index in members):
                if isinstance(part, np.ndarray):
                    block.add(_widened(part, wires, qubits))
                else:
                    block.steps.append((qubits.index(wires[0]), len(angles)))
                    angles.append(part)
        self._angles = Expressions(angles, half.parameters)

    @property
    def couplers(self) -> set[tuple[int, ...]]:
        return {block.qubits for block in self._blocks if len(block.qubits) == 2}

    def blocks(
        self, values: np.ndarray, backwards: bool = False
    ) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Each block's qubits, and its matrix for each row or for all. Effects run backwards."""
        angles = self._angles(values)
        for block in self._blocks[::-1] if backwards else self._blocks:
            matrices = block.matrices(angles)
            yield block.qubits, matrices.mT if backwards else matrices

    def states(self, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """The noisy state of each row, from its `start` or else from |0>: (rows, 4^width)."""
        if start is None:
            start = reduce(np.kron, [np.array([[1.0, 0, 0, 1]])] * self.width)
        return self._run(start[:, None], values, backwards=False)[:, 0]

    def effects(self, final: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Run the `final` effects backwards to the start of this half: (rows, effects, 4^width)."""
        return self._run(final, values, backwards=True)

    def _run(self, start: np.ndarray, values: np.ndarray, backwards: bool) -> np.ndarray:
        """`start` holds some vectors for each row, or once for all of them."""
        xp = self._place.xp
        vectors, start = xp.empty((len(values), *start.shape[1:])), xp.asarray(start)
        blocks = self._blocks[::-1] if backwards else self._blocks
        height = max(4 * self._place.tile_amplitudes[0] // start[0].size, 1)
        for offset in range(0, len(values), _ROWS_AT_ONCE):
            angles = self._angles(values[offset : offset + _ROWS_AT_ONCE])
            matrices = [xp.asarray(block.matrices(angles)) for block in blocks]
            part = vectors[offset : offset + _ROWS_AT_ONCE]
            for row in range(0, len(angles), height):
                rows = slice(row, row + height)
                tile = start if len(start) == 1 else start[offset:][: len(angles)][rows]
                axes = list(range(self.width))
                for block, matrix in zip(blocks, matrices, strict=True):
                    matrix = matrix if len(matrix) == 1 else matrix[rows]
                    tile, axes = _apply(
                        matrix.swapaxes(1, 2) if backwards else matrix, block.qubits, tile, axes
                    )
                part[rows] = _reordered(tile, axes, sorted(axes)).reshape(-1, *start.shape[1:])
        return vectors


def diagonal_effects(scores: np.ndarray) -> np.ndarray:
    """The effects that average scores over the measured bits, which are their last axis."""
    width = scores.shape[-1].bit_length() - 1
    effects = np.zeros((*scores.shape[:-1], 4**width))
    effects[..., _z_strings(width)] = parities(scores) / 2**width
    return effects


def bit_chances(states: np.ndarray, place: Place) -> np.ndarray:
    """The chance of each bit string in each state, with qubit q as bit q."""
    width = (states.shape[1].bit_length() - 1) // 2
    return parities(place.to_host(states[:, place.xp.asarray(_z_strings(width))])) / 2**width


def _z_strings(width: int) -> np.ndarray:
    """The place in a Pauli vector of the product of Z on each set of qubits."""
    qubits = np.arange(width)
    return (np.arange(2**width)[:, None] >> qubits & 1) @ (3 * 4 ** qubits[::-1])


def _parts_of(step: Step) -> Iterator[tuple[tuple[int, ...], Any]]:
    """A step as parts on some qubits, each a fixed matrix or else the expression in an RZ gate."""
    if len(step) == 2:
        yield step
        return
    name, wires, angles = step
    if name != "rz" and angles:
        for part, qubits, angle in listed_gates(_through_rz(name).assign_parameters(angles)):
            place = tuple(wires[qubit] for qubit in qubits)
            yield from _parts_of((part, place, [] if angle is None else [angle]))
    elif not angles:
        yield wires, _fixed(name)
    elif getattr(angles[0], "parameters", None):
        yield wires, angles[0]
    else:
        yield wires, _rz(np.array([float(angles[0])]))[0]


@cache
def _through_rz(name: str) -> QuantumCircuit:
    gate = get_standard_gate_name_mapping()[name]
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate.base_class(*ParameterVector("_angle", len(gate.params))), circuit.qubits)
    return transpile(circuit, basis_gates=["rz", "sx", "cx"], optimization_level=0)


def _fused(
    places: Sequence[tuple[int, ...]], width: int
) -> list[tuple[tuple[int, ...], list[int]]]:
    """Group gates, by their index, into blocks that can run one after another."""
    blocks: list[tuple[tuple[int, ...], list[int]]] = []
    latest: dict[int, int] = {}  # each qubit's last block
    waiting: dict[int, list[int]] = {qubit: [] for qubit in range(width)}  # for a first block
    for index, qubits in enumerate(places):
        if len(qubits) == 1 and qubits[0] not in latest:
            waiting[qubits[0]].append(index)
            continue
        owners = {latest.get(qubit) for qubit in qubits}
        if len(owners) > 1 or None in owners:
            blocks.append((qubits, [i for qubit in qubits for i in waiting.pop(qubit, [])]))
            latest |= dict.fromkeys(qubits, len(blocks) - 1)
        blocks[latest[qubits[0]]][1].append(index)
    return blocks + [((qubit,), indices) for qubit, indices in waiting.items()]


def _apply(
    matrix: np.ndarray, qubits: tuple[int, ...], tile: np.ndarray, axes: list[int]
) -> tuple[np.ndarray, list[int]]:
    """Move `qubits` to the front, which keeps memory contiguous, and multiply by `matrix`.

    `axes` is the tile's order of qubits. The new order is returned with the new tile.
    """
    wanted = [*qubits, *(qubit for qubit in axes if qubit not in qubits)]
    front = _reordered(tile, axes, wanted).reshape(*tile.shape[:2], matrix.shape[-1], -1)
    return matrix[:, None] @ front, wanted


def _reordered(tile: np.ndarray, axes: list[int], wanted: list[int]) -> np.ndarray:
    by_qubit = tile.reshape(*tile.shape[:2], *[4] * len(axes))
    return by_qubit.transpose(0, 1, *(2 + axes.index(qubit) for qubit in wanted))


def _widened(matrix: np.ndarray, qubits: tuple[int, ...], block: tuple[int, ...]) -> np.ndarray:
    """Rewrite a gate's matrix, whose first qubit is the fastest index, for its block's qubits."""
    if len(qubits) == 1:
        if len(block) == 1:
            return matrix
        slow, fast = (matrix, _IDENTITY) if qubits[0] == block[0] else (_IDENTITY, matrix)
        return (slow[:, None, :, None] * fast[:, None]).reshape(16, 16)  # quicker than np.kron
    if qubits == block:
        return matrix.reshape(4, 4, 4, 4).transpose(1, 0, 3, 2).reshape(16, 16)
    return matrix


def _rz(angles: np.ndarray) -> np.ndarray:
    matrices = _IDENTITY[None].repeat(len(angles), axis=0)
    matrices[:, 1, 1] = matrices[:, 2, 2] = np.cos(angles)
    matrices[:, 2, 1] = np.sin(angles)
    matrices[:, 1, 2] = -matrices[:, 2, 1]
    return matrices


@cache
def _fixed(name: str) -> np.ndarray:
    return PTM(get_standard_gate_name_mapping()[name]).data.real
