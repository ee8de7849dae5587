"""The peers' fastest routes: each state is prepared once, and one matrix product follows."""

from functools import partial
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
from dense_peers import qsim_states, tensorcircuit_route
from qiskit_aer import AerSimulator

jax.config.update("jax_enable_x64", True)
_WIDEST_FOR_JAX = 10  # beyond it, Aer or Lightning is faster than every form of default.qubit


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


def state_node(width, interface, embedding=he2, device="default.qubit"):
    method = "backprop" if interface else None

    @qml.qnode(qml.device(device, wires=width), interface=interface, diff_method=method)
    def states(x, theta):
        embedding(x, theta)
        return qml.state()

    return states


def gram_of(states):
    return squared(states.conj() @ states.T)


def squared(overlaps):
    return overlaps.real**2 + overlaps.imag**2


def state_routes(X, embedding):
    """(Peer, function) for each way to all the states. Each makes what it can reuse now."""
    template, width = embedding.template(X.shape[1]), embedding.width
    gates, theta = _in_pennylane(embedding)
    lightning = state_node(width, None, gates, "lightning.qubit")
    yield "Aer", _aer_states(X, template, embedding.theta)
    yield "PennyLane", lambda: lightning(X, theta)
    if width <= _WIDEST_FOR_JAX:
        broadcast, jitted = state_node(width, None, gates), jax.jit(state_node(width, "jax", gates))
        yield "PennyLane", lambda: broadcast(X, theta)
        yield "PennyLane", lambda: np.asarray(jitted(X, theta))
    yield "TensorCircuit-NG", tensorcircuit_route(X, embedding)
    for fused in 2, 3, 4:
        yield "qsim", partial(qsim_states, X, embedding, fused)


def check(peer, answer, expected):
    """qsim works in single precision."""
    np.testing.assert_allclose(answer, expected, atol=2e-4 if peer == "qsim" else 1e-10)


def jitted_whole(X, embedding):
    """The product too, which XLA does sooner than NumPy only for the smallest jobs."""
    gates, theta = _in_pennylane(embedding)
    states = state_node(embedding.width, "jax", gates)
    gram = jax.jit(lambda X, theta: gram_of(states(X, theta)))
    return lambda: np.asarray(gram(X, theta))


def _in_pennylane(embedding):
    if embedding.theta.size:
        return he2, embedding.theta
    return iqp, np.zeros((embedding.depth, 2, embedding.width))


def _aer_states(X, template, theta):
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
        return np.array([result.get_statevector(i).data for i in range(len(X))])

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
