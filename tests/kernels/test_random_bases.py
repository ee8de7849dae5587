import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Pauli, Statevector, random_statevector
from sklearn.preprocessing import minmax_scale

from qkfail import HE2, IQP, QuantumKernel
from qkfail.backends import Backend, Emulator, Request, Result, Shots, Side
from qkfail.errors import SchemeError
from qkfail.kernels import RandomBases, parse_scheme, recommend
from qkfail.kernels.schemes.state_field import StateField
from qkfail.kernels.schemes.tomography import Tomography, normalized
from qkfail.laminate import load_open_hole

X = np.random.default_rng(0).uniform(0, 2.5, (60, 2))


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def infidelities(states, others):
    return 1 - np.abs(np.vecdot(states, others)) ** 2


def chances_in(paulis, state):
    """Qiskit's own chances of each bit string, in each basis."""
    turns = [QuantumCircuit(len(axes)) for axes in paulis]
    for turn, axes in zip(turns, paulis, strict=True):
        for qubit in np.flatnonzero(axes == 1):
            turn.sdg(qubit)
        for qubit in np.flatnonzero(axes < 2):
            turn.h(qubit)
    return [state.evolve(turn).probabilities() for turn in turns]


@pytest.fixture(scope="module")
def plate():
    return minmax_scale(load_open_hole().X, (0, np.pi))


@pytest.mark.parametrize(("width", "bases"), [(1, 3), (2, 9), (3, 16), (5, 16)])
def test_exact_chances_give_the_exact_states(width, bases):
    paulis = RandomBases(bases).paulis(width)
    states = [random_statevector(2**width, seed) for seed in range(4)]
    seen = np.array([chances_in(paulis, state) for state in states])
    found = Tomography(paulis, seen).states(seen)
    assert infidelities(found, np.array([state.data for state in states])).max() < 1e-6


def test_the_fit_sees_through_depolarising_noise_and_measures_it():
    paulis, states = RandomBases(27).paulis(3), [random_statevector(8, seed) for seed in range(4)]
    noisy = [DensityMatrix(state) for state in states]
    for qubit in range(3):  # which flips a bit with the chance 0.1, in any basis
        noisy = [
            0.85 * rho + sum((0.05 * rho.evolve(Pauli(p), [qubit]) for p in "XYZ"), 0 * rho)
            for rho in noisy
        ]
    seen = np.array([chances_in(paulis, rho) for rho in noisy])
    tomography = Tomography(paulis, seen)
    assert infidelities(tomography.states(seen), np.array([s.data for s in states])).max() < 1e-6
    assert tomography.signal == pytest.approx(0.9**3, abs=1e-3)


def test_states_of_any_phase_are_interpolated():
    states = np.array([Statevector(HE2(3, 2).circuit(x)).data for x in X])
    phases = np.exp(2j * np.pi * np.random.default_rng(1).random((40, 1)))
    found = StateField(X[:40], phases * states[:40]).amplitudes(X[40:])
    assert infidelities(normalized(found), states[40:]).mean() < 1e-4


def test_corrected_readout_with_negative_chances():
    noisy = Emulator({"qubits": 3, "read_0_as_1": 0.02, "read_1_as_0": 0.06}, 200, 0)
    kernel, exact = QuantumKernel(HE2(3, 2), noisy, RandomBases(27)), QuantumKernel(HE2(3, 2))(X)
    assert noisy.run(kernel.requests(X)[:1])[0].mean.min() < 0
    error = rmse(kernel(X), exact)
    assert error < 2 * rmse(kernel.set_params(backend=Shots(200, 0))(X), exact)


def test_the_papers_matrix_from_a_thousandth_of_the_shots(plate):
    order = np.random.default_rng(0).permutation(len(plate))
    training, new = plate[order[:1568]], plate[order[1568:]]
    exact = QuantumKernel(HE2(6, 3))
    kernel = QuantumKernel(HE2(6, 3), Shots(92, 0), RandomBases(anchors=250))
    estimate = kernel.estimate(training)
    assert estimate.shots <= 2e6
    assert (error := rmse(estimate.values, exact(training))) < 0.006
    assert 1 / 1.5 < estimate.error / error < 1.5
    assert rmse(kernel(new, training), exact(new, training)) < 0.006
    assert kernel.price(new, training) == kernel.price(training)
    with pytest.raises(SchemeError, match="beyond the anchors' reach"):
        kernel([[-2.5, -2.5, 5.5]], training)


def test_states_that_vary_too_fast_are_not_interpolated(plate):
    with pytest.raises(SchemeError, match="loses to interpolation"):
        QuantumKernel(IQP(6, 2), Shots(300, 0), RandomBases(27, 250))(plate)
    measured = QuantumKernel(IQP(6, 2), Shots(300, 0), RandomBases(27))(plate[::40])
    assert rmse(measured, QuantumKernel(IQP(6, 2))(plate[::40])) < 0.008


class Misturned(Backend):
    """Halves get angles that are too large. They are still pure states, but the wrong ones."""

    def run(self, requests):
        def distorted(request):
            if request.right is not None:
                return request
            values = request.left.values.copy()
            values[:, :2] *= 1.15
            return Request(Side(request.left.circuit, values), None, outcome=request.outcome)

        return Shots(1024, 0).run([distorted(request) for request in requests])


@pytest.mark.parametrize(
    ("backend", "bases", "anchors"),
    [(Misturned(), 27, None), (Misturned(), 27, 30), (Shots(1024, 0), 2, None)],
    ids=["wrong states", "wrong anchors", "too few bases"],
)
def test_the_checks_notice_a_fit_that_is_wrong(backend, bases, anchors):
    kernel = QuantumKernel(HE2(3, 2), backend, RandomBases(bases, anchors, max_error=None))
    estimate = kernel.estimate(X)
    error = rmse(estimate.values, QuantumKernel(HE2(3, 2))(X))
    assert error > 0.04
    assert 1 / 1.2 < estimate.error / error < 1.2
    with pytest.raises(SchemeError, match="its error on 300 measured pairs"):
        kernel.set_params(scheme__max_error=0.03)(X)


class Scrambled(Backend):
    """Halves read nothing but noise."""

    def run(self, requests):
        seen, *checks = Shots(64, 0).run(requests)
        counts = np.random.default_rng(0).multinomial(64, np.full(8, 1 / 8), len(seen.mean))
        return [Result(counts / 64, seen.variance, seen.shots), *checks]


@pytest.mark.parametrize("anchors", [None, 30])
def test_pure_noise_is_refused(anchors):
    with pytest.raises(SchemeError, match=r"pure noise|does not hold"):
        QuantumKernel(HE2(3, 2), Scrambled(), RandomBases(27, anchors))(X)


def test_the_control_of_anchors_knows_only_where_the_points_lie():
    kernels = [QuantumKernel(each, scheme=RandomBases(9, 20)) for each in (HE2(2, 2), HE2(2, 1))]
    first, second = (k.scheme.control(k.side(X), k(X), seed=0) for k in kernels)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first.diagonal(), 1)
    assert rmse(first, kernels[0](X)) > 0.2


def test_the_planner_weighs_both_forms():
    advice = recommend(QuantumKernel(HE2(3, 2)), np.vstack([X, X[:10] + 0.1]), shots=2e5)
    errors = {each.scheme: each.error for each in advice.candidates}
    assert errors["random-bases:27:32"] < errors["random-bases:27"]
    assert advice.kernel.scheme.get_params() == RandomBases(27, 32).get_params()
    assert parse_scheme("random-bases:27:32").interpolates
    assert not parse_scheme("random-bases:27").interpolates
