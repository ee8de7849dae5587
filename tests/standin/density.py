"""Outcome probabilities under local noise, from one density matrix for each row.

A state is held as the expectations of its Pauli strings: an axis of I, X, Y, Z for each qubit,
then one for the rows. Every gate and channel is then a real matrix, and Pauli noise a diagonal one.
"""

import numpy as np

from .circuits import Rejected, evaluate

WIDEST = 10
NUMBERS_AT_ONCE = 2**17
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
PAIRS = np.array([np.kron(first, second) for first in PAULIS for second in PAULIS])
Z_ERRORS = [3, 12, 15]  # IZ, ZI and ZZ, in PAIRS
# +1 where two of PAIRS commute and -1 where they do not.
SIGNS = np.einsum("aij,bjk,akl,bli->ab", PAIRS, PAIRS, PAIRS, PAIRS).real / 4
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
    diagonal = (slice(None, None, 3),) * width  # the strings of I and Z
    stride = max(NUMBERS_AT_ONCE // 4**width, 16)
    result = np.empty((rows, 2**width))
    for start in range(0, rows, stride):
        block = slice(start, min(start + stride, rows))
        state = np.zeros((4,) * width + (block.stop - start,), np.float32)
        state[diagonal] = 1
        for axes, matrix in steps:
            state = _apply(state, axes, matrix if matrix.ndim == 2 else matrix[..., block])
        chances = state[diagonal].astype(float)
        for axis in range(width):
            chances = _apply(chances, [axis], np.array([[0.5, 0.5], [0.5, -0.5]]))
        result[block] = chances.T.reshape(-1, 2**width)
    return result.clip(min=0)


def _apply(state, axes, matrix):
    """Apply one matrix to every row, or a matrix of shape (4, 4, rows) row by row."""
    if matrix.ndim == 3:
        names = list(range(state.ndim))
        new = [state.ndim if name == axes[0] else name for name in names]
        return np.einsum(matrix, [state.ndim, axes[0], names[-1]], state, names, new)
    front = range(len(axes))
    flat = np.moveaxis(state, axes, front).reshape(len(matrix), -1)
    return np.moveaxis((matrix @ flat).reshape(state.shape), front, axes)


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
    """Noisy CZ gates, and between them each qubit's noisy gates as one matrix for each row."""
    pending = {}

    def flush(qubits):
        for qubit in qubits:
            if qubit in pending:
                matrix = np.zeros((4, 4, rows), np.float32)
                matrix[0, 0], matrix[1:, 1:] = 1, pending.pop(qubit)
                yield [cluster.index(qubit)], matrix

    for gate in gates:
        if gate.name == "cz":
            yield from flush(gate.qubits)
            yield [cluster.index(qubit) for qubit in gate.qubits], noisy_cz[gate.qubits]
            continue
        if (qubit := gate.qubits[0]) not in pending:
            pending[qubit] = np.eye(3, dtype=np.float32)[..., None].repeat(rows, axis=2)
        bloch = pending[qubit]
        if gate.name == "rz":
            angle = evaluate(gate.angle, columns).astype(np.float32)
            cos, sin, (x, y, _) = np.cos(angle), np.sin(angle), bloch
            bloch[0], bloch[1] = cos * x - sin * y, sin * x + cos * y
        else:
            kept = max(1 - 2 * gate_errors.get((gate.name, gate.qubits), 0), 0)
            pulse = (kept * PULSES[gate.name]).astype(np.float32)
            pending[qubit] = (pulse @ bloch.reshape(3, -1)).reshape(bloch.shape)
    yield from flush(cluster)
