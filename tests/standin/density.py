"""Outcome probabilities under local noise, from one density matrix for each row.

A state is held as the expectations of its Pauli strings: an axis for the rows, then one of
I, X, Y, Z for each qubit. Every gate and channel is a real matrix, and Pauli noise a diagonal one.
"""

from functools import reduce

import numpy as np

from .circuits import Rejected, evaluate

WIDEST = 10
NUMBERS_AT_ONCE = 2**16
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
PAIRS = np.array([np.kron(first, second) for first in PAULIS for second in PAULIS])
Z_ERRORS = [3, 12, 15]  # IZ, ZI and ZZ, in PAIRS
# +1 where two of PAIRS commute and -1 where they do not.
SIGNS = np.einsum("aij,bjk,akl,bli->ab", PAIRS, PAIRS, PAIRS, PAIRS).real / 4
MEASUREMENT = np.array([[1, 0, 0, 1], [1, 0, 0, -1]], np.float32) / 2  # to P(0) and P(1)
PULSES = {  # on X, Y and Z
    "id": np.eye(3),
    "x": np.diag([1, -1, -1]),
    "sx": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
}


def probabilities(cluster, gates, columns, rows, gate_errors, hidden):
    """Shape (rows, 2**qubits), with the cluster's first qubit as the lowest bit."""
    width = len(cluster)
    if width > WIDEST:
        raise Rejected(f"The stand-in hides errors on at most {WIDEST} joined qubits.")
    couplers = {gate.qubits for gate in gates if gate.name == "cz"}
    noisy_cz = {
        pair: _noisy_cz(pair, gate_errors.get(("cz", pair), 0), hidden.on(*pair))
        for pair in couplers
    }
    steps = list(_fuse(cluster, gates, columns, rows, gate_errors, noisy_cz))
    stride = max(NUMBERS_AT_ONCE // 4**width, 1)
    result = np.empty((rows, 2**width))
    for start in range(0, rows, stride):
        block = slice(start, min(start + stride, rows))
        state = np.zeros((block.stop - start,) + (4,) * width, np.float32)
        state[:, *[slice(None, None, 3)] * width] = 1  # the strings of I and Z
        for places, last, before in steps:
            state = _apply(state, places, last @ reduce(_kron, (m[block] for m in before)))
        result[block] = state.transpose(0, *range(width, 0, -1)).reshape(len(state), -1)
    return result.clip(min=0)


def _kron(first, second):
    return (first[:, :, None, :, None] * second[:, None, :, None]).reshape(-1, 16, 16)


def _apply(state, places, matrices):
    """Apply each row's matrix to these qubits."""
    axes, front = [place + 1 for place in places], range(1, len(places) + 1)
    state = np.moveaxis(state, axes, front)
    new = matrices @ state.reshape(len(state), matrices.shape[-1], -1)
    return np.moveaxis(new.reshape(len(state), -1, *state.shape[2:]), front, axes)


def _noisy_cz(pair, calibrated, extra):
    """CZ, its coherent errors and then its Pauli noise, on the 16 Paulis of `pair`."""
    first, second = np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
    angles = extra.phases[pair[0]] * first + extra.phases[pair[1]] * second
    gate = np.diag([1, 1, 1, -1] * np.exp(-0.5j * (angles + extra.zz * first * second)))
    coherent = np.einsum("aij,bji->ab", PAIRS, gate @ PAIRS @ gate.conj().T).real / 4
    damping = _damping(calibrated, 0) * _damping(extra.error, extra.z_share)
    return (damping[:, None] * coherent).astype(np.float32)


def _damping(error, z_share):
    """What Pauli noise of this average infidelity leaves of each two-qubit Pauli."""
    total = min(error * 5 / 4, 15 / 16)
    chances = np.full(16, total * (1 - z_share) / 15)
    chances[Z_ERRORS] += total * z_share / 3
    chances[0] = 1 - total
    return SIGNS @ chances


def _fuse(cluster, gates, columns, rows, gate_errors, noisy_cz):
    """Steps of (places, a CZ or a measurement, each qubit's gates before it, row by row)."""
    fresh = np.eye(3, dtype=np.float32)[..., None].repeat(rows, axis=2)
    pending = {qubit: fresh.copy() for qubit in cluster}

    def step(qubits, last):
        before = np.zeros((len(qubits), rows, 4, 4), np.float32)
        for matrix, qubit in zip(before, qubits, strict=True):
            matrix[:, 0, 0], matrix[:, 1:, 1:] = 1, pending[qubit].transpose(2, 0, 1)
            pending[qubit] = fresh.copy()
        return [cluster.index(qubit) for qubit in qubits], last, before

    for gate in gates:
        if gate.name == "cz":
            yield step(gate.qubits, noisy_cz[gate.qubits])
            continue
        bloch = pending[qubit := gate.qubits[0]]
        if gate.name == "rz":
            angle = evaluate(gate.angle, columns).astype(np.float32)
            cos, sin, (x, y, _) = np.cos(angle), np.sin(angle), bloch
            bloch[0], bloch[1] = cos * x - sin * y, sin * x + cos * y
        else:
            kept = max(1 - 2 * gate_errors.get((gate.name, gate.qubits), 0), 0)
            pulse = (kept * PULSES[gate.name]).astype(np.float32)
            pending[qubit] = (pulse @ bloch.reshape(3, -1)).reshape(bloch.shape)
    for qubit in cluster:
        yield step([qubit], MEASUREMENT)
