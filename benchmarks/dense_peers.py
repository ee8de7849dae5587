"""The fastest ways known to whole states through qsim and TensorCircuit-NG."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import qsimcirq
import tensorcircuit as tc
from layered import layers_of

tc.set_backend("jax")
tc.set_dtype("complex128")
_AMPLITUDES_AT_ONCE = 2**16  # JAX is fastest with a batch that stays in the cache


def qsim_states(X, embedding, fused):
    """Single precision, through qsim's own binding: Cirq's objects cost more than the states."""
    qsim, width = qsimcirq.qsim, embedding.width
    options = qsimcirq.QSimOptions(max_fused_gate_size=fused).as_dict()
    turns, couplers, phases = layers_of(embedding, X)
    turns = turns.view(float).reshape(*turns.shape[:3], 8)
    states = np.empty((len(X), 2**width), np.complex64)
    for state, matrices, angles in zip(states, turns.tolist(), phases.tolist(), strict=True):
        circuit, clock = qsim.Circuit(), 0
        circuit.num_qubits = width
        for layer, row in enumerate(matrices):
            for qubit, matrix in enumerate(row):
                qsim.add_matrix_gate(clock, [qubit], matrix, circuit)
            if layer < len(angles):
                for coupler, four in zip(couplers, angles[layer], strict=True):
                    qsim.add_diagonal_gate(clock := clock + 1, coupler, four, circuit)
            clock += 1
        floats = qsim.qsim_simulate_fullstate({**options, "c": circuit, "s": 0}, 0)
        state[:] = floats.view(np.complex64)
    return states


def tensorcircuit_route(X, embedding):
    """Jitted: as one network, which suits HE2's ring, or with a layer's phases as one vector."""
    couplers = layers_of(embedding, X[:1]).couplers
    state = _as_network if embedding.theta.size else _with_phase_vector
    batch = max(_AMPLITUDES_AT_ONCE >> embedding.width, 1)

    @jax.jit
    def states(turns, phases):
        return jax.lax.map(lambda both: state(couplers, *both), (turns, phases), batch_size=batch)

    def route():
        turns, _, phases = layers_of(embedding, X)
        return np.asarray(states(turns, phases))

    return route


def _as_network(couplers, turns, phases):
    circuit = tc.Circuit(turns.shape[1])
    for layer, row in enumerate(turns):
        for qubit, turn in enumerate(row):
            circuit.any(qubit, unitary=turn)
        if layer < len(phases):
            for coupler, four in zip(couplers, jnp.exp(1j * phases[layer]), strict=True):
                circuit.any(*coupler, unitary=jnp.diag(four))
    return circuit.state()


def _with_phase_vector(couplers, turns, phases):
    """All layers of IQP share one vector: a quadratic form in the signs of the two halves."""
    width, half = turns.shape[1], turns.shape[1] // 2
    form = jnp.zeros((width, width)).at[tuple(np.transpose(couplers))].set(phases[0, :, 0])
    high, low = (1.0 - 2 * np.indices([2] * n).reshape(n, -1).T for n in (half, width - half))
    angles = high @ form[:half, half:] @ low.T + (low @ form[half:, half:] * low).sum(axis=1)
    angles += (high @ form[:half, :half] * high).sum(axis=1, keepdims=True)
    diagonal, state = jax.lax.optimization_barrier(jnp.exp(1j * angles).ravel()), None
    for row in turns:
        circuit = tc.Circuit(width, inputs=state)
        for first in range(0, width, 4):  # four qubits a gate take a quarter of the passes
            qubits = range(first, min(first + 4, width))
            circuit.any(*qubits, unitary=reduce(jnp.kron, [row[qubit] for qubit in qubits]))
        state = circuit.state() * diagonal
    return state
