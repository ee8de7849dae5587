"""Default settings against the exact kernel, on chips whose calibration hides their errors."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qkfail import HE2, IQP, QuantumKernel
from qkfail.backends import IBM, Aer, Emulator, Sampler
from qkfail.backends.ibm import tracker
from qkfail.kernels import AllPairs, Anchors, BitFlips, Landmarks, Projected

CIRCUITS = {"he2": HE2(4, 3), "iqp": IQP(4, 2)}


def points(count, seed=0, spread=2.0):
    return np.random.default_rng(seed).uniform(0, spread, (count, 3))


def judged(embedding, backend, X):
    """The RMSE of the matrix, and the share of its entries that their 95% intervals hold."""
    estimate, exact = QuantumKernel(embedding, backend).estimate(X), QuantumKernel(embedding)(X)
    is_held = np.abs(estimate.measured - exact) <= 1.96 * estimate.stderr
    return rmse(estimate.values, exact), is_held[np.triu_indices(len(X))].mean()


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize("embedding", CIRCUITS.values(), ids=CIRCUITS)
def test_through_the_real_client(embedding, standin, monkeypatch):
    monkeypatch.setattr(tracker, "SECOND", 0.001)
    standin.hide_errors(seed=0)
    backend = IBM("ibm_fez", 4096, max_seconds=600, service=standin.service())
    error, held = judged(embedding, backend, points(20))
    assert error <= 0.025
    assert 0.88 <= held <= 0.98


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("shots", [1024, 8192])
@pytest.mark.parametrize("embedding", CIRCUITS.values(), ids=CIRCUITS)
def test_on_the_emulator(embedding, shots, packed):
    for chip, device in enumerate(["fez", "kingston"]):
        backend = Emulator(device, shots, chip, chip=chip, packed=packed)
        assert 0.88 <= judged(embedding, backend, points(30, chip))[1] <= 0.98


def test_each_step_of_the_pipeline_lowers_the_error():
    embedding, X = HE2(6, 3), points(20)
    exact = QuantumKernel(embedding)(X)
    steps = {"equalize": False, "twirling": False}, {"twirling": False}, {"equalize": "rescale"}, {}
    errors = [
        np.mean(
            [
                rmse(QuantumKernel(embedding, backend, AllPairs(None))(X), exact)
                for backend in (Emulator("fez", None, chip=chip, **options) for chip in range(3))
            ]
        )
        for options in steps
    ]
    assert (np.array(errors[1:]) < 0.7 * np.array(errors[:-1])).all()


def test_a_weak_diagonal_is_only_rescaled():
    def values(**options):
        backend = Emulator("fez", None, noise_scale=12, readout_noise=False, **options)
        return QuantumKernel(HE2(4, 3), backend, AllPairs(None))(points(4))

    assert values(equalize=False).diagonal().max() < 0.3
    np.testing.assert_allclose(values(), values(equalize="rescale"), atol=1e-12)


def test_more_shots_do_not_shrink_the_bias():
    estimate = QuantumKernel(IQP(4, 2), Emulator("fez", 1024, 0)).estimate(points(12))
    more = estimate.top_up(1000)
    assert more.unrepaired.variance.mean() < estimate.unrepaired.variance.mean() / 100
    assert more.unrepaired.bias.mean() == pytest.approx(estimate.unrepaired.bias.mean(), rel=0.1)
    assert 0.5 < rmse(more.measured, QuantumKernel(IQP(4, 2))(points(12))) / more.error < 2


@pytest.mark.parametrize("kind", [Aer, Sampler])
def test_other_device_backends_correct_by_the_diagonal_too(kind):
    model = NoiseModel(["rz", "sx", "x", "cz"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.04, 2), "cz")
    device, X = AerSimulator(noise_model=model, seed_simulator=0), points(4, spread=1)
    options = {"seed": 0} if kind is Aer else {"max_shots": 10**6}
    exact = QuantumKernel(HE2(3, 2))(X)
    raw, corrected = (
        QuantumKernel(HE2(3, 2), kind(device, 2000, equalize=equalize, **options)).estimate(X)
        for equalize in (False, True)
    )
    assert rmse(corrected.measured, exact) < rmse(raw.measured, exact) / 4
    assert (np.abs(corrected.measured - exact) < 3 * corrected.stderr).all()


@pytest.mark.parametrize("scheme", [Anchors(40), Landmarks(24), Projected(1.0)], ids=repr)
def test_a_schemes_error_counts_what_many_shots_leave(scheme):
    embedding, X = HE2(4, 3), points(100, spread=1)
    exact = QuantumKernel(embedding, scheme=None if scheme.estimates_fidelity else scheme)(X)
    estimate = QuantumKernel(embedding, Emulator("fez", 10**6, 0), scheme).estimate(X)
    assert 0.4 < rmse(estimate.values, exact) / estimate.error < 1.6


@pytest.mark.parametrize("flips", [0, 1])
def test_bit_flips_count_the_noise_that_they_leave_in(flips):
    embedding, scheme, X, new = IQP(4, 2), BitFlips(flips, None), points(20), points(8, seed=1)
    kernel = QuantumKernel(embedding, Emulator("kingston", 4096, 0, chip=2), scheme)
    exact = QuantumKernel(embedding, scheme=scheme)
    assert kernel.estimate(X).error == pytest.approx(rmse(kernel(X), exact(X)), rel=0.35)
    rows = kernel.estimate(new, X)
    assert (np.abs(rows.measured - exact(new, X)) <= 1.96 * rows.stderr).mean() >= 0.88
    assert exact.estimate(X).error == 0
