import numpy as np
import pytest
from scipy.linalg import sqrtm
from sklearn.metrics.pairwise import rbf_kernel

from qkfail import HE2, RBF, InputError, Product, QuantumKernel
from qkfail.backends import IBM, Emulator, Shots
from qkfail.kernels import AllPairs, diagnose
from qkfail.kernels.budget.diagnostics import effective_rank, geometric_difference

X = np.random.default_rng(0).uniform(0, np.pi, (60, 2))
PAIRS = np.triu_indices(len(X), 1)


def text(kernel, points=X):
    return " ".join(diagnose(kernel, points).sentences())


def test_one_qubit_on_a_circle_has_closed_forms():
    # k = cos^2(d / 2) = (1 + cos d) / 2, whose spectrum is N (1/2, 1/4, 1/4).
    circle = np.linspace(0, 2 * np.pi, 200, endpoint=False)[:, None]
    found = diagnose(QuantumKernel(Product(1), Shots(100)), circle)
    assert found.mean == pytest.approx(0.5, rel=0.01)
    assert found.spread == pytest.approx(8**-0.5, rel=0.01)
    assert found.shot_noise == pytest.approx(8**-0.5 / 10, rel=0.01)
    assert found.shots_needed == pytest.approx(100, abs=2)
    assert found.effective_rank == pytest.approx(8**0.5)
    assert found.signal is None


def test_effective_rank_counts_equal_eigenvalues():
    assert effective_rank(np.diag([3.0, 3, 3, 0, 0])) == pytest.approx(3)


def test_geometric_difference_has_closed_forms():
    gram, ones, identity = rbf_kernel(X, gamma=20), np.ones((9, 9)), np.eye(9)
    assert geometric_difference(gram, 5 * gram) == pytest.approx(1)
    assert geometric_difference(ones, identity) == pytest.approx(3)
    assert geometric_difference(identity, ones, ridge=0.01) == pytest.approx(10)
    with pytest.raises(InputError, match="give a ridge"):
        geometric_difference(identity, ones)


def test_gamma_minimises_the_difference():
    kernel = QuantumKernel(HE2(3, 2))
    found, root = diagnose(kernel, X), sqrtm(kernel(X) + 1e-10 * np.eye(len(X))).real

    def by_definition(gamma):
        inverse = np.linalg.inv(rbf_kernel(X, gamma=gamma) + found.ridge * np.eye(len(X)))
        return np.linalg.norm(root @ inverse @ root, 2) ** 0.5

    assert found.geometric_difference == pytest.approx(by_definition(found.gamma), rel=1e-4)
    assert found.geometric_difference < 1.01 * min(map(by_definition, np.logspace(-3, 3, 60)))


def test_the_shots_needed_give_a_tenth_of_the_spread():
    exact = QuantumKernel(HE2(4, 2))
    shots = diagnose(exact, X).shots_needed
    measured = QuantumKernel(HE2(4, 2), Shots(shots, 0), AllPairs(None))(X)
    assert (measured - exact(X))[PAIRS].std() == pytest.approx(exact(X)[PAIRS].std() / 10, rel=0.06)


@pytest.mark.parametrize("scale", [1, 3])
def test_the_signal_is_near_the_emulated_diagonal(scale):
    # As in the public runs from which the doubled loss is taken; twirls add pulses of their own.
    raw = {"readout": None, "equalize": False, "twirling": False}
    backend = Emulator("fez", None, noise_scale=scale, **raw)
    kernel = QuantumKernel(HE2(4, 3), backend, AllPairs(None))
    assert diagnose(kernel, X).signal == pytest.approx(kernel(X).diagonal().mean(), abs=0.06)


def test_each_fault_gets_its_remedy():
    many = np.random.default_rng(0).uniform(0, 2 * np.pi, (40, 12))
    concentrated = text(QuantumKernel(HE2(12, 3), Shots(100)), many)
    assert "is concentrated: lower the bandwidth" in concentrated
    assert "drowns the spread" in concentrated and "most pairs must be measured" in concentrated
    assert "scale the features" in text(QuantumKernel(HE2(2, 2)), X * 1e-9)
    sound = text(QuantumKernel(HE2(3, 2), Shots(4096)))
    assert "not concentrated" in sound and "is small" in sound and "ridge 0.001" in sound


def test_too_entangled_a_circuit_gets_what_the_calibration_says():
    found = diagnose(QuantumKernel(HE2(100, 5), IBM("fez")), X)
    assert found.spread is None and found.geometric_difference is None
    assert 0 < found.signal < 0.05
    assert "too entangled" in found.sentences()[0]
    assert "leaves no signal" in found.sentences()[1] and "projected" in found.sentences()[1]


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="only a QuantumKernel"):
        diagnose(RBF(), X)
    with pytest.raises(InputError, match="3 distinct points"):
        diagnose(QuantumKernel(HE2(2, 2)), X[[0, 1, 1, 0]])
