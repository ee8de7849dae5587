import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from sklearn.base import clone
from sklearn.metrics import pairwise
from sklearn.svm import SVC

from qkfail import (
    HE2,
    IQP,
    RBF,
    ZZ,
    InputError,
    Laplacian,
    Polynomial,
    Product,
    QuantumKernel,
    Sigmoid,
    TooLargeError,
)
from qkfail.kernels import parse_kernel

X = np.random.default_rng(0).uniform(0, np.pi, (20, 3))
QUANTUM = [QuantumKernel(e) for e in (HE2(4, 2), IQP(3, 2), ZZ(3), Product(3))]
CLASSICAL = {
    RBF(0.3): pairwise.rbf_kernel,
    Laplacian(0.3): pairwise.laplacian_kernel,
    Polynomial(4, 0.3, 2): pairwise.polynomial_kernel,
    Sigmoid(0.3, -1): pairwise.sigmoid_kernel,
}


@pytest.mark.parametrize(("kernel", "reference"), CLASSICAL.items())
def test_classical_kernels_are_scikit_learns(kernel, reference):
    np.testing.assert_allclose(kernel(X[:5], X), reference(X[:5], X, **kernel.get_params()))


@pytest.mark.parametrize("kernel", QUANTUM, ids=repr)
def test_a_quantum_kernel_gives_a_gram_matrix(kernel):
    gram = kernel(X)
    np.testing.assert_allclose(gram.diagonal(), 1)
    assert np.linalg.eigvalsh(gram).min() > -1e-12


@pytest.mark.parametrize("kernel", [*QUANTUM, *CLASSICAL], ids=repr)
class TestEveryKernel:
    def test_blocks_are_parts_of_the_whole(self, kernel):
        np.testing.assert_allclose(kernel(X[:10], X[10:]), kernel(X)[:10, 10:], atol=1e-12)
        np.testing.assert_allclose(kernel(X[:1], X), kernel(X)[:1], atol=1e-12)

    def test_copies_agree_and_the_input_is_untouched(self, kernel):
        frozen = X.copy()
        frozen.flags.writeable = False
        for copy in clone(kernel), pickle.loads(pickle.dumps(kernel)):
            np.testing.assert_array_equal(copy(frozen), kernel(X))

    def test_it_serves_scikit_learns_svc(self, kernel):
        y = X[:, 0] > 1.5
        direct = SVC(kernel=kernel).fit(X, y).decision_function(X[:4])
        expected = SVC(kernel="precomputed").fit(kernel(X), y).decision_function(kernel(X[:4], X))
        np.testing.assert_allclose(direct, expected)

    @pytest.mark.parametrize(
        ("points", "message"),
        [
            ([[0, np.nan, 0]], r"NaN or infinite value at index \[0, 1\]"),
            ([[0, 0, np.inf]], "NaN or infinite"),
            (np.empty((0, 3)), "no rows"),
            ([1, 2, 3], "must be 2-D"),
            ([[1, 2]], "2 columns but Y has 3"),
            ([["a", "b", "c"]], "real numbers"),
            ([[1j, 0, 0]], "real numbers"),
            (pd.DataFrame(X, columns=[*"bac"]), "match their order"),
        ],
    )
    def test_bad_points_are_refused(self, kernel, points, message):
        with pytest.raises(InputError, match=message):
            kernel(points, pd.DataFrame(X, columns=[*"abc"]))

    def test_too_many_points_are_refused(self, kernel):
        with pytest.raises(TooLargeError, match="GB of memory"):
            kernel(np.zeros((2_000_000, 3)))


def test_too_many_qubits_are_refused():
    with pytest.raises(TooLargeError, match="simulating 50 qubits"):
        QuantumKernel(HE2(50, 9))(X)


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(0),
        Polynomial(2.5),
        Polynomial(999),
        Sigmoid(coef0=np.nan),
        QuantumKernel(IQP(3, 1), bandwidth=-1),
        QuantumKernel(IQP(3, 1), "aer"),
    ],
    ids=repr,
)
def test_bad_settings_are_refused(kernel):
    with pytest.raises(InputError):
        kernel(X)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("HE2:4x2", QuantumKernel(HE2(4, 2, seed=7))),
        ("iqp:3x2", QuantumKernel(IQP(3, 2))),
        ("zz:3x1", QuantumKernel(ZZ(3, 1))),
        ("product:4", QuantumKernel(Product(4))),
        ("rbf:1e-2", RBF(0.01)),
        ("laplacian", Laplacian()),
    ],
)
def test_kernels_by_name(name, kernel):
    np.testing.assert_array_equal(parse_kernel(name, seed=7)(X), kernel(X))


@pytest.mark.parametrize("name", ["he2", "he2:6", "rbf:x", "gaussian", ""])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(InputError, match="he2:WIDTHxDEPTH"):
        parse_kernel(name)


def test_a_feature_read_through_a_step_is_not_called_unused():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a").sign(), 0)
    assert QuantumKernel(circuit)([[-1]], [[2]]) == pytest.approx(np.cos(1) ** 2)
