import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping, zz_feature_map
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeBelemV2, FakeFez, FakeSherbrooke

from qkfail import HE2, IQP, ZZ, Product, QuantumKernel
from qkfail.backends import Aer, Emulator, parse_backend
from qkfail.backends.devices.compilation import compile_for
from qkfail.backends.devices.device import load_device
from qkfail.backends.devices.routing import layers
from qkfail.circuits.template import Template, bound, with_basis_change, without_cancelling_gates
from qkfail.errors import InputError

X = np.random.default_rng(0).uniform(0, 3, (2, 3))
RAW = {"model": "calibration", "equalize": False}


def compiled_for(device, embedding):
    return compile_for(load_device(device), without_cancelling_gates(embedding.template(3)))


@pytest.mark.parametrize("embedding", [HE2(5, 3), IQP(4, 2), Product(3)], ids=repr)
@pytest.mark.parametrize(
    "make",
    [FakeFez, FakeSherbrooke, FakeBelemV2, lambda: GenericBackendV2(6, seed=0), AerSimulator],
)
def test_the_circuit_is_right_and_uses_only_working_gates(make, embedding):
    assert_right_and_runnable(make(), embedding)


def assert_right_and_runnable(device, embedding):
    compiled, theta = compiled_for(device, embedding), embedding.theta.ravel()
    values = dict(zip(compiled.parameters, [*X[0], *theta, *X[1], *theta], strict=True))
    circuit = compiled.circuit.assign_parameters(values, strict=False)
    expected = QuantumKernel(embedding)(X)[0, 1]
    assert Statevector(circuit).probabilities()[0] == pytest.approx(expected, abs=1e-9)
    for step in circuit:
        qubits = tuple(compiled.qubits[circuit.find_bit(qubit).index] for qubit in step.qubits)
        if step.name != "barrier":
            assert device.target.instruction_supported(step.name, qubits)
            assert getattr(device.target[step.name].get(qubits), "error", 0) < 0.1


def one_way_chip(gates):
    """Four qubits in a line, whose couplers work in one direction only."""
    couplers = [(0, 1), (2, 1), (2, 3)]
    chip = GenericBackendV2(4, [*gates], coupling_map=list(map(list, couplers)), seed=0)
    for pair in couplers:  # Qiskit draws errors of up to 1 for the gates that IBM does not have
        chip.target[gates[-1]][pair].error = 0.005
    return chip


@pytest.mark.parametrize(
    "gates", [["r", "cz"], ["rx", "ry", "rxx"], ["rz", "sx", "iswap"], ["u", "rzz"]], ids="-".join
)
def test_any_universal_set_of_gates_is_compiled_to_and_simulated(gates):
    device, embedding = one_way_chip(gates), IQP(3, 1)
    assert_right_and_runnable(device, embedding)
    emulated = QuantumKernel(embedding, Emulator(device, None, **RAW)).estimate(X).measured
    sampled = QuantumKernel(embedding, Aer(device, 10**6, seed=0, **RAW)).estimate(X)
    assert (np.abs(sampled.measured - emulated) < 4 * sampled.stderr).all()
    assert 0.5 < emulated[0, 0] < 1 - 20 * sampled.stderr[0, 0]  # so the noise was compared
    packed = QuantumKernel(embedding, Emulator(device, None, packed=True))(X)
    assert packed[0, 1] == pytest.approx(QuantumKernel(embedding)(X)[0, 1], abs=0.03)


@pytest.mark.parametrize("gates", [["rz", "cz"], ["rz", "sx", "swap"]], ids="-".join)
def test_a_set_that_is_not_universal_is_refused(gates):
    with pytest.raises(InputError, match="no universal set"):
        Aer(one_way_chip(gates))


@pytest.mark.parametrize(
    ("embedding", "most"),
    [(HE2(6, 3), 56), (IQP(6, 2), 64), (HE2(4, 3), 32), (IQP(4, 2), 24), (ZZ(4), 24)],
    ids=repr,
)
def test_few_two_qubit_gates_give_the_exact_kernel_on_fez(embedding, most):
    compiled, theta = compiled_for("fez", embedding), embedding.theta.ravel()
    assert compiled.circuit.count_ops()["cz"] <= most
    a, b = (Statevector(embedding.circuit(x)) for x in X)
    read = chances(compiled, [*X[0], *theta], [*X[1], *theta])
    assert read[0] == pytest.approx(abs(a.inner(b)) ** 2, abs=1e-12)


def chances(compiled, first, second):
    values = dict(zip(compiled.parameters, [*first, *second], strict=True))
    return Statevector(compiled.circuit.assign_parameters(values, strict=False)).probabilities()


def two_qubit_gates(half):
    """Their number and their depth."""
    circuit = half.circuit
    return circuit.num_nonlocal_gates(), circuit.depth(lambda step: len(step.qubits) == 2)


def template_of(circuit):
    return Template(circuit, tuple(circuit.parameters))


def test_ladders_of_cx_and_rz_are_as_short_as_rzz():
    compiled = compile_for(load_device("fez"), template_of(zz_feature_map(4)))
    assert two_qubit_gates(compiled.compute)[0] == 12


@pytest.mark.parametrize(
    ("template", "count", "depth"),
    [
        (without_cancelling_gates(HE2(12, 3).template(3)), 48, 8),
        (without_cancelling_gates(HE2(100, 3).template(3)), 400, 8),
        (ZZ(20, 2, "linear").template(3), 58, 6),
        (template_of(zz_feature_map(20, entanglement="linear")), 58, 6),
    ],
    ids=["he2-12", "he2-100", "zz", "ladders"],
)
def test_commuting_gates_run_in_rounds(template, count, depth):
    assert two_qubit_gates(compile_for(load_device("fez"), template).compute) == (count, depth)


def random_template(seed):
    """Layers of any two-qubit gates, which often start from |+...+> and often end the circuit."""
    rng = np.random.default_rng(seed)
    width, angles = int(rng.integers(2, 6)), iter(ParameterVector("x", 200))
    circuit, gates = QuantumCircuit(width), get_standard_gate_name_mapping()

    def add(name, qubits):
        own = [next(angles) if rng.random() < 0.9 else 0.7 for _ in gates[name].params]
        getattr(circuit, name)(*own, *qubits)

    for layer in range(rng.integers(1, 4)):
        for qubit in range(width):
            add("h" if layer == 0 and seed % 3 else rng.choice(["h", "rx", "ry"]), [qubit])
        for _ in range(rng.integers(2, 3 * width)):
            name = rng.choice(["rzz", "rzz", "crz", "cp", "cz", "cx", "swap", "rz", "p"])
            add(name, rng.permutation(width)[: gates[name].num_qubits].tolist())
    if seed % 4 == 0:
        add("ry", [0])
    return template_of(circuit)


def assert_outcome_is_exact(device, template, outcome):
    """Against the logical circuit, with other values in each half, for the weights too."""
    compiled = compile_for(device, template, outcome)
    a, b = np.random.default_rng(1).uniform(0, 6, (2, len(template.parameters)))
    state = Statevector(bound(template, a))
    if outcome in ("marginals", "distribution"):
        assert abs(state.inner(Statevector(bound(compiled.compute, a)))) == pytest.approx(1, 1e-12)
        assert not compiled.mixes_bits
        return
    read, exact = (
        chances(compiled, a, b),
        state.evolve(bound(template, b).inverse()).probabilities(),
    )
    assert read[0] == pytest.approx(exact[0], abs=1e-12)
    assert outcome == "zero" or not compiled.mixes_bits
    if not compiled.mixes_bits:
        ones = np.bitwise_count(np.arange(len(read)))
        assert np.bincount(ones, read) == pytest.approx(np.bincount(ones, exact), abs=1e-12)


OUTCOMES = "zero", "flips", "marginals", "distribution"


@pytest.mark.parametrize("seed", range(12))
def test_a_random_circuit_is_exact_for_every_outcome(seed):
    template = random_template(seed)
    coupling = ("line", "ring", "full")[seed // 4 % 3]
    device = load_device({"qubits": 5, "coupling": coupling})
    for outcome in OUTCOMES[:2]:
        assert_outcome_is_exact(device, template, outcome)
    for outcome in OUTCOMES[2:]:
        assert_outcome_is_exact(device, with_basis_change(template), outcome)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("embedding", [HE2(4, 3), IQP(4, 3)], ids=repr)
def test_a_template_with_its_closing_gates_is_exact(embedding, outcome):
    assert_outcome_is_exact(load_device("fez"), embedding.template(3), outcome)


def test_a_cx_that_is_left_out_of_the_start_mixes_the_bits():
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.cx(0, 1)
    for qubit, angle in enumerate(ParameterVector("x", 2)):
        circuit.ry(angle, qubit)
    device, template = load_device("fez"), template_of(circuit)
    compiled = compile_for(device, template)
    assert (two_qubit_gates(compiled.compute), compiled.mixes_bits) == ((0, 0), True)
    assert_outcome_is_exact(device, template, "flips")


@pytest.mark.parametrize("outcome", OUTCOMES[:3])
def test_all_pairs_are_swept_where_there_is_no_search(outcome, monkeypatch):
    monkeypatch.setattr(layers, "MAX_WIDTH", 0)
    device = load_device({"qubits": 7, "coupling": "line"})
    template = template_of(zz_feature_map(7, parameter_prefix="swept"))
    assert_outcome_is_exact(device, template, outcome)
    assert two_qubit_gates(compile_for(device, template, outcome).compute)[0] < 2 * 7**2


def test_an_end_is_open_only_where_the_outcome_allows():
    device, template = load_device("fez"), IQP(4, 2).template(3)
    zero, flips, alone = (compile_for(device, template, outcome) for outcome in OUTCOMES[:3])
    assert [each.mixes_bits for each in (zero, flips, alone)] == [True, False, False]
    counts = [two_qubit_gates(each.compute)[0] for each in (zero, flips, alone)]
    assert counts[0] < counts[1] == counts[2]


@pytest.mark.parametrize(
    "gates", [["rx", "ry", "rxx"], ["rz", "sx", "iswap"], ["u", "rzz"]], ids=str
)
def test_no_circuit_is_longer_than_qiskit_routes_it(gates):
    chip = one_way_chip(gates)
    for template in IQP(4, 1).template(3), HE2(4, 2).template(3):
        line = CouplingMap.from_line(4)
        routed = transpile(template.circuit, None, ["u", "cz"], line, seed_transpiler=0)
        plain = transpile(routed, basis_gates=gates).num_nonlocal_gates()
        assert two_qubit_gates(compile_for(load_device(chip), template).compute)[0] < plain


def test_a_circuit_too_wide_for_the_search_is_routed():
    circuit, angles = QuantumCircuit(17), iter(ParameterVector("x", 3))
    circuit.h(range(17))
    for pair in (0, 16), (0, 8), (8, 16):
        circuit.rzz(next(angles), *pair)
    assert_outcome_is_exact(
        load_device({"qubits": 17, "coupling": "line"}), template_of(circuit), "zero"
    )


def test_every_process_compiles_alike():
    program = (
        "from qkfail import IQP\nfrom qkfail.backends import Emulator\n"
        "device = {'qubits': 5, 'coupling': 'line'}\n"
        "print(Emulator(device).compile(IQP(5, 3).template(3)).compute.fingerprint)"
    )
    other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    here = compile_for(load_device({"qubits": 5, "coupling": "line"}), IQP(5, 3).template(3))
    assert other.stdout.strip() == here.compute.fingerprint, other.stderr


def test_the_best_qubits_are_chosen_and_dead_couplers_avoided():
    errors = [0.001, 1.0, 0.001, 0.03, 0.01, 0.01, 0.02]
    compiled = compiled_for({"qubits": 8, "two_qubit_error": errors}, ZZ(3, entanglement="linear"))
    assert sorted(compiled.qubits) == [4, 5, 6]


def test_a_diagonal_circuit_keeps_its_gates():
    gram = (
        QuantumKernel(IQP(3, 2), Emulator("fez", None, **RAW))
        .estimate([X[0], X[0] + 1e-6])
        .measured
    )
    assert gram[0, 0] == pytest.approx(gram[0, 1], abs=1e-5)
    assert gram[0, 0] < 0.97


def test_a_name_and_its_backend_are_one_device():
    assert load_device("fez") == load_device("IBM_Fez") == load_device(FakeFez())


def test_backends_by_name_and_profile(repository):
    assert repr(parse_backend("Shots:8", seed=3)) == "Shots(seed=3, shots=8)"
    assert repr(parse_backend("aer:64")) == "Aer(shots=64)"
    assert repr(parse_backend("emulator:fez:64")) == "Emulator(device='fez', shots=64)"
    assert repr(parse_backend("statevector", seed=3)) == "Statevector()"
    profiles = {path.stem: path for path in (repository / "backends").glob("*.toml")}
    assert parse_backend(str(profiles["fez-noisier"])).get_params()["noise_scale"] == 2
    assert parse_backend(f"aer:{profiles['ring']}:5").shots == 5
    assert parse_backend(str(profiles.pop("ibm-fez"))).max_seconds is None
    for path in profiles.values():
        assert QuantumKernel(HE2(3, 2), parse_backend(str(path))).estimate(X).stderr.min() > 0


@pytest.mark.parametrize(
    "name", ["qpu", "shots:fez", "emulator", "statevector:5", "shots:0", "shots:1.5"]
)
def test_a_bad_backend_name_is_refused(name):
    with pytest.raises(InputError):
        QuantumKernel(HE2(3, 1), parse_backend(name))(X)
