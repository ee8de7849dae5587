"""The real client against the stand-in, when nothing goes wrong."""

import os

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from qkfail import HE2, IQP, InputError, KernelSVC, Product, QuantumKernel, align
from qkfail.backends import IBM, Emulator
from qkfail.backends.devices.compilation import pack
from qkfail.backends.devices.device import load_device
from qkfail.circuits.template import without_cancelling_gates
from qkfail.kernels import AllPairs
from qkfail.learning import alignment_price

X = np.random.default_rng(1).uniform(0, np.pi, (60, 3))
RAW = AllPairs(repair=None)


def scores(estimate, exact):
    """Without the bias that `stderr` allows for, since the stand-in has no hidden errors here."""
    return ((estimate.values - exact) / np.sqrt(estimate.unrepaired.variance))[
        np.triu_indices(len(exact), 1)
    ]


def test_a_packed_matrix_on_fez_equals_the_exact_one_within_its_error_bars(lab):
    points, embedding = 0.4 * X[:45], HE2(6, 3)
    kernel, exact = (
        QuantumKernel(embedding, lab.backend("fez"), RAW),
        QuantumKernel(embedding)(points),
    )
    price = kernel.price(points)
    assert not lab.standin.jobs
    z = scores(kernel.estimate(points), exact)
    assert 0.9 < z.std() < 1.1
    assert abs(z.mean()) < 0.3

    (job,) = lab.standin.jobs
    assert len(job.pubs[0]) >= 13
    assert max(patch.cz for patch in job.pubs[0].values()) <= 100
    assert (price.circuits, price.jobs, price.executions) == (1035, 1, lab.standin.executions)
    assert price.seconds == pytest.approx(job.billed, rel=0.05)
    assert job.billed < price.pessimistic_seconds <= job.cost
    assert job.batch is None

    # The same outcomes, without their corrections, are far off; and redoing them is free.
    for options in {"readout": None, "equalize": False}, {"equalize": False}:
        uncorrected = QuantumKernel(embedding, lab.backend("fez", **options), RAW)
        assert np.abs(scores(uncorrected.estimate(points), exact)).mean() > 3
    assert len(lab.standin.jobs) == 1
    assert kernel.price(points).seconds == 0


def test_patches_keep_apart():
    device = load_device("fez")
    patches = pack(device, without_cancelling_gates(HE2(6, 3).template(3)))
    owner = {qubit: i for i, patch in enumerate(patches) for qubit in patch.qubits}
    assert len(owner) == 6 * len(patches) >= 6 * 13
    for _, qubits in device.gates:
        assert len({owner[qubit] for qubit in qubits if qubit in owner}) <= 1


@pytest.mark.parametrize("readout", ["exact", pytest.param("m3", marks=pytest.mark.m3)])
def test_each_patch_is_corrected_with_its_own_lopsided_readout(lab, readout):
    lab.standin.gate_noise = False
    backend = lab.backend(readout=readout, equalize=False, shots=8192)

    def drift():  # after the patches are chosen, so only the job's own calibration can know
        for qubit in range(20):
            lab.standin.devices["ibm_small"].set_readout(qubit, 0.005 * qubit, 0.2 - 0.01 * qubit)

    lab.standin.on("POST", "/jobs", drift)
    lab.assert_right_and_paid_once(QuantumKernel(lab.embedding, backend, RAW).estimate(lab.X))


def test_a_circuit_wider_than_a_byte_is_decoded(lab):
    points, embedding = 0.2 * X[:6], IQP(10, 1)
    lab.standin.gate_noise = False
    estimate = QuantumKernel(embedding, lab.backend(shots=4096), RAW).estimate(points)
    assert np.abs(scores(estimate, QuantumKernel(embedding)(points))).max() < 4


def test_a_grid_search_a_rerun_and_new_points_pay_for_each_pair_once(lab):
    points, y = X[:, :2], np.linalg.norm(X[:, :2] - 1.5, axis=1) > 1.2
    model = KernelSVC(QuantumKernel(lab.embedding, lab.backend()))
    search = GridSearchCV(model, {"C": [0.1, 1, 10, 100, 1000]}, error_score="raise")
    search.fit(points[:40], y[:40])
    assert list(lab.paid_pairs().values()) == [1] * 780
    requests = len(lab.standin.requests)
    scores = search.cv_results_["mean_test_score"]
    np.testing.assert_array_equal(
        search.fit(points[:40], y[:40]).cv_results_["mean_test_score"], scores
    )
    lab.kernel(service=None, max_seconds=None)(points[:40][::-1])  # needs no account or budget
    assert len(lab.standin.requests) == requests

    assert lab.kernel().price(points[:50]).circuits == 10 * 40 + 55
    lab.kernel()(points[:50])
    assert list(lab.paid_pairs().values()) == [1] * (780 + 445)
    assert search.score(points[40:], y[40:]) >= 0.85


def test_no_change_reuses_an_old_result(lab):
    lab.kernel()(lab.X)
    nudged = lab.X.copy()
    nudged[0, 0] = np.nextafter(nudged[0, 0], 9)
    assert lab.kernel().price(nudged).circuits == 8
    changes = {
        "embedding__theta": lab.embedding.theta + 1e-12,
        "embedding__depth": 3,
        "bandwidth": 1.001,
        "backend__device": "ibm_fez",
        "backend__shots": 1023,
        "backend__twirling": True,
        "backend__dynamical_decoupling": True,
        "backend__copies": 2,
    }
    for name, value in changes.items():
        kernel = QuantumKernel(HE2(2, 2), lab.backend()).set_params(**{name: value})
        assert kernel.price(lab.X).circuits == 36, name


def test_a_top_up_is_new_shots_in_one_job_and_is_kept(lab):
    first = lab.kernel().estimate(lab.X)
    more = first.top_up(3)
    assert (len(lab.standin.jobs), set(lab.paid_pairs().values())) == (2, {4})
    assert (more.entry_shots == 4096).all()
    assert more.stderr.mean() < 0.6 * first.stderr.mean()
    np.testing.assert_array_equal(lab.kernel().estimate(lab.X).top_up(3).values, more.values)
    assert len(lab.standin.jobs) == 2


def test_rows_and_their_training_matrix_are_sent_together(lab):
    kernel = QuantumKernel(lab.embedding, lab.backend(), AllPairs(depolarizing="split"))
    assert kernel.price(lab.X[:2], lab.X[2:]).circuits == 21 + 12 + 2
    assert kernel.estimate(lab.X[:2], lab.X[2:]).shots == 35 * 1024
    assert len(lab.standin.jobs) == 1


def test_several_jobs_share_one_batch_which_is_closed(lab, small_jobs):
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    assert len(lab.standin.jobs) > 1
    (batch,) = {job.batch for job in lab.standin.jobs}
    assert ("PATCH", f"/sessions/{batch}") in lab.standin.requests


@pytest.mark.parametrize("options", [{"twirling": True}, {"dynamical_decoupling": "XY4"}], ids=str)
def test_twirling_and_decoupling(lab, options):
    kernel = lab.kernel(shots=1000, copies=2, **options)
    price, estimate = kernel.price(lab.X[:4]), kernel.estimate(lab.X[:4])
    assert np.abs(scores(estimate, QuantumKernel(lab.embedding)(lab.X[:4]))).max() < 4
    assert (estimate.entry_shots == 1000).all()
    assert lab.standin.executions == price.executions
    assert lab.standin.jobs[0].shots == (50 if "twirling" in options else 1000)


def test_alignment_uses_the_simulator_unless_told_otherwise(lab):
    y, kernel = lab.X[:, 0] > np.median(lab.X[:, 0]), lab.kernel()
    trained = align(kernel, lab.X, y, steps=20).kernel
    assert isinstance(trained.backend, IBM)
    assert not np.allclose(trained.embedding.theta, kernel.embedding.theta)
    assert (
        alignment_price(QuantumKernel(HE2(6, 3), IBM("fez")), X, parameters=["theta"]).circuits
        > 720_000
    )
    with pytest.raises(InputError, match="over budget"):
        align(kernel, lab.X, y, on_device=True)
    assert not lab.standin.jobs

    options = {"steps": 3, "batch_size": 3, "method": "spsa"}
    price = alignment_price(kernel, lab.X, **options)
    first, again = (align(kernel, lab.X, y, on_device=True, **options) for _ in range(2))
    assert len(lab.standin.jobs) == price.jobs == 5
    assert lab.standin.executions == pytest.approx(price.executions, rel=0.1)
    assert first.alignment == again.alignment


def test_the_emulator_rehearses_the_packed_plan():
    points, embedding = 0.5 * X, HE2(4, 2)
    exact = QuantumKernel(embedding)(points)
    packed = QuantumKernel(embedding, Emulator("fez", 1024, 0, packed=True), RAW)
    estimate = packed.estimate(points)
    assert 0.9 < scores(estimate, exact).std() < 1.2
    np.testing.assert_array_equal(packed(points[:9], points[9:]), estimate.values[:9, 9:])
    lone = QuantumKernel(embedding, Emulator("fez", 1024, 0, equalize=False), RAW).estimate(points)
    assert scores(lone, exact).std() > 1.3


@pytest.mark.qpu
def test_a_real_device():
    """About five QPU seconds, on the saved account. Running it again costs nothing."""
    points = [[0.0, 0.0], [0.8, 0.4], [2.5, 2.0]]
    backend = IBM(os.environ["QKFAIL_SMOKE_DEVICE"], 1024, max_seconds=15, ledger="smoke.sqlite")
    gram = QuantumKernel(Product(2), backend)(points)
    np.testing.assert_allclose(gram, QuantumKernel(Product(2))(points), atol=0.1)
