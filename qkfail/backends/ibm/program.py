"""A job's plan as the two circuits that are sent, checked here because the client does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.transpiler import Target

from qkfail.backends.compilation import Compiled
from qkfail.backends.jobs import JobPlan, JobSize, varying_columns
from qkfail.backends.pairs import Pairs
from qkfail.backends.placement import DEAD
from qkfail.circuits.expressions import Expressions
from qkfail.errors import InputError


def register_name(patch: int) -> str:
    return f"patch{patch}"


def build_pubs(
    plan: JobPlan, patches: Sequence[Compiled], size: JobSize, target: Target, tag: str
) -> list[tuple[QuantumCircuit, dict[Any, np.ndarray]]]:
    """The packed circuit, then the readout calibration: rows of 0s, and as many of 1s."""
    columns = varying_columns(plan.rows)
    packed, calibration = (
        QuantumCircuit(target.num_qubits, metadata={"qkfail": tag}) for _ in "ab"
    )
    turn = Parameter("turn")
    bindings: dict[Parameter, np.ndarray] = {}
    for index, patch in enumerate(patches[: len(plan.qubits)]):
        values = np.tile(plan.rows[0], (2, 1)).astype(object)
        values[:, columns] = np.reshape([*ParameterVector(f"p{index}", 2 * len(columns))], (2, -1))
        for half, rows in zip(values, (plan.first, plan.second), strict=True):
            bindings |= dict(
                zip(half[columns], plan.rows[rows[:, index]][:, columns].T, strict=True)
            )
        # Binding after transpilation takes no gate away.
        given = dict(zip(patch.parameters, values.flat, strict=True))
        packed.compose(
            patch.halves(size.is_alone).assign_parameters(given, strict=False),
            patch.qubits,
            inplace=True,
        )
        calibration.sx(patch.qubits)
        calibration.rz(turn, patch.qubits)
        calibration.sx(patch.qubits)
    for circuit in packed, calibration:
        circuit.barrier(plan.qubits.ravel().tolist())  # no readout while a neighbour still computes
        for index, qubits in enumerate(plan.qubits.tolist()):
            circuit.add_register(register := ClassicalRegister(len(qubits), register_name(index)))
            circuit.measure(qubits, register)
        _require_runnable(circuit, target)
    used = tuple(packed.parameters)
    return [
        (packed, {used: np.transpose([bindings[parameter] for parameter in used])}),
        (calibration, {(turn,): np.repeat([np.pi, 0.0], size.checks)[:, None]}),
    ]


def sampler_options(shots: int, randomizations: int, decoupling: str | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if randomizations > 1:  # left to itself, the client rounds the shots up
        options["twirling"] = {
            "enable_gates": True,
            "enable_measure": True,
            "num_randomizations": randomizations,
            "shots_per_randomization": shots // randomizations,
        }
    if decoupling:
        options["dynamical_decoupling"] = {
            "enable": True,
            "sequence_type": decoupling,
            "skip_reset_qubits": True,  # or the idle qubits between patches are pulsed too
        }
    return options


def require_real_angles(pairs: Pairs) -> None:
    angles = {str(gate.angle): gate.angle for gate in pairs.circuit.gates if gate.parameters}
    Expressions(list(angles.values()), pairs.circuit.parameters)(pairs.rows)


def _require_runnable(circuit: QuantumCircuit, target: Target) -> None:
    steps = {(step.name, tuple(circuit.find_bit(q).index for q in step.qubits)) for step in circuit}
    for name, qubits in steps:
        if name != "barrier" and (
            not target.instruction_supported(name, qubits)
            or (getattr(target[name].get(qubits), "error", None) or 0) >= DEAD
        ):
            raise InputError(f"the device cannot run {name} on qubits {qubits}; nothing was sent")
