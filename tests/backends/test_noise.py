"""Emulator against Aer, Aer against Qiskit's own device model, and both against closed forms."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import RXGate
from qiskit.quantum_info import PTM, SuperOp, pauli_basis
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, coherent_unitary_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy import stats

from qkfail import HE2, IQP, InputError, Product, QuantumKernel, TooLargeError
from qkfail.backends import Aer, Emulator, Shots
from qkfail.backends.devices.compilation import Compiled
from qkfail.backends.devices.device import load_device
from qkfail.backends.devices.faults import Fault
from qkfail.backends.devices.jobs import Suppression
from qkfail.backends.devices.noise import Noise
from qkfail.backends.simulators.aer import aer_error
from qkfail.backends.simulators.factorised import NoisyPatch
from qkfail.circuits import Template
from qkfail.kernels import AllPairs
from qkfail.simulation.arrays import CPU

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).uniform(0, 1.5, (5, 3))
EMBEDDINGS = {"he2": HE2(4, 2), "iqp": IQP(3, 2), "own": ROOT / "circuits" / "ring.qasm"}


SETTINGS = {
    "calibration": {"model": "calibration"},
    "twirled": {},
    "plain": {"twirling": False},
    "decoupled": {"twirling": False, "dynamical_decoupling": "XY4"},
}


def estimate(embedding, backend, points=X, equalize=False):
    """By default with raw values, which show the noise itself."""
    if "equalize" in backend.get_params():
        backend.set_params(equalize=equalize)
    return QuantumKernel(embedding, backend, AllPairs(repair=None)).estimate(points)


def agreement(a, b):
    """The chance of two estimates differing this much by shot noise alone."""
    z = ((a.values - b.values) / np.hypot(a.unrepaired.variance**0.5, b.unrepaired.variance**0.5))[
        np.triu_indices(len(a.values))
    ]
    return stats.chi2.sf(z @ z, len(z))


@pytest.mark.parametrize(
    ("device", "readout", "setting"),
    [("fez", "exact", setting) for setting in SETTINGS]
    + [("sherbrooke", None, "calibration"), ("sherbrooke", None, "twirled")],
)
@pytest.mark.parametrize("embedding", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_emulator_agrees_with_aer_unless_its_noise_is_wrong(embedding, device, readout, setting):
    def run(kind, shots=8192, **wrong):  # one circuit has only so many twirls, but repeats add more
        backend = kind(device, shots, 0, readout, **SETTINGS[setting] | wrong)
        return estimate(embedding, backend).top_up(10**4)

    referee = run(Aer)
    assert agreement(referee, run(Emulator)) > 1e-3
    assert agreement(referee, run(Emulator, None)) > 1e-3
    for wrong in {"noise_scale": 1.1}, {"relaxation": False}, {"gate_noise": False}:
        assert agreement(referee, run(Emulator, **wrong)) < 1e-6
    assert (agreement(referee, run(Emulator, chip=1)) < 1e-6) == (setting != "calibration")


def test_emulator_and_aer_correct_alike():
    referee, emulated = (
        estimate(HE2(4, 2), kind("fez", 10**8, 0, twirling=False), equalize=True)
        for kind in (Aer, Emulator)
    )
    assert agreement(referee, emulated) > 1e-3
    np.testing.assert_allclose(referee.stderr, emulated.stderr, rtol=0.05)


def test_a_waiting_qubit_decays_and_turns_unless_it_is_decoupled():
    # Qubit 0 waits in |+> while qubit 1 takes 100 pulses.
    circuit = QuantumCircuit(2)
    circuit.sx(0)
    circuit.cz(0, 1)
    for _ in range(100):
        circuit.x(1)
    circuit.cz(0, 1)
    circuit.sx(0)
    circuit.rz(x := Parameter("x"), 1)
    patch = Compiled((0, 1), Template(circuit, (x,)), Template(QuantumCircuit(2), (x,)))
    device = load_device(
        {"qubits": 2, "t2_us": [20, 1e9], "one_qubit_ns": 50, "two_qubit_ns": 1e-3}
    )

    def coherence(**options):
        noisy = NoisyPatch(patch, Noise(device, **options), CPU)
        return 2 * noisy.diagonals(np.zeros((1, 1)))[0, 1] - 1

    pulses, wait = 0.05 / 20, 5 / 20  # in units of T2; the last pulse's own decay is along Z
    assert coherence(model="calibration") == pytest.approx(np.exp(-pulses), abs=1e-3)
    turns = np.arccos([coherence(chip=chip) / np.exp(-pulses - wait) for chip in range(200)])
    assert np.sqrt(np.mean(turns**2)) == pytest.approx(2 * np.pi * 12e3 * 5e-6, rel=0.2)
    decoupled = coherence(suppression=Suppression(decoupling="XX"))
    assert decoupled == pytest.approx(np.exp(-pulses - wait), abs=2e-3)


def test_a_twirled_fault_is_the_mean_over_its_twirls():
    fault = Fault((0, 1), ((1.0, 0.7), (2.0, 1.5)), 0.03, 0.1, (0.2, -0.3, 0.1))
    channel = SuperOp(aer_error(fault))
    np.testing.assert_allclose(fault.transfer_matrix(), PTM(channel).data, atol=1e-12)
    twirls = [SuperOp(p).compose(channel).compose(SuperOp(p)) for p in pauli_basis(2)]
    mean = sum(PTM(each).data for each in twirls) / 16
    np.testing.assert_allclose(replace(fault, is_twirled=True).transfer_matrix(), mean, atol=1e-12)


def test_the_chip_draws_the_hidden_errors_and_the_seed_only_the_shots():
    def values(seed, chip, shots=None):
        return estimate(HE2(3, 2), Emulator("fez", shots, seed, chip=chip)).values

    np.testing.assert_array_equal(values(0, 0), values(1, 0))
    assert np.abs(values(0, 0) - values(0, 1)).max() > 1e-3
    assert np.abs(values(0, 0, 100) - values(1, 0, 100)).max() > 1e-3


def test_emulator_equals_qiskits_own_model_of_a_device():
    device, embedding = FakeManilaV2(), IQP(3, 2)
    backend = Emulator(device, shots=None, readout_noise=False, model="calibration")
    compiled = backend.compile(embedding.template(3))
    first, second = sorted(X[:2].tolist())
    bound = compiled.circuit.assign_parameters([*first, *second])
    circuit = QuantumCircuit(5).compose(bound, compiled.qubits)
    circuit.save_probabilities(compiled.qubits)
    simulator = AerSimulator(method="density_matrix", noise_model=NoiseModel.from_backend(device))
    expected = simulator.run(circuit).result().data()["probabilities"][0]
    assert estimate(embedding, backend).values[0, 1] == pytest.approx(expected, abs=1e-9)


def test_trajectories_agree_with_the_emulator():
    # Too few shots to pay for a density matrix, so Aer draws each one, readout included.
    device = {"qubits": 7, "two_qubit_error": 0.02, "read_0_as_1": 0.08, "read_1_as_0": 0.01}
    embedding, points = HE2(7, 2), 0.1 * np.random.default_rng(0).random((7, 3))
    textbook = SETTINGS["calibration"]
    sampled = estimate(embedding, Aer(device, 30, 0, None, **textbook), points)
    expected = estimate(embedding, Emulator(device, None, 0, None, **textbook), points)
    assert agreement(sampled, expected) > 1e-3
    assert (
        agreement(sampled, estimate(embedding, Emulator(device, None, **textbook), points)) < 1e-6
    )


@pytest.mark.parametrize("readout", [None, "exact", pytest.param("m3", marks=pytest.mark.m3)])
@pytest.mark.parametrize("kind", [Emulator, Aer])
def test_readout_error_has_its_closed_form_and_is_corrected(kind, readout):
    device = {"qubits": 1, "read_0_as_1": 0.02, "read_1_as_0": 0.15}
    true = np.cos((X[:, :1] - X[:, 0]) / 2) ** 2
    expected = true if readout else 0.98 * true + 0.15 * (1 - true)
    measured = estimate(Product(1), kind(device, 10**8, 0, readout, model="calibration"), X[:, :1])
    np.testing.assert_allclose(measured.values, expected, atol=3e-4)


def test_the_two_directions_of_a_devices_readout_are_kept_apart():
    backend = Emulator(
        device := FakeManilaV2(),
        None,
        readout=None,
        gate_noise=False,
        relaxation=False,
        model="calibration",
    )
    known = device.properties().qubit_property(*backend.compile(Product(1).template(1)).qubits)
    gram = estimate(Product(1), backend, [[0], [np.pi]]).values
    assert gram[0] == pytest.approx(
        [1 - known["prob_meas1_prep0"][0], known["prob_meas0_prep1"][0]]
    )


@pytest.mark.parametrize("embedding", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_each_part_of_the_noise_switches_off(embedding):
    def values(**options):
        return estimate(embedding, Emulator("fez", None, readout=None, **options)).values

    exact, off = QuantumKernel(embedding)(X), ("gate_noise", "relaxation", "readout_noise")
    np.testing.assert_allclose(values(noise_scale=0), exact, atol=1e-9)
    np.testing.assert_allclose(values(**dict.fromkeys(off, False)), exact, atol=1e-9)
    for part in off:
        assert values()[0, 0] + 1e-3 < values(**{part: False})[0, 0] < 1


@pytest.mark.parametrize(
    ("kind", "readout", "count"),
    [(Shots, None, 90), (Emulator, None, 90), (Emulator, "exact", 90), (Aer, "exact", 70)],
)
def test_intervals_cover_the_truth_95_times_in_100(kind, readout, count):
    embedding, points = HE2(3, 1), np.random.default_rng(1).uniform(0, np.pi, (count, 3))
    if kind is Shots:
        backend, truth = Shots(1024, 0), QuantumKernel(embedding)(points)
    else:
        backend = kind("fez", 1024, 0, readout, noise_scale=3)
        truth = estimate(embedding, Emulator("fez", None, 0, readout, noise_scale=3), points).values
    measured = estimate(embedding, backend, points)
    covered = np.abs(measured.values - truth) <= 1.96 * measured.stderr
    assert 0.93 <= covered[np.triu_indices(count, 1)].mean() <= 0.97


def test_aer_runs_a_simulators_own_noise_model_and_emulator_says_so():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(coherent_unitary_error(RXGate(0.5).to_matrix()), "sx")
    model.add_all_qubit_readout_error(ReadoutError([[0.97, 0.03], [0.1, 0.9]]))
    device, points = AerSimulator(noise_model=model), [[0.0], [1.0]]
    backend = Aer(device, 20_000, 0)
    circuit = backend.compile(Product(1).template(1)).circuit.assign_parameters([0, 1])
    circuit.save_probabilities()
    expected = device.run(circuit, shots=1).result().data()["probabilities"][0]
    assert abs(expected - np.cos(0.5) ** 2) > 0.05
    assert estimate(Product(1), backend, points).values[0, 1] == pytest.approx(expected, abs=0.015)
    with pytest.raises(InputError, match=r"cannot factorise.*use Aer"):
        estimate(Product(1), Emulator(device), points)
    with pytest.raises(InputError, match="cannot be scaled"):
        estimate(Product(1), Aer(device, noise_scale=2), points)


def test_emulator_names_aer_where_it_would_need_every_bit_string():
    with pytest.raises(TooLargeError, match="the Aer backend"):
        estimate(HE2(18, 1), Emulator("fez", readout="m3"))


@pytest.mark.parametrize("kind", [Emulator, Aer])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "fes"}, "unknown device 'fes': did you mean fez"),
        ({"device": 7}, "device must be"),
        ({"device": "missing.toml"}, "cannot read missing.toml"),
        ({"device": {"qubits": 2}}, "needs 3 qubits, but the profile has only 2"),
        ({"device": {"qubits": 3, "two_qubit_error": [0, 1]}}, "only 2 that work"),
        ({"device": {"qubits": 3, "t1": 5}}, "unknown key 't1'"),
        ({"device": {"qubits": 3, "read_0_as_1": [0.1]}}, "one number or 3"),
        ({"device": {"qubits": 3, "coupling": [[0, 3]]}}, "must join two of qubits 0 to 2"),
        ({"model": "textbook"}, "model must be one of"),
        ({"chip": -1}, "chip must be"),
        ({"equalize": "yes"}, "equalize must be one of"),
        ({"twirling": 2}, "twirling must be one of"),
        ({"dynamical_decoupling": "YY"}, "dynamical_decoupling must be one of"),
        ({"readout": "best"}, "readout must be one of"),
        ({"noise_scale": -1}, "must not be negative"),
        ({"noise_scale": 1000}, "too noisy to correct"),
        ({"noise_scale": 1000, "readout": None, "relaxation": False}, "no signal is left"),
    ],
)
def test_bad_settings_are_refused(kind, options, message):
    with pytest.raises(InputError, match=message):
        QuantumKernel(HE2(3, 2), kind(**{"device": "fez", "seed": 0} | options))([*X, *(X + 1)])
