"""The emulator's tensor networks, against its whole Pauli vectors and against closed forms."""

from itertools import pairwise

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from scipy import stats

from qkfail import HE2, IQP, ZZ, InputError, Product, QuantumKernel, TooLargeError
from qkfail.backends import Emulator, Request, Side
from qkfail.backends.simulators import emulator, wide
from qkfail.circuits import Template
from qkfail.kernels import AllPairs, BitFlips, Projected
from qkfail.simulation.paulis.layout import Layout
from qkfail.simulation.paulis.network import Accuracy

ERRORS = {
    "one_qubit_error": 0.001,
    "two_qubit_error": 0.01,
    "t1_us": 60,
    "t2_us": 40,
    "one_qubit_ns": 30,
    "two_qubit_ns": 100,
    "read_0_as_1": 0.01,
    "read_1_as_0": 0.03,
}
SHAPES = {
    "line": [*pairwise(range(7))],
    "ring": [*pairwise(range(7)), (0, 6)],
    "tree": [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5), (5, 6)],
    "ring with a branch": [*pairwise(range(7)), (0, 4)],
}
SETTINGS = {
    "calibration": {"model": "calibration"},
    "twirled": {},
    "plain": {"twirling": False},
    "very noisy": {"twirling": False, "noise_scale": 4},
}
X = np.random.default_rng(0).uniform(-0.3, 0.3, (12, 3))


def device(width, coupling="ring"):
    listed = coupling if isinstance(coupling, str) else [list(pair) for pair in coupling]
    return {"qubits": width, "coupling": listed, **ERRORS}


def random_side(couplers, rows=3, layers=2):
    """Turns that depend on the point, between layers of random gates on the couplers."""
    rng, x = np.random.default_rng(len(couplers)), ParameterVector("x", 7)
    circuit = QuantumCircuit(7)
    for layer in range(layers + 1):
        for qubit in range(7):
            circuit.ry(x[qubit] + rng.uniform(0, 6), qubit)
        for a, b in rng.permutation(couplers).tolist() if layer < layers else ():
            circuit.cx(b, a) if rng.random() < 0.3 else circuit.rzz(rng.uniform(0, 3), a, b)
    return Side(Template(circuit, tuple(x)), rng.uniform(-0.2, 0.2, (rows, 7)))


@pytest.fixture
def both_routes(monkeypatch):
    """Run requests on whole Pauli vectors, and then on networks."""

    def run(backend, requests):
        dense = backend.run(requests)
        with monkeypatch.context() as patch:
            patch.setattr(emulator, "is_cheaper_wide", lambda *_: True)
            return zip(dense, backend.run(requests), strict=True)

    return run


def estimate(embedding, backend, points=X, scheme=None):
    return QuantumKernel(embedding, backend, scheme or AllPairs(repair=None)).estimate(points)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_networks_give_the_dense_values_within_their_stated_error(both_routes, shape, setting):
    side = random_side(SHAPES[shape])
    backend = Emulator(device(7, SHAPES[shape]), None, equalize=False, **SETTINGS[setting])
    requests = [Request(side, side), Request(side, None, outcome="marginals")]
    for dense, network in both_routes(backend, requests):
        assert np.median(np.abs(dense.mean)) > 0.02
        np.testing.assert_allclose(network.mean, dense.mean, rtol=0, atol=1e-6)
        assert (np.abs(network.mean - dense.mean) <= network.bias + 1e-12).all()
        assert 0 < network.bias.max() < 1e-4


@pytest.mark.parametrize("shape", ["line", "ring", "tree"])
def test_bit_flips_are_the_dense_ones(both_routes, shape):
    side = random_side(SHAPES[shape], rows=2)
    backend = Emulator(device(7, SHAPES[shape]), None, twirling=False)
    ((dense, network),) = both_routes(backend, [Request(side, side, outcome="flips")])
    np.testing.assert_allclose(network.mean, dense.mean, rtol=0, atol=1e-6)
    assert (np.abs(network.mean - dense.mean) <= network.bias + 1e-12).all()


def test_rough_networks_serve_bit_flips_only_where_they_do_no_harm(monkeypatch):
    # These gates flip qubits in pairs, so the mean of t^ones dies away and then returns at t = -1.
    circuit, (x,) = QuantumCircuit(width := 60), ParameterVector("x", 1)
    for first in *range(0, width, 2), *range(1, width - 1, 2):
        circuit.rxx(x / (1 + 30 * (first % 2)), first, first + 1)
    side = Side(Template(circuit, (x,)), np.array([[0.0], [1.2]]))
    request, backend = Request(side, side, outcome="flips"), Emulator(device(width), None)
    backend.set_params(noise_scale=0.05)
    (quick,) = backend.run([request])
    monkeypatch.setattr(wide, "_ROUGH_CUTS", ())
    np.testing.assert_allclose(quick.mean, backend.run([request])[0].mean, rtol=0, atol=1e-7)


def test_the_stated_error_covers_a_harsh_truncation_and_survives_the_correction(
    both_routes, monkeypatch
):
    monkeypatch.setattr(wide, "_FINEST", Accuracy(1e-4, most_bond=8))
    side = random_side(SHAPES["line"])
    backend = Emulator(device(7, "line"), None, equalize="rescale")
    ((dense, network),) = both_routes(backend, [Request(side, side)])
    error = np.abs(network.mean - dense.mean)
    assert error.max() > 1e-5
    assert (error**2 < network.bias**2 - dense.bias**2).all()


def test_a_ring_that_never_forgets_its_start_is_summed_exactly():
    # A GHZ state has two branches of equal weight, and one lap would show only one.
    circuit, (x,) = QuantumCircuit(width := 16), ParameterVector("x", 1)
    circuit.ry(np.pi / 2 + x, 0)
    for qubit in range(width - 1):
        circuit.cx(qubit, qubit + 1)
    circuit.rzz(x, width - 1, 0)
    side = Side(Template(circuit, (x,)), angles := np.array([[0.0], [0.5], [1.0]]))
    backend = Emulator({"qubits": width, "coupling": "ring"}, None, equalize=False, shorten=False)
    expected = np.cos((angles - angles.T) / 2) ** 2
    np.testing.assert_allclose(backend.run([Request(side, side)])[0].mean, expected, atol=1e-9)


@pytest.mark.parametrize("packed", [False, True])
def test_shots_are_drawn_as_on_the_dense_route(both_routes, packed):
    side = random_side(SHAPES["line"], rows=6)
    backend = Emulator(device(16, "line"), 2000, 0, equalize="rescale", packed=packed)
    backend._answers = type("Forgetful", (dict,), {"setdefault": lambda *_: {}})()
    ((dense, network),) = both_routes(backend, [Request(side, side)])
    assert np.abs((network.mean - dense.mean) / dense.variance**0.5).max() < 0.3
    np.testing.assert_allclose(network.variance, dense.variance, rtol=0.02)


def test_a_product_of_156_qubits_has_its_closed_form_to_relative_accuracy():
    misread = {"qubits": 156, "read_0_as_1": 0.05, "read_1_as_0": 0.1}
    backend = Emulator(misread, None, readout=None, model="calibration", equalize=False)
    side = Side(Product(156).template(3), X[:3])
    stays = np.cos((X[:3, None] - X[:3]) / 2).repeat(52, axis=2) ** 2
    reads_zero = 0.95 * stays + 0.1 * (1 - stays)
    zero, flips = backend.run([Request(side, side), Request(side, side, outcome="flips")])
    assert zero.mean.max() < 1e-3
    np.testing.assert_allclose(zero.mean, reads_zero.prod(axis=2), rtol=1e-9)
    at_most = stats.poisson_binom.cdf(np.arange(157), 1 - reads_zero[0, 1])
    np.testing.assert_allclose(flips.mean[0, 1], at_most, atol=1e-7)


@pytest.mark.parametrize("scheme", [AllPairs(repair=None), Projected(), BitFlips(3, repair=None)])
def test_without_noise_a_wide_ring_gives_the_exact_kernel(scheme):
    embedding, backend = HE2(30, 2), Emulator({"qubits": 30, "coupling": "ring"}, None)
    exact = QuantumKernel(embedding, scheme=scheme)(X[:4])
    assert 0.05 < np.median(exact) < 0.999
    np.testing.assert_allclose(estimate(embedding, backend, X[:4], scheme).values, exact, atol=1e-6)


@pytest.mark.parametrize("packed", [False, True])
def test_the_error_bars_of_a_wide_run_hold(packed):
    embedding = HE2(20, 3)
    found = estimate(embedding, Emulator("fez", 20_000, 0, packed=packed))
    z = (found.measured - QuantumKernel(embedding)(X)) / found.stderr
    assert 0.4 < np.sqrt(np.mean(z**2)) < 1.6


@pytest.mark.parametrize("shots", [None, 1000])
def test_a_value_does_not_depend_on_its_batch_or_on_the_memory(shots, monkeypatch):
    def run(points):
        return estimate(ZZ(16, 2, "linear"), Emulator(device(16), shots, 0), points / 5).measured

    whole = run(X)
    np.testing.assert_allclose(run(X[3:7]), whole[3:7, 3:7], atol=1e-6)
    monkeypatch.setattr(wide, "_HELD_NUMBERS", 1)
    monkeypatch.setattr(wide, "_BATCH_ROWS", 5)
    np.testing.assert_allclose(run(X), whole, atol=1e-6)


def test_the_cheaper_route_is_taken():
    def is_wide(embedding, coupling):
        backend = Emulator(device(embedding.width, coupling))
        patch = backend.compile(embedding.template(3))
        return wide.is_cheaper_wide(patch, backend.noise(embedding.width))

    assert is_wide(HE2(10, 2), "ring")
    assert not is_wide(HE2(8, 1), "ring")
    assert not is_wide(HE2(9, 4), "ring")
    assert not is_wide(IQP(9, 1), "full")


def test_what_cannot_be_emulated_is_refused_with_its_cause():
    with pytest.raises(TooLargeError, match=r"too entangled .* 14 qubits, .* bond above 64"):
        estimate(HE2(14, 24), Emulator({"qubits": 14, "coupling": "ring"}), X[:2])
    with pytest.raises(TooLargeError, match="2 joined loops"):
        Layout(6, [*pairwise(range(6)), (0, 5), (0, 3)])
    with pytest.raises(TooLargeError, match="the exact readout"):
        estimate(HE2(30, 1), Emulator(device(30), readout="m3"), X[:2])


def test_a_faint_diagonal_is_refused_with_the_shots_that_would_do():
    def run(shots):
        return estimate(Product(100), Emulator(device(100), shots, 0), X / 3)

    with pytest.raises(InputError, match=r"no signal .* about \d+ times the shots") as refusal:
        run(16)
    run(32 * int(str(refusal.value).split("about ")[1].split()[0]))
