import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Statevector
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from qkfail import (
    HE2,
    IQP,
    RBF,
    ConvergenceError,
    InputError,
    QuantumKernel,
    Sigmoid,
    TooLargeError,
    memory,
)
from qkfail.learning.svc import KernelSVC


def blobs(classes=2):
    X, y = make_blobs(150, 3, centers=classes, cluster_std=5, random_state=1)
    return X[:100] / 5, np.array(list("dbca"))[y[:100]], X[100:] / 5


@parametrize_with_checks(
    [KernelSVC(), KernelSVC("precomputed"), KernelSVC(QuantumKernel(HE2(6, 5)))]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"C": 1e-3},
        {"C": 3, "decision_function_shape": "ovo"},
        {"C": 300},
        {"class_weight": "balanced"},
        {"class_weight": {"b": 4}},
    ],
)
def test_matches_svc(classes, options):
    X, y, new = blobs(classes)
    ours, theirs = KernelSVC(**options).fit(X, y), SVC(tol=1e-10, **options).fit(X, y)
    for name in ("classes_", "support_", "n_support_", "support_vectors_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    # libsvm rounds the kernel to single precision.
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-2 * ours.C)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    np.testing.assert_allclose(
        ours.decision_function(new), theirs.decision_function(new), atol=2e-3
    )
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    assert type(ours.duality_gap_) is float and ours.duality_gap_ <= 1e-6


def test_sample_weights_match_svc_and_zero_weights_drop_rows():
    X, y, new = blobs(3)
    weights = np.random.default_rng(0).uniform(0, 5, len(y)) * (np.arange(len(y)) % 5 > 0)
    used = np.flatnonzero(weights)
    ours = KernelSVC(RBF(0.5)).fit(X, y, weights)
    theirs = SVC(gamma=0.5, tol=1e-10).fit(X[used], y[used], weights[used])
    np.testing.assert_array_equal(ours.support_, used[theirs.support_])
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-4)
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))


def test_objects_callables_and_matrices_agree_and_get_the_right_points(monkeypatch):
    X, y, new = blobs()
    shapes = []

    class Watched(RBF):
        def _matrix(self, X, Y):
            shapes.append((len(X), None if Y is None else len(Y)))
            return super()._matrix(X, Y)

    def plain(A, B):
        np.testing.assert_array_equal(B, X)
        return rbf_kernel(A, B, gamma=1)

    expected = KernelSVC("precomputed").fit(plain(X, X), y).decision_function(plain(new, X))
    model = KernelSVC(Watched()).fit(X, y)
    count = len(model.support_)
    monkeypatch.setattr(memory, "_ENTRIES_AT_ONCE", 30 * count)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-8)
    assert shapes == [(100, None), (30, count), (20, count)] and count < 100
    found = KernelSVC(plain).fit(X, y).decision_function(new)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_model_selection_slices_matrices_and_reaches_the_embedding():
    X, y, _ = blobs()
    search = GridSearchCV(KernelSVC(QuantumKernel(IQP(3, 1))), {"kernel__embedding__depth": [2]})
    by_matrix = cross_val_score(KernelSVC("precomputed"), QuantumKernel(IQP(3, 2))(X), y)
    assert search.fit(X, y).best_score_ == pytest.approx(by_matrix.mean())


def test_later_changes_to_the_kernel_or_the_data_leave_the_model_alone():
    X, y, new = blobs()
    theta = np.ones((2, 2, 3))
    kernel = QuantumKernel(HE2(3, 2, theta))
    model = KernelSVC(kernel).fit(X, y)
    before = model.decision_function(new)
    theta[:], X[:], kernel.bandwidth = 0, 0, 5
    np.testing.assert_array_equal(model.decision_function(new), before)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_observable_gives_the_decision_values_on_qiskits_states(classes):
    X, y, new = blobs(classes)
    embedding = HE2(3, 2)
    model = KernelSVC(QuantumKernel(embedding), 10, decision_function_shape="ovo")
    observable = model.fit(X, y).observable()
    assert observable.shape == ((8, 8) if classes == 2 else (3, 8, 8))
    np.testing.assert_array_equal(observable, observable.conj().swapaxes(-1, -2))
    states = [Statevector(embedding.circuit(x)).data for x in new[:5]]
    values = [state.conj() @ observable @ state for state in states] + model.intercept_
    np.testing.assert_allclose(values, model.decision_function(new[:5]), atol=1e-10)


def test_a_classical_kernel_has_no_observable():
    with pytest.raises(InputError, match="only an exact QuantumKernel"):
        KernelSVC().fit(*blobs()[:2]).observable()


def test_an_indefinite_kernel_is_refused_or_repaired_in_training_and_prediction_alike():
    X, y, new = blobs()
    with pytest.raises(InputError, match="not positive semidefinite"):
        KernelSVC(Sigmoid(0.5)).fit(X, y)
    values, vectors = np.linalg.eigh(Sigmoid(0.5)(X))
    to_features = vectors[:, values > 0] / np.sqrt(values[values > 0])
    linear = SVC(kernel="linear", tol=1e-10).fit(Sigmoid(0.5)(X) @ to_features, y)
    model = KernelSVC(Sigmoid(0.5), repair="clip").fit(X, y)
    expected = linear.decision_function(Sigmoid(0.5)(new, X) @ to_features)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-4)
    assert model.repaired_ and not KernelSVC(repair="clip").fit(X, y).repaired_


def test_an_integer_matrix_is_repaired_only_if_its_rounding_explains_the_fault():
    X, y, _ = blobs()
    assert KernelSVC("precomputed").fit((100 * X @ X.T).astype(int), y).repaired_
    with pytest.raises(InputError, match="not positive semidefinite"):
        KernelSVC("precomputed").fit([[1, 2], [2, 1]], [0, 1])


def test_a_failed_fit_leaves_no_model():
    X = blobs()[0]
    model = KernelSVC(lambda A, B: A @ B.T).fit(X[:30], X[:30, 0] > X[:30, 0].mean())
    with pytest.raises(ConvergenceError):
        model.set_params(C=1e18).fit(X[:30], np.arange(30) % 2)
    with pytest.raises(NotFittedError):
        model.predict(X)


POINTS = np.arange(8.0).reshape(4, 2)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, {"X": np.where(POINTS == 3, np.nan, POINTS)}, "NaN or infinite value at index"),
        ({}, {"X": POINTS[:0], "y": []}, "0 sample"),
        ({}, {"X": POINTS[:, 0]}, "Expected 2D array, got 1D array instead: Reshape"),
        ({}, {"y": [1, 1, 1, 1]}, "one class"),
        ({}, {"y": [0, 1, 1]}, "inconsistent numbers"),
        ({}, {"y": [0.1, 0.2, 0.3, 0.4]}, "continuous"),
        ({}, {"y": ["a", None, "b", "b"]}, "missing labels"),
        ({}, {"y": pd.Series(["a", pd.NA, "b", "b"], dtype="string")}, "missing labels"),
        ({}, {"sample_weight": [1, -1, 1, 1]}, "must not be negative"),
        ({"C": 0}, {}, "C must be above zero"),
        ({"C": np.inf}, {}, "C must be a finite number"),
        ({"kernel": "rbf"}, {}, "kernel must be"),
        ({"kernel": RBF}, {}, "kernel must be"),
        ({"kernel": "precomputed"}, {}, "square"),
        ({"kernel": lambda A, B: A}, {}, r"returned shape \(4, 2\)"),
        ({"kernel": QuantumKernel(HE2(2, 2))}, {"X": POINTS * 1e-3}, "unscaled"),
        ({"class_weight": {7: 1}}, {}, "names 7"),
        ({"class_weight": {0: -1}}, {}, "must not be negative"),
        ({"class_weight": {0: 0}}, {}, "one class"),
        ({"repair": True}, {}, "repair must be"),
    ],
)
def test_bad_input_gets_one_line(options, data, message):
    with pytest.raises(InputError, match=message) as caught:
        KernelSVC(**options).fit(**{"X": POINTS, "y": [0, 0, 1, 1]} | data)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("columns", [["b", "a"], ["a"], ["a", "b", "a"]])
def test_columns_must_be_those_of_training(columns):
    table = pd.DataFrame(POINTS, columns=["a", "b"])
    model = KernelSVC().fit(table, [0, 0, 1, 1])
    assert model.predict(table).tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match="same order"):
        model.predict(table[columns])


def test_too_many_points_are_refused_before_the_kernel_runs():
    model = KernelSVC(lambda A, B: pytest.fail("the kernel ran"))
    with pytest.raises(TooLargeError, match="1,000,000 points"):
        model.fit(np.zeros((10**6, 1)), np.arange(10**6) % 2)


def test_columns_named_by_numbers_must_keep_their_order():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)))
    model = KernelSVC().fit(table, table[0] > 0)
    np.testing.assert_array_equal(model.predict(table), model.predict(table.to_numpy()))
    with pytest.raises(InputError, match="same order"):
        model.predict(table[[2, 1, 0]])


def test_a_missing_label_in_a_list_of_strings_is_not_a_class():
    with pytest.raises(InputError, match="missing labels"):
        KernelSVC().fit(np.eye(6), ["a", "b", np.nan] * 2)
