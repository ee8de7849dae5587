import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import PauliEvolutionGate, efficient_su2, pauli_feature_map
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary
from sklearn.base import clone

from qkfail import HE2, CircuitEmbedding, InputError, Product, QuantumKernel

X = np.random.default_rng(1).uniform(0.1, 0.9, (5, 12))


def rotations(names):
    circuit = QuantumCircuit(len(names))
    for qubit, name in enumerate(names):
        circuit.rx(Parameter(name), qubit)
    return circuit


def assert_matches_qiskit(embedding, points):
    expected = np.array([Statevector(embedding.circuit(x)).data for x in points])
    overlaps = np.vecdot(expected, QuantumKernel(embedding).states(points))
    np.testing.assert_allclose(np.abs(overlaps), 1, atol=1e-10)
    gram = np.abs(expected.conj() @ expected.T) ** 2
    np.testing.assert_allclose(QuantumKernel(embedding)(points), gram, atol=1e-10)


def test_the_example_files_work(repository):
    paths = list((repository / "circuits").glob("*.qasm"))
    assert paths
    for path in paths:
        assert_matches_qiskit(CircuitEmbedding(path), X[:, :3])


def test_a_circuit_saved_by_qiskit_gives_the_same_kernel(tmp_path):
    embedding, path = HE2(4, 3), tmp_path / "saved.qasm"
    path.write_text(qasm3.dumps(embedding.template(12).circuit), encoding="utf-8-sig")
    loaded = QuantumKernel(CircuitEmbedding(path, theta=embedding.theta.ravel()))
    path.unlink()
    for kernel in loaded, clone(loaded), pickle.loads(pickle.dumps(loaded)):
        np.testing.assert_allclose(kernel(X), QuantumKernel(embedding)(X), atol=1e-12)


def test_library_and_composite_gates():
    x = ParameterVector("x", 3)
    circuit = pauli_feature_map(3, paulis=["Y", "XZ", "ZYX"]).assign_parameters(x)
    circuit.unitary(random_unitary(4, seed=0), [2, 0])
    circuit.append(PauliEvolutionGate(SparsePauliOp("XYZ"), x[0]), range(3))
    circuit.mcx([0, 1], 2, ctrl_state="01")
    circuit.compose(efficient_su2(3, reps=1), inplace=True)
    circuit.cu(x[1], x[2], 0.3, x[0], 1, 0)
    assert CircuitEmbedding(circuit).theta.shape == (12,)
    assert_matches_qiskit(CircuitEmbedding(circuit), X[:, :3])


def test_angles_that_are_not_polynomials():
    a, b = Parameter("a"), Parameter("b")
    circuit = QuantumCircuit(2)
    circuit.ry(2 * a.arcsin(), 0)
    circuit.rx(b.exp() / (1 + a), 1)
    circuit.rzz(a**5 + (a - b) ** 3, 0, 1)
    assert_matches_qiskit(CircuitEmbedding(circuit), X[:, :2])
    with pytest.raises(InputError, match=r"asin.* not a finite real number at row 1"):
        QuantumKernel(circuit)([[0.5, 0], [2, 0]])


def test_a_custom_gate_named_like_a_standard_one_keeps_its_own_meaning():
    x = Parameter("x")
    inner = QuantumCircuit(1, name="rz")
    inner.rx(x, 0)
    circuit = QuantumCircuit(1)
    circuit.append(inner.to_gate(), [0])
    np.testing.assert_allclose(
        QuantumKernel(circuit)(X[:, :1]), QuantumKernel(Product(1))(X[:, :1]), atol=1e-12
    )


@pytest.mark.parametrize("name", ["rz", "h", "s", "sx", "u", "id", "delay", "unitary"])
@pytest.mark.parametrize("nested", [False, True])
def test_no_borrowed_name_hides_a_definition(name, nested):
    circuit = rotations("a")
    for label in [name, "outer"][: 1 + nested]:
        circuit.name = label
        gate, circuit = circuit.to_gate(), QuantumCircuit(1)
        circuit.append(gate, [0])
    expected = np.cos((X[:, :1] - X[:, 0]) / 2) ** 2
    np.testing.assert_allclose(QuantumKernel(circuit)(X[:, :1]), expected, atol=1e-12)


def test_arguments_of_a_qasm_gate_bind_in_their_declared_order(tmp_path):
    (path := tmp_path / "own.qasm").write_text("""
        OPENQASM 3.0;
        include "stdgates.inc";
        gate turn(theta, phi) q { ry(theta) q; rz(2 * phi) q; }
        gate twice(x1, x0) q { turn(x1, x0) q; inv @ rx(x0) q; }
        input float x0;
        input float x1;
        qubit q;
        twice(x0, x1) q;
    """)
    x, same = ParameterVector("x", 2), QuantumCircuit(1)
    same.ry(x[0], 0)
    same.rz(2 * x[1], 0)
    same.rx(-x[1], 0)
    np.testing.assert_allclose(QuantumKernel(path)(X[:, :2]), QuantumKernel(same)(X[:, :2]))


def test_angles_that_print_alike_are_told_apart():
    a, b = Parameter("a"), Parameter("b")
    angles = [2 / (-a * b), (2 / -a) * b, 2 / (-(a * b)), 2 / -(a / b)]
    for chosen in [angles, *([angle] for angle in angles)]:
        circuit = QuantumCircuit(len(chosen))
        for qubit, angle in enumerate(chosen):
            circuit.ry(angle, qubit)
        assert_matches_qiskit(CircuitEmbedding(circuit), X[:, :2])


def test_an_evolution_is_exact_or_refused():
    def evolved(gate):
        return CircuitEmbedding(rotations("ab").compose(gate, front=True))

    assert_matches_qiskit(evolved(PauliEvolutionGate(SparsePauliOp(["XX", "ZZ"]), 0.7)), X[:, :2])
    inexact = PauliEvolutionGate(SparsePauliOp(["XY", "ZI"]), 0.7)
    assert_matches_qiskit(evolved(inexact.definition), X[:, :2])
    with pytest.raises(InputError, match="do not commute"):
        QuantumKernel(evolved(inexact))(X[:, :2])


def test_features_are_in_numeric_order_unless_named():
    names = [f"x{i}" for i in range(12)]
    assert [p.name for p in CircuitEmbedding(rotations(names)).template(12).features] == names
    chosen = CircuitEmbedding(rotations("abc"), features=["c", "a"]).template(2)
    assert [p.name for p in chosen.parameters] == ["c", "a", "b"]


def test_final_measurements_are_ignored_and_later_edits_are_seen():
    circuit = rotations("ab")
    kernel = QuantumKernel(circuit)
    before = kernel(X[:, :2])
    np.testing.assert_array_equal(QuantumKernel(circuit.measure_all(False))(X[:, :2]), before)
    circuit.rx(circuit.parameters[0], 0)
    np.testing.assert_allclose(kernel(X[:, :2]), QuantumKernel(Product(2))(X[:, :2] * [2, 1]))


def with_step(step):
    circuit = QuantumCircuit(2, 1).compose(rotations("ab"))
    step(circuit)
    circuit.h(0)
    return circuit


def phase_on_zero():
    circuit = QuantumCircuit(2)
    circuit.rx(Parameter("a"), 0)
    circuit.rz(Parameter("b"), 1)
    return circuit


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        (QuantumCircuit(2), "no parameters"),
        (rotations("a"), "takes 1 features .* 2 columns"),
        (rotations("abc"), "takes 3 features .* 2 columns"),
        (rotations(["x0", "x2"]), "x1 is unused"),
        (CircuitEmbedding(rotations("ab"), features=["a", "z"]), "z is unused"),
        (CircuitEmbedding(rotations("ab"), features=["a", "a"]), "twice"),
        (phase_on_zero(), r"b \(column 1\) is unused"),
        (with_step(lambda c: c.reset(0)), "unitary.*reset"),
        (with_step(lambda c: c.measure(0, 0)), "unitary.*measure"),
        (with_step(lambda c: c.append(Gate("opaque", 1, []), [0])), "standard gates"),
        (with_step(lambda c: c.append(Gate("s", 1, []), [0])), "s has no definition"),
        (with_step(lambda c: c.ry(np.nan, 0)), "NaN or infinite angle"),
        (CircuitEmbedding(rotations("ab"), features="ab"), "must be a list"),
        (42, "not int"),
        ("missing.qasm", "cannot read the circuit file missing.qasm"),
    ],
)
def test_a_bad_circuit_is_refused(embedding, message):
    with pytest.raises(InputError, match=message):
        QuantumKernel(embedding)(X[:, :2])


@pytest.mark.parametrize("text", ["OPENQASM 3;\nqubit q\nh q;", "qubit q; rx(0.1) q;", "a,b\n1,2"])
def test_a_broken_file_gets_one_line_and_no_chatter(text, tmp_path, capsys):
    (path := tmp_path / "broken.qasm").write_text(text)
    with pytest.raises(InputError, match=r"^[^\n]*broken.qasm is not a usable OpenQASM 3[^\n]*$"):
        CircuitEmbedding(path)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("edit", ["append", "angle", "definition", "features"])
def test_a_circuit_edited_after_use_is_translated_again(edit):
    x, inner = ParameterVector("x", 2), QuantumCircuit(2)
    inner.crx(0.4, 0, 1)
    circuit, points = QuantumCircuit(2), np.random.default_rng(0).uniform(0, 3, (4, 2))
    circuit.ry(x[0], 0)
    circuit.append(inner.to_gate(), [0, 1], copy=False)
    circuit.ry(x[1], 1)
    kernel = QuantumKernel(circuit)
    before = kernel(points)
    if edit == "append":
        circuit.rx(x[0], 1)
    elif edit == "angle":
        circuit.assign_parameters({x[0]: 2 * x[0]}, inplace=True)
    elif edit == "definition":
        circuit.data[1].operation.definition.rx(1.0, 1)
    else:
        kernel.embedding.features = ["x[1]", "x[0]"]
    rows = points[:, ::-1] if edit == "features" else points
    states = np.array([Statevector(circuit.assign_parameters(row)).data for row in rows])
    np.testing.assert_allclose(kernel(points), abs(states.conj() @ states.T) ** 2, atol=1e-12)
    assert not np.allclose(kernel(points), before)


def test_an_edited_operator_of_a_library_gate_counts():
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.append(PauliEvolutionGate(SparsePauliOp("ZZ"), Parameter("x0")), [0, 1])
    kernel = QuantumKernel(circuit)
    assert kernel([[0], [0.5]])[0, 1] == pytest.approx(np.cos(0.5) ** 2)
    circuit.data[2].operation.operator.coeffs[0] = 2
    assert kernel([[0], [0.5]])[0, 1] == pytest.approx(np.cos(1) ** 2)
