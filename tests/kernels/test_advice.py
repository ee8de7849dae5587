import re

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from qkfail import HE2, RBF, BudgetError, InputError, QuantumKernel
from qkfail.backends import IBM, Emulator, Shots
from qkfail.errors import SchemeError
from qkfail.kernels import Anchors, parse_scheme, recommend

EMBEDDING = HE2(2, 2)
X, NEW = np.split(np.random.default_rng(0).uniform(0, 2.5, (150, 2)), [100])
RING = {"qubits": 8, "coupling": "ring", "two_qubit_error": 0.02, "read_1_as_0": 0.03}


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def running(kernel, candidate, more=0):
    settings = {"scheme": parse_scheme(candidate.scheme), "backend__shots": candidate.shots + more}
    return clone(kernel).set_params(**settings)


@pytest.mark.parametrize(("twirling", "step"), [(False, 1), (True, 16)])
def test_each_candidate_has_the_most_shots_that_ibm_would_accept(twirling, step):
    kernel = QuantumKernel(EMBEDDING, IBM("fez", twirling=twirling, copies=20))
    advice = recommend(kernel, X[:40], seconds=90)
    assert len(advice.candidates) == 5 and advice.best.price.pessimistic_seconds <= 90
    for candidate in advice.candidates:
        assert candidate.shots % step == 0
        assert candidate.price == running(kernel, candidate).price(X[:40])
        assert (candidate.price.pessimistic_seconds > 90) == ("over the budget" in candidate.note)
        assert running(kernel, candidate, step).price(X[:40]).pessimistic_seconds > 90
    assert kernel.scheme is None and kernel.backend.shots == 1024


def test_the_advice_runs_through_the_client_within_its_budget(standin):
    kernel = QuantumKernel(EMBEDDING, IBM("ibm_small", max_seconds=60, service=standin.service()))
    advice = recommend(kernel, X[:16], seconds=60)
    error = rmse(advice.kernel(X[:16]), QuantumKernel(EMBEDDING)(X[:16]))
    assert error < 0.1
    again = recommend(kernel, X[:16], seconds=60)  # now fitted to the run's own checks
    assert again.best.error != advice.best.error
    assert again.kernel.price(X[:16]).jobs == 0


@pytest.mark.parametrize("backend", [Shots(seed=1), Emulator(RING, seed=1)], ids=["shots", "ring"])
def test_rehearsed_errors_match_full_runs(backend):
    points = np.random.default_rng(1).uniform(0, 2.5, (700, 2))
    advice = recommend(QuantumKernel(EMBEDDING, backend), points, shots=3e6)
    rehearsed = [c for c in advice.candidates if c.error and not c.note]
    assert advice.best == min(rehearsed, key=lambda c: c.error)
    exact = QuantumKernel(EMBEDDING)(points)
    for candidate in {c.scheme.split(":")[0]: c for c in rehearsed}.values():
        assert candidate.price.shots <= 3e6
        error = rmse(running(advice.kernel, candidate)(points), exact)
        assert 0.5 < candidate.error / error < 2, candidate


def test_the_best_candidate_has_a_range_over_chips_where_they_differ():
    kernel = QuantumKernel(EMBEDDING, Emulator(RING, seed=0))
    advice = recommend(kernel, X[:30], shots=1e6)
    low, high = advice.best.error_range
    assert low <= advice.best.error <= high > low
    assert [c for c in advice.candidates if c.error_range] == [advice.best]
    kernel.set_params(backend__model="calibration")
    assert recommend(kernel, X[:30], shots=1e6).best.error_range is None


def test_the_budget_covers_new_points_and_they_are_not_refused():
    kernel, far = QuantumKernel(EMBEDDING, Shots(seed=1)), NEW + 4
    advice = recommend(kernel, X, shots=1e6, new_points=far)
    assert 0.98e6 < advice.kernel.estimate(far, X).shots <= 1e6
    assert any("50 of 50 points lie beyond" in c.note for c in advice.candidates)


def test_anchors_are_not_advised_where_ordinary_points_lie_beyond_their_reach():
    points = np.random.default_rng(0).standard_t(1.5, (300, 2)) / 8
    advice = recommend(QuantumKernel(EMBEDDING, Shots(seed=1)), points[:200], shots=2e6)
    assert any("reach" in c.note for c in advice.candidates)
    assert rmse(advice.kernel(points[200:], points[:200]), 0) > 0.5


@pytest.mark.parametrize(
    ("backend", "unit"), [(None, "shots"), (Emulator(RING, seed=0), "seconds")], ids=str
)
def test_a_small_budget_is_told_one_that_works(backend, unit):
    kernel = QuantumKernel(EMBEDDING, backend)
    with pytest.raises(BudgetError, match="too small for any scheme") as refusal:
        recommend(kernel, X, **{unit: 2})
    enough = int(re.search(r"is ([\d,]+) \w+$", str(refusal.value))[1].replace(",", ""))
    assert recommend(kernel, X, **{unit: enough}).best.error < 0.2
    with pytest.raises(BudgetError):
        recommend(kernel, X, **{unit: 0.7 * enough})


def test_entangled_wide_circuits_get_prices_and_notes():
    advice = recommend(QuantumKernel(HE2(100, 5), IBM("fez")), X[:30], seconds=600)
    named = {c.scheme: c for c in advice.candidates}
    assert advice.best == named["projected"]
    assert advice.kernel.price(X[:30]) == advice.best.price
    assert "free of errors" in named["all-pairs"].note
    for name in "projected", "bit-flips":
        assert named[name].error is None and "not rehearsed" in named[name].note
        more = running(advice.kernel, named[name], 16).price(X[:30])  # which may take a job more
        assert 500 < named[name].price.pessimistic_seconds <= 600 < more.pessimistic_seconds

    advice = recommend(QuantumKernel(HE2(9, 1), IBM("fez")), X[:30], seconds=600)
    assert advice.best.error and "not emulated (too wide)" in advice.best.note


def test_another_kernel_stands_in_where_no_estimate_of_a_wide_fidelity_serves():
    points = np.random.default_rng(0).uniform(0, 3, (600, 8))
    advice = recommend(QuantumKernel(HE2(8, 2), Shots(seed=0)), points, shots=150_000)
    assert advice.best.scheme == "projected" and "another kernel" in advice.best.note
    assert advice.kernel.estimate(points).shots <= 150_000


@pytest.mark.parametrize(("embedding", "bandwidth"), [(HE2(6, 5), np.pi), (HE2(10, 3), 1)], ids=str)
def test_a_tenth_of_the_shots_keeps_the_accuracy_on_thirty_features(embedding, bandwidth):
    features, classes = load_breast_cancer(return_X_y=True)
    exact, gaps = QuantumKernel(embedding, bandwidth=bandwidth), []
    for seed in range(2):
        train, test, labels, truth = train_test_split(
            features, classes, stratify=classes, random_state=seed
        )
        scaler = MinMaxScaler().fit(train)
        train, test = scaler.transform(train), scaler.transform(test)
        kernel = clone(exact).set_params(backend=Shots(1024, seed + 1))
        tenth = kernel.price(test, train).shots // 10
        advised = recommend(kernel, train, shots=tenth, new_points=test).kernel
        assert advised.estimate(test, train).shots <= tenth
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1, 10, 100]}, cv=3)
        scores = [
            search.fit(k(train), labels).score(k(test, train), truth) for k in (exact, advised)
        ]
        gaps.append(scores[0] - scores[1])

        try:
            estimate = kernel.set_params(scheme=Anchors(125)).estimate(train)
        except SchemeError:
            continue
        assert 1 / 1.5 < estimate.error / rmse(estimate.values, exact(train)) < 1.5
    assert np.mean(gaps) <= 0.02


@pytest.mark.parametrize(
    ("kernel", "points", "budget", "cause"),
    [
        (RBF(), X, {"shots": 1e6}, "only a QuantumKernel"),
        (None, X, {}, "either in seconds or in shots"),
        (None, X, {"shots": 1e6, "seconds": 60}, "either in seconds or in shots"),
        (None, X, {"shots": -1}, "above zero"),
        (None, X, {"seconds": 60}, "needs a backend with a device"),
        (None, X[:2], {"shots": 1e6}, "3 distinct points"),
        (None, X / 1e4, {"shots": 1e6}, "look unscaled"),
        (None, X, {"shots": 1e6, "new_points": X[:, :1]}, "columns"),
    ],
)
def test_bad_input_is_refused(kernel, points, budget, cause):
    with pytest.raises(InputError, match=cause):
        recommend(kernel or QuantumKernel(EMBEDDING), points, **budget)
