import pickle

import numpy as np
import pytest
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector
from sklearn.base import clone

from qkfail import HE2, IQP, ZZ, InputError, Product, QuantumKernel
from qkfail.circuits import fidelity_circuit

X = np.random.default_rng(0).uniform(0, np.pi, (6, 3))


def gram_by_qiskit(circuits):
    states = np.array([Statevector(circuit).data for circuit in circuits])
    return np.abs(states.conj() @ states.T) ** 2


@pytest.mark.parametrize("entanglement", ["full", "linear"])
def test_zz_is_qiskits_map(entanglement):
    library = zz_feature_map(3, reps=2, entanglement=entanglement)
    expected = gram_by_qiskit(library.assign_parameters(x) for x in X)
    np.testing.assert_allclose(QuantumKernel(ZZ(3, 2, entanglement))(X), expected, atol=1e-12)


def test_two_qubit_zz_has_its_closed_form():
    a, b = X[:, 0], X[:, 1]
    cross = (np.pi - a) * (np.pi - b)
    phases = np.exp(2j * np.array([0 * a, b + cross, a + cross, a + b]))
    expected = np.abs(phases.conj().T @ phases) ** 2 / 16
    np.testing.assert_allclose(QuantumKernel(ZZ(2, 1))(X[:, :2]), expected, atol=1e-12)


@pytest.mark.parametrize("bandwidth", [0.01, 0.5, 1.0])
def test_product_has_its_closed_form_and_lies_under_a_gaussian(bandwidth):
    difference = bandwidth * (X[:, None] - X)
    gram = QuantumKernel(Product(3), bandwidth=bandwidth)(X)
    np.testing.assert_allclose(gram, (np.cos(difference / 2) ** 2).prod(axis=2), atol=1e-13)
    assert (gram <= np.exp(-(difference**2).sum(axis=2) / 4) + 1e-13).all()


def test_a_bandwidth_of_two_pi_joins_the_ends_of_the_unit_range():
    assert QuantumKernel(Product(1), bandwidth=2 * np.pi)([[0]], [[1]]) == pytest.approx(1)


@pytest.mark.parametrize("embedding", [HE2(1, 3), HE2(2, 2), HE2(7, 2), IQP(8, 2), ZZ(4)], ids=repr)
def test_the_kernel_is_that_of_the_bound_circuits(embedding):
    expected = gram_by_qiskit(embedding.circuit(x) for x in X)
    np.testing.assert_allclose(QuantumKernel(embedding)(X), expected, atol=1e-12)


@pytest.mark.parametrize("embedding", [HE2(3, 2), IQP(4, 2)], ids=repr)
def test_the_fidelity_circuit_returns_to_zero_with_the_kernels_probability(embedding):
    circuit = fidelity_circuit(embedding, 3)
    assert circuit.count_ops()["measure"] == circuit.num_qubits
    bound = circuit.remove_final_measurements(inplace=False).assign_parameters([*X[0], *X[1]])
    assert bound.count_ops()["barrier"] == 1
    assert Statevector(bound).probabilities()[0] == pytest.approx(QuantumKernel(embedding)(X)[0, 1])


def test_theta_survives_clone_and_pickle():
    for embedding in HE2(3, 2, seed=4), HE2(3, 2, theta=np.arange(12.0).reshape(2, 2, 3)):
        for copy in clone(embedding), pickle.loads(pickle.dumps(embedding)):
            np.testing.assert_array_equal(copy.theta, embedding.theta)
    assert not np.allclose(HE2(3, 2, seed=4).theta, HE2(3, 2, seed=5).theta)


def test_drawn_angles_follow_a_change_of_depth():
    kernel = clone(QuantumKernel(HE2(3, 2))).set_params(embedding__depth=3)
    np.testing.assert_array_equal(kernel(X), QuantumKernel(HE2(3, 3))(X))


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        (HE2(3, 2, theta=np.zeros((2, 3, 2))), r"theta must have shape \(2, 2, 3\)"),
        (HE2(3, 1, theta=np.full((1, 2, 3), np.nan)), "theta holds a NaN"),
        (HE2(3, 2, seed=None), "seed must be"),
        (HE2(2, 1), "only 2 of the 3 features"),
        (IQP(2, 5), "unused"),
        (ZZ(2), "unused"),
        (Product(2), "unused"),
        (HE2(0, 1), "width must be"),
        (IQP(3, 1.5), "depth must be"),
        (ZZ(3, entanglement="ring"), "entanglement must be"),
    ],
)
def test_a_bad_embedding_is_refused(embedding, message):
    with pytest.raises(InputError, match=message):
        QuantumKernel(embedding)(X)
