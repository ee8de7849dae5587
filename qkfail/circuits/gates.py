"""Any unitary circuit as a list of gates from one small set."""

from collections.abc import Iterable
from typing import NamedTuple

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterExpression
from qiskit.exceptions import QiskitError

from qkfail.errors import InputError

# For each gate, the Pauli that it commutes with on each of its qubits ("-": none).
COMMUTES_WITH = {
    "h": "-",
    "x": "X",
    "rx": "X",
    "ry": "Y",
    "rz": "Z",
    "p": "Z",
    "cx": "ZX",
    "cz": "ZZ",
    "cp": "ZZ",
    "crz": "ZZ",
    "rzz": "ZZ",
    "swap": "--",
}
_NO_EFFECT = {"barrier", "delay", "id", "global_phase"}


class Gate(NamedTuple):
    name: str
    qubits: tuple[int, ...]
    angle: ParameterExpression | float | None = None

    @property
    def parameters(self) -> set[ParameterExpression]:
        return self.angle.parameters if isinstance(self.angle, ParameterExpression) else set()


def to_gates(circuit: QuantumCircuit) -> tuple[Gate, ...]:
    """The circuit's gates, equal to it up to a global phase."""
    if not all(
        step.name in _NO_EFFECT or (step.name in COMMUTES_WITH and step.is_standard_gate())
        for step in circuit.data
    ):
        circuit = _translate(circuit)
    return listed_gates(circuit)


def listed_gates(circuit: QuantumCircuit) -> tuple[Gate, ...]:
    """The circuit's gates as they stand. Each may have one angle at most."""
    return tuple(
        Gate(step.name, tuple(circuit.find_bit(q).index for q in step.qubits), *step.params)
        for step in circuit.data
        if step.name not in _NO_EFFECT
    )


def to_circuit(width: int, gates: Iterable[Gate]) -> QuantumCircuit:
    circuit = QuantumCircuit(width)
    for name, qubits, angle in gates:
        getattr(circuit, name)(*([] if angle is None else [angle]), *qubits)
    return circuit


def _translate(circuit: QuantumCircuit) -> QuantumCircuit:
    try:
        # Opening custom gates first stops one that borrows a standard name from passing for it.
        while custom := {
            step.name
            for step in circuit.data
            if step.name in COMMUTES_WITH and not step.is_standard_gate()
        }:
            opened = circuit.decompose(sorted(custom))
            if opened == circuit:
                raise QiskitError(f"{min(custom)} has no definition")
            circuit = opened
        translated = transpile(
            circuit,
            basis_gates=[*COMMUTES_WITH, "id"],
            optimization_level=0,
            qubits_initially_zero=False,  # the inverse half does not start from zero
        )
    except QiskitError as error:
        cause = " ".join(error.message.split())[:200]
        raise InputError(f"the circuit cannot be written in standard gates: {cause}") from None
    if others := set(translated.count_ops()) - set(COMMUTES_WITH) - _NO_EFFECT:
        raise InputError(
            f"an embedding must be unitary, but this circuit contains {', '.join(sorted(others))}"
        )
    return translated
