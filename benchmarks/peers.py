"""The peers' fastest routes: each state is prepared once, and one matrix product follows."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
from qiskit_aer import AerSimulator

jax.config.update("jax_enable_x64", True)


def he2(x, theta):
    """HE2 in PennyLane. `x` is one point, or a batch of them to broadcast over."""
    depth, _, width = theta.shape
    for layer in range(depth):
        for wire in range(width):
            qml.Hadamard(wire)
            qml.RZ(x[..., (layer * width + wire) % x.shape[-1]], wire)
            qml.RY(theta[layer, 0, wire], wire)
        for wire in range(width):
            qml.CRZ(theta[layer, 1, wire], [wire, (wire + 1) % width])


def iqp(x, theta):
    """IQP has no angles to train: `theta` only gives the depth and the width."""
    depth, _, width = theta.shape
    features = [x[..., wire % x.shape[-1]] for wire in range(width)]
    for _ in range(depth):
        for wire in range(width):
            qml.Hadamard(wire)
            qml.RZ(features[wire], wire)
        for j, k in combinations(range(width), 2):
            qml.IsingZZ(features[j] * features[k], [j, k])


def state_node(width, interface, embedding=he2):
    @qml.qnode(qml.device("default.qubit", wires=width), interface=interface)
    def states(x, theta):
        embedding(x, theta)
        return qml.state()

    return states


def gram_of(states):
    overlaps = states.conj() @ states.T
    return overlaps.real**2 + overlaps.imag**2


def pennylane_broadcast(X, theta):
    states = state_node(theta.shape[-1], None)
    return lambda: gram_of(states(X, theta))


def pennylane_jit(X, theta, embedding=he2):
    states = jax.jit(state_node(theta.shape[-1], "jax", embedding))
    return lambda: gram_of(np.asarray(states(X, theta)))


def pennylane_jit_whole(X, theta, embedding=he2):
    states = state_node(theta.shape[-1], "jax", embedding)
    gram = jax.jit(lambda X, theta: gram_of(states(X, theta)))
    return lambda: np.asarray(gram(X, theta))


def aer_binds(X, template, theta):
    circuit = template.circuit.assign_parameters(
        dict(zip(template.weights, theta.ravel(), strict=True))
    )
    circuit.save_statevector()
    simulator = AerSimulator(
        method="statevector", max_parallel_threads=1, runtime_parameter_bind_enable=True
    )
    binds = [dict(zip(template.features, X.T.tolist(), strict=True))]

    def route():
        result = simulator.run(circuit, parameter_binds=binds, shots=1).result()
        return gram_of(np.array([result.get_statevector(i).data for i in range(len(X))]))

    return route


def alignment_function(width):
    states = state_node(width, "jax")

    def alignment(theta, X, y):
        gram = gram_of(states(X, theta))
        return y @ gram @ y / (len(y) * jnp.linalg.norm(gram))

    return alignment


def pennylane_gradient(X, y, theta):
    both = jax.jit(jax.value_and_grad(alignment_function(theta.shape[-1])))
    return lambda: np.asarray(both(theta, X, y)[1])


def pennylane_training(X, y, theta, steps, batch_size):
    """Adam with the whole step jitted. The first call compiles it."""
    alignment, optimiser = alignment_function(theta.shape[-1]), optax.adam(0.05)

    @jax.jit
    def step(theta, state, X, y):
        updates, state = optimiser.update(-jax.grad(alignment)(theta, X, y), state)
        return optax.apply_updates(theta, updates), state

    def route():
        rng, angles = np.random.default_rng(0), jnp.asarray(theta)
        state = optimiser.init(angles)
        for _ in range(steps):
            rows = rng.choice(len(X), batch_size, replace=False)
            angles, state = step(angles, state, X[rows], y[rows])
        return np.asarray(angles)

    return route
