"""The shortest circuit found for a half on a patch's couplers: by walks, or by Qiskit's router."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import CouplingMap

from qkfail.backends.devices.layers import in_rounds, rewritten
from qkfail.backends.devices.placement import Shape
from qkfail.backends.devices.walks import count_and_depth
from qkfail.circuits import Template
from qkfail.circuits.gates import COMMUTES_WITH, Gate, to_circuit

_ROUTING_TRIALS = 24
_BASIS = "rz", "sx", "x", "cz"
_LIKE_CZ = {"cz", "ecr", "cx"}


@dataclass(frozen=True, eq=False)
class Route:
    """A half in RZ, SX, X and CZ. Its wire q is the shape's qubit `wires[q]`.

    Unless the end is open, wire q is left holding the template's qubit q.
    """

    circuit: QuantumCircuit
    wires: list[int]
    mixes_bits: bool = False


@lru_cache(maxsize=64)
def route(template: Template, shape: Shape, outcome: str, basis: tuple[str, ...]) -> Route:
    """The route with the fewest two-qubit gates in `basis`, then the least depth, then pulses."""

    def length(circuit: QuantumCircuit) -> tuple[int, ...]:
        if not set(basis) & _LIKE_CZ:  # other gates do not replace CZ one for one
            circuit = transpile(
                circuit, basis_gates=list(basis), routing_method="none", seed_transpiler=0
            )
        pairs = (step.qubits for step in circuit.data if len(step.qubits) == 2)
        return *count_and_depth(pairs), circuit.size() - circuit.count_ops().get("rz", 0)

    rivals = []
    is_pair = outcome in ("zero", "flips")
    if walked := rewritten(template, shape, outcome != "flips", may_open_end=is_pair):
        fixed: dict[str, Any] = {
            "initial_layout": list(range(template.width)),
            "routing_method": "none",
        }
        circuit = _lowered(template.width, walked.gates, shape, **fixed)
        rivals.append(Route(circuit, walked.ends, is_pair and walked.starts_mixed))
    # The router only adds swaps to what the circuit needs when all qubits are coupled.
    if not walked or length(circuit)[0] >= length(_lowered(template.width, template.gates))[0] + (
        not couplers_of(template) <= set(shape)
    ):
        rivals += _routed(template, shape)
    best = min(rivals, key=lambda rival: length(rival.circuit))
    renumbered = QuantumCircuit(template.width).compose(
        best.circuit, np.argsort(best.wires).tolist()
    )
    return Route(renumbered, best.wires, best.mixes_bits)


def couplers_of(template: Template) -> set[tuple[int, int]]:
    return {(min(gate.qubits), max(gate.qubits)) for gate in template.gates if gate.qubits[1:]}


@lru_cache(maxsize=16)
def _routed(template: Template, shape: Shape) -> list[Route]:
    """The router does not know that diagonal gates commute, so it is shown several orders."""
    rng = np.random.default_rng(0)
    orders = [list(template.gates)]
    if not couplers_of(template) <= set(shape):
        orders += [_shuffled(template.gates, rng) for _ in range(_ROUTING_TRIALS - 1)]
        orders.append(in_rounds(template.gates))
    attempts = (_lowered(template.width, gates, shape, seed) for seed, gates in enumerate(orders))
    return [
        Route(c, c.layout.final_index_layout() if c.layout else list(range(template.width)))
        for c in attempts
    ]


def _lowered(
    width: int, gates: Iterable[Gate], shape: Shape = (), seed: int = 0, **options: Any
) -> QuantumCircuit:
    return transpile(
        to_circuit(width, gates),
        basis_gates=list(_BASIS),
        coupling_map=CouplingMap([*shape, *(pair[::-1] for pair in shape)]) if shape else None,
        optimization_level=2,
        seed_transpiler=seed,
        **options,
    )


def _shuffled(gates: Sequence[Gate], rng: np.random.Generator) -> list[Gate]:
    shuffled: list[Gate] = []
    for commute, group in groupby(gates, key=lambda gate: COMMUTES_WITH[gate.name] == "ZZ"):
        run = list(group)
        shuffled += [run[i] for i in rng.permutation(len(run))] if commute else run
    return shuffled
