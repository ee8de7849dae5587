"""A job's plan as the two circuits that are sent to IBM, and the bits that come back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.transpiler import Target

from qkfail.backends.devices.compilation import Compiled, require_runnable
from qkfail.backends.devices.jobs import JobPlan, JobSize, varying_angles
from qkfail.backends.paid.outcomes import Outcomes
from qkfail.circuits import Template
from qkfail.circuits.expressions import Expressions, formula
from qkfail.circuits.gates import listed_gates, to_circuit


def register_name(patch: int) -> str:
    return f"patch{patch}"


def build_pubs(
    plan: JobPlan, patches: Sequence[Compiled], size: JobSize, target: Target, tag: str
) -> list[tuple[QuantumCircuit, dict[Any, np.ndarray]]]:
    """The packed circuit, then the readout calibration: rows of 0s, and as many of 1s."""
    packed, calibration = (
        QuantumCircuit(target.num_qubits, metadata={"qkfail": tag}) for _ in "ab"
    )
    turn = Parameter("turn")
    bindings: dict[Parameter, np.ndarray] = {}
    for index, patch in enumerate(patches[: len(plan.qubits)]):
        halves = {"a": (patch.compute, plan.first), "b": (patch.uncompute, plan.second)}
        for letter in "a" if size.is_alone else "ab":
            half, slots = halves[letter]
            circuit, values = _with_plain_angles(half, plan.rows, f"p{index}{letter}")
            if letter == "b":
                packed.barrier(patch.qubits)
            packed.compose(circuit, patch.qubits, inplace=True)
            bindings |= {name: column[slots[:, index]] for name, column in values.items()}
        calibration.sx(patch.qubits)
        calibration.rz(turn, patch.qubits)
        calibration.sx(patch.qubits)
    for circuit in packed, calibration:
        circuit.barrier(plan.qubits.ravel().tolist())  # no readout while a neighbour still computes
        for index, qubits in enumerate(plan.qubits.tolist()):
            circuit.add_register(register := ClassicalRegister(len(qubits), register_name(index)))
            circuit.measure(qubits, register)
        require_runnable(circuit, target)
    used = tuple(packed.parameters)
    return [
        (packed, {used: np.transpose([bindings[parameter] for parameter in used])}),
        (calibration, {(turn,): np.repeat([np.pi, 0.0], size.calibrations)[:, None]}),
    ]


def _with_plain_angles(
    half: Template, rows: np.ndarray, name: str
) -> tuple[QuantumCircuit, dict[Parameter, np.ndarray]]:
    """The half with a number or a bare parameter in each gate, and those parameters for each row.

    The service then has no expression to decode. Binding after transpilation takes no gate away.
    """
    gates, varying = listed_gates(half.circuit), varying_angles(half, rows)
    angles = {formula(gate.angle): gate.angle for gate in gates if gate.parameters}
    columns = dict(
        zip(angles, Expressions([*angles.values()], half.parameters)(rows).T, strict=True)
    )
    sent = dict(zip(varying, ParameterVector(name, len(varying)), strict=True))
    plain = {key: float(column[0]) for key, column in columns.items()} | sent
    circuit = to_circuit(
        half.width,
        (g._replace(angle=plain[formula(g.angle)]) if g.parameters else g for g in gates),
    )
    return circuit, {parameter: columns[key] for key, parameter in sent.items()}


def sampler_options(
    size: JobSize, decoupling: str | None, rep_delay: float | None
) -> dict[str, Any]:
    options: dict[str, Any] = {} if rep_delay is None else {"execution": {"rep_delay": rep_delay}}
    if size.twirls > 1:  # left to itself, the client rounds the shots up
        options["twirling"] = {
            "enable_gates": True,
            "enable_measure": True,
            "num_randomizations": size.twirls,
            "shots_per_randomization": size.shots // size.twirls,
        }
    if decoupling:
        options["dynamical_decoupling"] = {
            "enable": True,
            "sequence_type": decoupling,
            "skip_reset_qubits": True,  # or the idle qubits between patches are pulsed too
        }
    return options


def read_result(result: Any, plan: JobPlan, checks: int, tag: str) -> Outcomes:
    """Raises `ValueError` unless this is that job's whole result, at any number of shots."""
    if result is None or len(result) != 2:
        raise ValueError("it is empty or incomplete")
    patches, width = plan.qubits.shape
    outcomes = {}
    for name, pub, rows in zip(
        ("bits", "calibration"), result, (len(plan.first), 2 * checks), strict=True
    ):
        if pub.metadata.get("circuit_metadata", {}).get("qkfail") != tag:
            raise ValueError("it belongs to another job")
        registers = [pub.data[register_name(patch)] for patch in range(patches)]
        if any(r.shape != (rows,) or r.num_bits != width or not r.num_shots for r in registers):
            raise ValueError(f"it does not hold {rows} rows of {width} bits for each patch")
        outcomes[name] = np.stack([register.array for register in registers])
    return outcomes
