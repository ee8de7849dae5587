"""Check a circuit against a device, and split it into patches that share nothing."""

import math
from dataclasses import dataclass

import numpy as np
from qiskit.circuit import ParameterExpression

NOT_ISA = 1517
OVER_LIMIT = 1520
INVALID_INPUT = 1501


class Rejected(Exception):
    """The reason and code with which the service fails a job."""

    def __init__(self, reason, code=INVALID_INPUT):
        super().__init__(reason)
        self.reason, self.code = reason, code


@dataclass(frozen=True)
class Gate:
    name: str
    qubits: tuple
    angle: object = None


@dataclass
class Patch:
    """Qubits joined by gates or by a register. Each cluster is joined by gates alone."""

    clusters: list
    gates: list
    measured: dict  # qubit: (register name, bit)

    @property
    def qubits(self):
        return [qubit for cluster in self.clusters for qubit in cluster]

    @property
    def parameters(self):
        angles = (gate.angle for gate in self.gates)
        return {p for a in angles if isinstance(a, ParameterExpression) for p in a.parameters}


def split(circuit, device):
    gates, measured = _read(circuit, device)
    links = [gate.qubits for gate in gates if len(gate.qubits) == 2]
    registers = [
        [qubit for qubit, (name, _) in measured.items() if name == register.name]
        for register in circuit.cregs
    ]
    clusters = _groups(device.width, links)
    return [
        Patch(
            [cluster for cluster in clusters if cluster[0] in qubits],
            [gate for gate in gates if gate.qubits[0] in qubits],
            {qubit: measured[qubit] for qubit in qubits if qubit in measured},
        )
        for qubits in _groups(device.width, links + registers)
        if not measured.keys().isdisjoint(qubits)
    ]


def evaluate(angle, columns):
    """An angle for every binding, given each parameter's column of values."""
    values = _bind(angle, columns)
    if not np.isfinite(values).all():
        raise Rejected("A gate's angle is not finite.")
    return values


def _bind(angle, columns):
    if not isinstance(angle, ParameterExpression):
        return np.array([angle], dtype=float)
    if angle.is_symbol():
        return columns[next(iter(angle.parameters))]
    parameters = list(angle.parameters)
    try:
        slopes = [float(angle.gradient(parameter)) for parameter in parameters]
    except (TypeError, RuntimeError):  # Not linear, so Qiskit binds it row by row.
        rows = zip(*(columns[parameter].tolist() for parameter in parameters), strict=True)
        values = [angle.bind_all(dict(zip(parameters, row, strict=True))) for row in rows]
        return np.array(values, dtype=float)
    offset = float(angle.bind_all(dict.fromkeys(parameters, 0.0)))
    return np.atleast_1d(
        offset + sum(s * columns[p] for s, p in zip(slopes, parameters, strict=True))
    )


def _read(circuit, device):
    if circuit.num_qubits > device.width:
        raise Rejected(f"The circuit has more qubits than the device's {device.width}.", NOT_ISA)
    position = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    place = {bit: (r.name, index) for r in circuit.cregs for index, bit in enumerate(r)}
    native = {*device.configuration["basis_gates"], "measure", "delay", "reset"}
    couplers = device.couplers
    gates, measured, used = [], {}, set()
    for instruction in circuit.data:
        name, qubits = instruction.name, tuple(position[qubit] for qubit in instruction.qubits)
        if name == "barrier":
            continue
        if name not in native or (len(qubits) > 1 and qubits not in couplers):
            raise Rejected(f"The instruction {name} on qubits {qubits} is not supported.", NOT_ISA)
        after_measurement = not measured.keys().isdisjoint(qubits)
        if (name == "reset" and qubits[0] in used) or (
            after_measurement and name in ("cz", "measure")
        ):
            raise Rejected("The stand-in does not simulate mid-circuit measurement or reset.")
        if name == "measure":
            measured[qubits[0]] = place[instruction.clbits[0]]
        elif name not in ("delay", "reset") and not after_measurement:
            angle = instruction.params[0] if instruction.params else None
            if isinstance(angle, float) and not math.isfinite(angle):
                raise Rejected("A gate's angle is not finite.")
            gates.append(Gate(name, qubits, angle))
            used.update(qubits)
    return gates, measured


def _groups(width, links):
    label = np.arange(width)
    for qubits in set(map(tuple, links)):
        if qubits:
            label[np.isin(label, label[list(qubits)])] = label[qubits[0]]
    return [np.flatnonzero(label == value).tolist() for value in np.unique(label)]
