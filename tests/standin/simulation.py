"""Shots from one patch: a batched statevector, global depolarising noise, then readout errors.

On a chip with hidden errors, a density matrix with local noise replaces the first two.
"""

from dataclasses import dataclass

import numpy as np

from . import density
from .circuits import evaluate
from .hidden import HiddenErrors

WIDEST = 16
AMPLITUDES_AT_ONCE = 2**16
FIXED = {
    "id": np.eye(2),
    "x": np.array([[0, 1], [1, 0]]),
    "sx": np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2,
}


@dataclass
class Chip:
    """A device as one job finds it."""

    readout: list
    gate_errors: dict
    dead_qubits: set
    gate_noise: bool
    simulate: bool
    hidden: HiddenErrors | None = None

    def simulates(self, cluster):
        # Lone qubits are cheap, and calibration rows depend on them.
        return len(cluster) <= (WIDEST if self.simulate else 1)

    def misreads(self, qubit):
        """P(read 1 | 0) and P(read 0 | 1), as they truly are."""
        published = self.readout[qubit]
        return map(self.hidden.misread, published) if self.hidden else published

    def probabilities(self, cluster, gates, columns, rows):
        if not self.hidden:
            return _probabilities(cluster, gates, columns, rows)
        errors = self.gate_errors if self.gate_noise else {}
        return density.probabilities(cluster, gates, columns, rows, errors, self.hidden)

    def survival(self, patch):
        """The chance that a shot escapes the patch's global depolarising noise."""
        errors = np.array([self.gate_errors.get((g.name, g.qubits), 0) for g in patch.gates])
        if (errors >= 1).any() or not self.dead_qubits.isdisjoint(patch.qubits):
            return 0.0
        if self.hidden or not (self.gate_noise and all(map(self.simulates, patch.clusters))):
            return 1.0
        levels = np.array([2 ** len(gate.qubits) for gate in patch.gates])
        return np.prod((1 - errors * levels / (levels - 1)).clip(min=0))


def sample(patch, columns, rows, shots, chip, rng, flips):
    """Bits of shape (rows, shots) for each measured qubit.

    A cluster that is not simulated ends in the state `flips`, which the client reads as zeros.
    """
    bits = {}
    for cluster in patch.clusters:
        if chip.simulates(cluster):
            gates = [gate for gate in patch.gates if gate.qubits[0] in cluster]
            outcomes = _draw(chip.probabilities(cluster, gates, columns, rows), shots, rng)
            for place, qubit in enumerate(cluster):
                bits[qubit] = (outcomes >> place & 1).astype(bool)
        else:
            for qubit in cluster:
                bits[qubit] = np.zeros((rows, shots), bool) | flips.get(qubit, False)
    survival = chip.survival(patch)
    lost = rng.random((rows, shots), np.float32) >= survival if survival < 1 else None
    for qubit in patch.measured:
        state = bits[qubit]
        if lost is not None:
            state ^= lost & rng.integers(2, size=state.shape, dtype=bool)
        e0, e1 = chip.misreads(qubit)
        chance = rng.random(state.shape, np.float32)
        yield qubit, (state & (chance >= e1)) | (~state & (chance < e0))


def _draw(probabilities, shots, rng):
    edges = probabilities.cumsum(axis=1)
    edges = edges[:, :-1] / edges[:, -1:]
    if edges.shape[1] == 1:
        return (rng.random((len(edges), shots), np.float32) >= edges).astype(np.uint8)
    outcomes = np.empty((len(edges), shots), np.uint16)
    for row, edge in zip(outcomes, edges, strict=True):
        row[:] = edge.searchsorted(rng.random(shots), side="right")
    return outcomes


def _probabilities(cluster, gates, columns, rows):
    """Shape (rows, 2**qubits), with the cluster's first qubit as the lowest bit."""
    size = 2 ** len(cluster)
    steps = list(_fuse(cluster, gates, columns, rows))
    probabilities = np.empty((rows, size))
    stride = max(AMPLITUDES_AT_ONCE // size, 1)
    for start in range(0, rows, stride):
        block = slice(start, min(start + stride, rows))
        count = block.stop - start
        state = np.zeros((size, count), np.complex64)
        state[0] = 1
        for places, matrix in steps:
            if matrix is None:
                low, high = sorted(places)
                state.reshape(-1, 2, 2 ** (high - low - 1), 2, 2**low, count)[:, 1, :, 1] *= -1
                continue
            (a, b), (c, d) = matrix[..., block]
            view = state.reshape(-1, 2, 2 ** places[0], count)
            zero, one = view[:, 0], view[:, 1]
            view[:, 0], view[:, 1] = a * zero + b * one, c * zero + d * one
        probabilities[block] = np.abs(state.T) ** 2
    return probabilities


def _fuse(cluster, gates, columns, rows):
    """CZ gates, and between them each qubit's gates as one matrix of shape (2, 2, rows)."""
    pending = {}

    def flush(qubits):
        for qubit in qubits:
            if qubit in pending:
                matrix = pending.pop(qubit).astype(np.complex64)
                yield [cluster.index(qubit)], np.broadcast_to(matrix, (2, 2, rows))

    for gate in gates:
        if gate.name == "cz":
            yield from flush(gate.qubits)
            yield [cluster.index(qubit) for qubit in gate.qubits], None
            continue
        matrix = pending.get(gate.qubits[0], np.eye(2)[..., None])
        if gate.name == "rz":
            angle = evaluate(gate.angle, columns)
            matrix = matrix * np.exp(0.5j * np.array([-angle, angle]))[:, None]
        else:
            matrix = np.tensordot(FIXED[gate.name], matrix, axes=1)
        pending[gate.qubits[0]] = matrix
    yield from flush(cluster)
