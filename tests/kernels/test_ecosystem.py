import numpy as np
import pytest
from qiskit.circuit.library import pauli_feature_map, z_feature_map, zz_feature_map
from qiskit_machine_learning.algorithms import QSVC, PegasosQSVC
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from qkfail import HE2, InputError, QuantumKernel
from qkfail.backends import Shots

POINTS = np.random.default_rng(0).uniform(0, 2, (50, 2))
X, NEW = POINTS[:40], POINTS[40:]
Y = (X.sum(axis=1) > 2).astype(int)


@pytest.mark.parametrize("feature_map", [z_feature_map, zz_feature_map, pauli_feature_map])
def test_qiskits_feature_maps_give_its_own_kernel(feature_map):
    theirs, ours = (
        FidelityStatevectorKernel(feature_map=feature_map(2)),
        QuantumKernel(feature_map(2)),
    )
    for arguments in (X,), (NEW, X), (NEW[0], X), (NEW, X[0]):
        np.testing.assert_allclose(
            ours.evaluate(*arguments), theirs.evaluate(*arguments), atol=1e-10
        )


@pytest.mark.parametrize(
    "model",
    [QSVC, lambda **kernel: PegasosQSVC(C=100, num_steps=60, seed=1, **kernel)],
    ids=["QSVC", "PegasosQSVC"],
)
def test_its_classifiers_decide_as_with_its_own_kernel(model):
    circuit = zz_feature_map(2, reps=1)
    ours, theirs = (
        model(quantum_kernel=kernel).fit(X, Y).decision_function(NEW)
        for kernel in (QuantumKernel(circuit), FidelityStatevectorKernel(feature_map=circuit))
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_measured_kernel_serves_qsvc_but_is_not_remeasured_for_each_pegasos_step():
    kernel = QuantumKernel(HE2(2, 2), Shots(4096))
    assert QSVC(quantum_kernel=kernel, C=10).fit(X, Y).score(X, Y) > 0.8
    with pytest.raises(InputError, match="PegasosSVC"):
        PegasosQSVC(quantum_kernel=kernel).fit(X, Y)


def test_a_parallel_grid_search_of_svc_equals_a_serial_one():
    grid = {"kernel__embedding__depth": [1, 2], "kernel__bandwidth": [0.3, 1.0]}
    serial, parallel = (
        GridSearchCV(SVC(kernel=QuantumKernel(HE2(2, 1))), grid, cv=3, n_jobs=jobs)
        .fit(X, Y)
        .cv_results_["mean_test_score"]
        for jobs in (1, 2)
    )
    assert serial.tolist() == parallel.tolist() and len(set(serial)) > 1
