"""The one path from a template to circuits that a device can run, alone or many on one chip.

A half is transpiled once, unbound, and the other half is its mirror image. No pass ever sees both,
so a diagonal circuit keeps every gate, and the mirror undoes whatever routing did to the qubits.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.transpiler import Target

from qkfail.backends.devices.device import DEAD, Device
from qkfail.backends.devices.placement import Chip, Shape, chip_of, is_connected
from qkfail.backends.devices.routing.routes import Route, couplers_of, route
from qkfail.circuits import Template
from qkfail.circuits.gates import listed_gates, native_gates
from qkfail.errors import InputError

_MIN_SIGNAL = 0.6  # of the best patch's
_MAX_CANDIDATES = 2000
_Gates = tuple[tuple[str, tuple[tuple[int, ...], ...]], ...]  # each, and the wires it works on


@dataclass(frozen=True, eq=False)
class Compiled:
    """Both halves in the device's gates. Their qubit q is the device's `qubits[q]`."""

    qubits: tuple[int, ...]
    compute: Template
    uncompute: Template
    mixes_bits: bool = False  # of the strings that are read, only all zeros keeps its meaning

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """a[i] for the row that is computed, then b[i] for the row that is uncomputed."""
        count = len(self.compute.parameters)
        return *ParameterVector("a", count), *ParameterVector("b", count)

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """Both halves with a barrier between them, unmeasured."""
        return self.halves(alone=False)

    def halves(self, alone: bool) -> QuantumCircuit:
        names = iter(self.parameters)
        first, second = (
            half.circuit.assign_parameters({p: next(names) for p in half.parameters}, strict=False)
            for half in (self.compute, self.uncompute)
        )
        circuit = QuantumCircuit(len(self.qubits)).compose(first)
        if alone:
            return circuit
        circuit.barrier()
        return circuit.compose(second)


@lru_cache(maxsize=64)
def compile_for(device: Device, template: Template, outcome: str | None = "zero") -> Compiled:
    """Compile for the qubits with the least expected error, to read a request's `outcome`."""
    routed, places, costs = candidate_places(device, template, outcome)
    return compile_at(device, template, routed, places[costs.argmin()].tolist())


def candidate_places(
    device: Device, template: Template, outcome: str | None = "zero"
) -> tuple[Route, np.ndarray, np.ndarray]:
    """The routed half, each row of the device's qubits that it fits on, and the cost there."""
    chip = chip_of(device)
    placements, shape = _fitting_shape(chip, template)
    routed = route(template, shape, outcome, device.basis)
    on_shape = (
        gate._replace(qubits=tuple(routed.wires[wire] for wire in gate.qubits))
        for gate in listed_gates(routed.circuit)
    )
    return routed, chip.working[placements[:, routed.wires]], chip.costs(placements, on_shape)


def compile_at(device: Device, template: Template, routed: Route, qubits: list[int]) -> Compiled:
    # The cached route may come from an equal template, with parameters of its own.
    by_name = {parameter.name: parameter for parameter in routed.circuit.parameters}
    features, weights = (
        tuple(by_name.get(parameter.name, parameter) for parameter in parameters)
        for parameters in (template.features, template.weights)
    )
    compute, uncompute = _halves(routed, features, weights, _working_gates(device, qubits))
    return Compiled(tuple(qubits), compute, uncompute, routed.mixes_bits)


@lru_cache(maxsize=64)
def _halves(
    routed: Route, features: tuple[Parameter, ...], weights: tuple[Parameter, ...], gates: _Gates
) -> tuple[Template, ...]:
    """Patches with the same gates share one translation."""
    halves = routed.circuit, routed.circuit.inverse()
    return tuple(Template(_translated(half, gates), features, weights) for half in halves)


def require_runnable(circuit: QuantumCircuit, target: Target) -> None:
    """Refuse a circuit with a gate that the device lacks on those qubits, or that is dead."""
    steps = {(step.name, tuple(circuit.find_bit(q).index for q in step.qubits)) for step in circuit}
    for name, qubits in steps:
        if name != "barrier" and (
            not target.instruction_supported(name, qubits)
            or (getattr(target[name].get(qubits), "error", None) or 0) >= DEAD
        ):
            raise InputError(f"the device cannot run {name} on qubits {qubits}; nothing was sent")


@lru_cache(maxsize=16)
def _fitting_shape(chip: Chip, template: Template) -> tuple[np.ndarray, Shape]:
    """The circuit's own graph if the chip has it, else a line, else a patch grown to fit."""
    width, own = template.width, tuple(sorted(couplers_of(template)))
    for shape in own, tuple(pairwise(range(width))):
        if is_connected(width, shape) and len(placements := chip.placements(width, shape)):
            return placements, shape
    return chip.grown_patch(width)


def translate(circuit: QuantumCircuit, device: Device, qubits: list[int]) -> QuantumCircuit:
    """Translate a circuit to the device's own gates, in the directions in which they work."""
    return _translated(circuit, _working_gates(device, qubits))


def _working_gates(device: Device, qubits: list[int]) -> _Gates:
    local = {qubit: position for position, qubit in enumerate(qubits)}
    places: dict[str, list[tuple[int, ...]]] = {name: [] for name in device.basis}
    for (name, place), (error, _) in device.gates.items():
        if name in places and error < DEAD and all(qubit in local for qubit in place):
            places[name].append(tuple(local[qubit] for qubit in place))
    return tuple((name, tuple(sorted(own))) for name, own in places.items() if own)


def _translated(circuit: QuantumCircuit, gates: _Gates) -> QuantumCircuit:
    target, working = Target(num_qubits=circuit.num_qubits), dict(gates)
    for name, places in gates:
        if name == "iswap":  # it is the same either way round, which the transpiler does not know
            places += tuple(place[::-1] for place in places)
        target.add_instruction(get_standard_gate_name_mapping()[name], dict.fromkeys(places))
    translated = transpile(
        circuit,
        target=target,
        initial_layout=list(range(circuit.num_qubits)),
        routing_method="none",
        optimization_level=2,
        seed_transpiler=0,
    )
    for index, (name, place, _) in enumerate(native_gates(translated) if "iswap" in target else ()):
        if place not in working[name]:
            step = translated.data[index]
            translated.data[index] = step.replace(qubits=step.qubits[::-1])
    return translated


@lru_cache(maxsize=16)
def pack(
    device: Device,
    template: Template,
    outcome: str | None = "zero",
    avoid: frozenset[int] = frozenset(),
) -> tuple[Compiled, ...]:
    """Well-calibrated patches, best first, with an idle qubit between any two against crosstalk."""
    routed, places, costs = candidate_places(device, template, outcome)
    usable = np.flatnonzero(~np.isin(places, list(avoid)).any(axis=1))
    usable = usable[np.argsort(costs[usable], kind="stable")]
    _, best_way_round = np.unique(np.sort(places[usable], axis=1), axis=0, return_index=True)
    usable = usable[np.sort(best_way_round)][:_MAX_CANDIDATES]
    signal = np.exp(costs[usable[:1]] - costs[usable])
    places, signal = places[usable][signal >= _MIN_SIGNAL], signal[signal >= _MIN_SIGNAL]

    holds = np.zeros((len(places), device.width), np.float32)
    np.put_along_axis(holds, places, 1, axis=1)
    clashes = holds @ chip_of(device).touching @ holds.T > 0
    # A patch's shots are worth its signal squared. Take the most worth for the fewest rivals lost.
    worth, free, chosen = signal**2, np.ones(len(places), dtype=bool), []
    while free.any():
        chosen.append(int(np.argmax(free * worth / np.maximum(clashes @ (free * worth), 1e-9))))
        free &= ~clashes[chosen[-1]]
    return tuple(compile_at(device, template, routed, places[i].tolist()) for i in sorted(chosen))
