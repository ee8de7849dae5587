"""Compile a template into layers of turns, with phases and permutations between them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qkfail.circuits import Template
from qkfail.circuits.gates import Gate
from qkfail.simulation.arrays import Place
from qkfail.simulation.compiler import Terms, diagonal_terms, in_layers
from qkfail.simulation.steps import Angles, Permutation, angles_of, unit_phasors

# Up to a phase, each one-qubit gate is a rotation about one of these axes.
_AXES = {
    "h": (0.5**0.5, 0, 0.5**0.5),
    "x": (1, 0, 0),
    "rx": (1, 0, 0),
    "ry": (0, 1, 0),
    "rz": (0, 0, 1),
    "p": (0, 0, 1),
}


@dataclass(frozen=True)
class Turns:
    """A layer of one-qubit gates. The arrays are (gates on the busiest qubit, qubits, ...)."""

    rows: np.ndarray  # each gate's angle, as a row of `Angles`
    half_scales: np.ndarray  # half the factor on that row
    columns: np.ndarray  # the first column of -i (x X + y Y + z Z), for the gate's axis (x, y, z)
    busy: frozenset[int]  # the qubits that have a gate

    def entries(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """a and b, each (qubits, points), of the turns [[a, -conj(b)], [b, conj(a)]]."""
        phasors = unit_phasors(angles[self.rows] * self.half_scales)
        tops = phasors.real + phasors.imag * self.columns[..., :1]
        bottoms = phasors.imag * self.columns[..., 1:]
        a, b = tops[0], bottoms[0]
        for c, d in zip(tops[1:], bottoms[1:], strict=True):
            a, b = c * a - d.conj() * b, d * a + c.conj() * b
        return a, b


def layers_of(template: Template, place: Place) -> Iterator[Turns | Terms | Permutation]:
    """The circuit in order. It opens with turns, which are on `place` while the rest is not."""
    width, angles = template.width, angles_of(template)
    for level, layer in enumerate(in_layers(template.gates, width, _parity)):
        if level % 2:
            yield from diagonal_terms(layer, angles, width)
        else:
            yield _turns(layer, angles, width, place)


def _parity(gate: Gate) -> int | None:
    """Entangling gates go in odd layers, H, RX and RY in even ones, and the others in either."""
    return 1 if len(gate.qubits) > 1 else 0 if gate.name in ("h", "rx", "ry") else None


def _turns(gates: list[Gate], angles: Angles, width: int, place: Place) -> Turns:
    by_qubit = [[gate for gate in gates if gate.qubits == (qubit,)] for qubit in range(width)]
    shape = max(1, *map(len, by_qubit)), width
    rows, half_scales = np.zeros(shape, int), np.zeros((*shape, 1))
    columns = np.zeros((*shape, 2), complex)
    for qubit, own in enumerate(by_qubit):
        for slot, gate in enumerate(own):
            (row, scale), (x, y, z) = angles.of(gate), _AXES[gate.name]
            rows[slot, qubit], half_scales[slot, qubit] = row, scale / 2
            columns[slot, qubit] = -1j * z, y - 1j * x
    put, busy = place.xp.asarray, frozenset(gate.qubits[0] for gate in gates)
    return Turns(put(rows), put(half_scales), put(columns), busy)
