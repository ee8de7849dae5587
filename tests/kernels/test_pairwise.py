"""Kernels in scikit-learn's estimators, many of which call them on one pair of rows at a time."""

import numpy as np
import pytest
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.semi_supervised import LabelPropagation, LabelSpreading
from sklearn.svm import SVR, NuSVC, OneClassSVM

from qkfail import HE2, RBF, InputError, Product, QuantumKernel
from qkfail.backends import IBM, Shots
from qkfail.kernels import AllPairs, Anchors, BitFlips, KernelProduct, KernelSum, Projected
from qkfail.simulation import vectors

X, NEW = np.split(np.random.default_rng(0).uniform(0, 2, (16, 2)), [12])
y = (X.sum(axis=1) > 2).astype(int)
QUANTUM = QuantumKernel(Product(2), bandwidth=0.8)


def differences(A, B):
    return A[:, None] - B if A.ndim == 2 else A - B


def cosines(A, B):
    return np.prod(np.cos(0.4 * differences(A, B)) ** 2, axis=-1)


def gaussian(A, B):
    return np.exp(-np.sum(differences(A, B) ** 2, axis=-1))


KERNELS = {
    "quantum": (QUANTUM, cosines),
    "classical": (RBF(), gaussian),
    "combined": (
        KernelSum([RBF(), KernelProduct([QUANTUM, RBF()], [2, 1])], [0.3, 1], [2, 1]),
        lambda A, B: 0.3 * gaussian(2 * A, 2 * B) + cosines(A, B) ** 2 * gaussian(A, B),
    ),
}
USES = {
    "pairwise_kernels": lambda k: pairwise_kernels(NEW, X, k, n_jobs=2),
    "KernelPCA": lambda k: KernelPCA(3, kernel=k).fit(X).transform(NEW),
    "KernelRidge": lambda k: KernelRidge(kernel=k).fit(X, y).predict(NEW),
    "Nystroem": lambda k: Nystroem(k, n_components=4, random_state=0).fit(X).transform(NEW),
    "SpectralClustering": lambda k: SpectralClustering(2, affinity=k).fit(X).affinity_matrix_,
    "SVR": lambda k: SVR(kernel=k).fit(X, y).predict(NEW),
    "NuSVC": lambda k: NuSVC(kernel=k).fit(X, y).decision_function(NEW),
    "OneClassSVM": lambda k: OneClassSVM(kernel=k).fit(X).decision_function(NEW),
    "LabelSpreading": lambda k: LabelSpreading(k).fit(X, y).predict_proba(NEW),
    "LabelPropagation": lambda k: LabelPropagation(k).fit(X, y).predict_proba(NEW),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(("kernel", "formula"), KERNELS.values(), ids=KERNELS)
def test_an_estimator_gives_what_it_does_with_the_formula(kernel, formula, use):
    np.testing.assert_allclose(use(kernel), use(formula), atol=1e-7)


def test_each_row_is_simulated_once_and_again_after_a_change(monkeypatch):
    simulated, simulate = [], vectors.simulate
    monkeypatch.setattr(vectors, "simulate", lambda *job: simulated.append(job) or simulate(*job))
    kernel = QuantumKernel(HE2(3, 2, seed=41))
    for change in {}, {"bandwidth": 0.5}, {"embedding__seed": 42}:
        kernel.set_params(**change)
        np.testing.assert_allclose(pairwise_kernels(X, metric=kernel), kernel(X), atol=1e-12)
    assert [len(rows) for _, rows, *_ in simulated] == 3 * ([1] * len(X) + [len(X)])


@pytest.mark.parametrize(
    ("scheme", "unrepaired"),
    [(None, AllPairs(None)), (BitFlips(1), BitFlips(1, None)), (Projected(1), Projected(1))],
    ids=repr,
)
def test_a_simulated_pair_is_its_entry_as_measured(scheme, unrepaired):
    kernel, whole = (QuantumKernel(HE2(2, 2), Shots(500, seed=0), s) for s in (scheme, unrepaired))
    np.testing.assert_allclose(pairwise_kernels(X[:4], metric=kernel), whole(X[:4]), atol=1e-12)


@pytest.mark.parametrize(
    "scheme", [Anchors(5), Projected(), BitFlips(), AllPairs(depolarizing="average")], ids=repr
)
def test_a_scheme_that_learns_from_the_training_set_refuses_a_pair(scheme):
    with pytest.raises(InputError, match=r"needs the whole training set.*precomputed"):
        QuantumKernel(HE2(2, 2), Shots(), scheme)(X[0], X[1])


def test_a_device_gets_no_job_for_a_pair(standin):
    backend = IBM("ibm_small", max_seconds=1000, service=standin.service())
    paid = QuantumKernel(Product(2), backend, AllPairs(repair=None))
    for kernel in paid, KernelSum([RBF(), paid]):
        with pytest.raises(InputError, match=r"a job of its own.*precomputed"):
            KernelRidge(kernel=kernel).fit(X, y)
    assert not standin.jobs


@pytest.mark.parametrize("kernel", [QUANTUM, RBF()], ids=repr)
def test_bad_rows_are_refused(kernel):
    assert kernel([0, 1], (0, 1)) == pytest.approx(1)
    for other, message in ([1], "same features"), ([1, np.nan], "NaN"), (X, "X must be 2-D"):
        with pytest.raises(InputError, match=message):
            kernel([0, 1], other)
