import numpy as np
import pytest
from qiskit.circuit import library
from qiskit.circuit.library import pauli_feature_map, z_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.algorithms import QSVC, PegasosQSVC
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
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


def sines(features):
    return np.prod([np.sin(feature) for feature in features])


LIBRARY = {
    "eleven features": lambda: zz_feature_map(11, reps=1, entanglement="sca", parameter_prefix="a"),
    "chosen pairs": lambda: zz_feature_map(3, entanglement={1: [(0,), (1,)], 2: [(2, 0)]}),
    "paulis": lambda: pauli_feature_map(3, paulis=["Y", "XZ", "ZYX"], alpha=1.3),
    "data map": lambda: pauli_feature_map(3, paulis=["Z", "YY"], data_map_func=sines),
    "ZFeatureMap": lambda: library.ZFeatureMap(2),
    "ZZFeatureMap": lambda: library.ZZFeatureMap(3, insert_barriers=True),
    "PauliFeatureMap": lambda: library.PauliFeatureMap(3, paulis=["Z", "XY"], data_map_func=sines),
    "efficient_su2": lambda: library.efficient_su2(3, reps=1, entanglement="circular"),
    "TwoLocal": lambda: library.TwoLocal(3, "ry", "crx", reps=1),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", LIBRARY)
def test_library_circuits_give_the_overlaps_of_qiskits_states(name):
    circuit = LIBRARY[name]()
    points = np.random.default_rng(0).uniform(0, 1, (4, circuit.num_parameters)) / 4 + 2.5
    states = np.array([Statevector(circuit.assign_parameters(point)).data for point in points])
    overlaps = np.abs(states @ states.conj().T) ** 2
    np.testing.assert_allclose(QuantumKernel(circuit)(points), overlaps, atol=1e-12)
    assert 0.01 < np.median(overlaps) < 0.999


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


def test_a_grid_search_reaches_the_kernel_of_svc_and_qsvc_in_parallel_too():
    def scores(classifier, prefix, jobs):
        grid = {f"{prefix}__embedding__depth": [1, 2], f"{prefix}__bandwidth": [0.3, 1.0]}
        model = make_pipeline(MinMaxScaler((0, 2)), classifier)
        search = GridSearchCV(model, grid, cv=3, n_jobs=jobs).fit(X, Y)
        return search.cv_results_["mean_test_score"].tolist()

    kernel = QuantumKernel(HE2(2, 1))
    serial = scores(SVC(kernel=kernel), "svc__kernel", 1)
    assert len(set(serial)) > 1
    assert scores(SVC(kernel=kernel), "svc__kernel", 2) == serial
    assert scores(QSVC(quantum_kernel=kernel), "qsvc__quantum_kernel", 1) == serial
