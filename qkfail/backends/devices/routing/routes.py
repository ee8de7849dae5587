"""The shortest circuit found for a half on a patch's couplers: by walks, or by Qiskit's router."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.transpiler import CouplingMap

from qkfail.backends.devices.device import LIKE_CZ
from qkfail.backends.devices.placement import Shape, is_connected
from qkfail.backends.devices.routing.layers import in_rounds, rewritten
from qkfail.backends.devices.routing.walks import count_and_depth
from qkfail.circuits import Template
from qkfail.circuits.gates import COMMUTES_WITH, Gate, to_circuit

Length = tuple[int, int, int]  # two-qubit gates, their depth, and all gates that take time
_TRIALS, _FIRST_TRIALS = 25, 5
_WIDE = 64  # qubits
# The router's later trials do not catch up with a walk that leads by both of these.
_HOPELESS_RATIO, _HOPELESS_GAP = 1.4, 8
_BASIS = "rz", "sx", "x", "cz"


@dataclass(frozen=True, eq=False)
class Route:
    """A half in RZ, SX, X and CZ. Its wire q is the shape's qubit `wires[q]`.

    Unless the end is open, wire q is left holding the template's qubit q.
    """

    circuit: QuantumCircuit
    wires: list[int]
    length: Length
    mixes_bits: bool = False


@lru_cache(maxsize=64)
def route(template: Template, shape: Shape, outcome: str | None, basis: tuple[str, ...]) -> Route:
    """The route with the fewest two-qubit gates in `basis`, then the least depth, then pulses.

    With no `outcome` to shorten it for, it is the router's. Stored models rest on that choice.
    """
    if outcome is None:
        trials = range(1 if couplers_of(template) <= set(shape) else _TRIALS - 1)
        attempts = _attempts(template, shape, trials)
        best = min(attempts, key=lambda c: [c.count_ops().get(name, 0) for name in ("cz", "sx")])
        return _as_route(best, _length(best, basis))
    walked = _walked(template, shape, outcome, basis)
    rivals = [walked] if walked else []
    count = walked.length[0] if walked else math.inf
    if couplers_of(template) <= set(shape):
        rivals.append(_routed(template, shape, basis, range(1)))
    elif not walked or count > _fewest_if_routed(template, basis):
        rivals.append(_routed(template, shape, basis, range(_FIRST_TRIALS)))
        if rivals[-1].length[0] < max(_HOPELESS_RATIO * count, count + _HOPELESS_GAP):
            rivals.append(_routed(template, shape, basis, range(_FIRST_TRIALS, _TRIALS)))
    return min(rivals, key=lambda rival: rival.length)


def couplers_of(template: Template) -> set[tuple[int, int]]:
    return {(min(gate.qubits), max(gate.qubits)) for gate in template.gates if gate.qubits[1:]}


def _fewest_if_routed(template: Template, basis: tuple[str, ...]) -> int:
    """The gates needed where all qubits are coupled, unless a swap might cancel some of them."""
    if not all(gate.parameters for gate in template.gates if gate.qubits[1:]):
        return 0
    return _length(_lowered(template.width, template.gates), basis)[0]


def _walked(template: Template, shape: Shape, outcome: str, basis: tuple[str, ...]) -> Route | None:
    is_pair = outcome in ("zero", "flips")
    found = rewritten(template, shape, may_open_start=outcome != "flips", may_open_end=is_pair)
    if found is None:
        return None
    in_place: dict[str, Any] = {
        "initial_layout": [*range(template.width)],
        "routing_method": "none",
    }
    circuit = _lowered(template.width, found.gates, shape, **in_place)
    return _renumbered(circuit, found.ends, _length(circuit, basis), is_pair and found.starts_mixed)


@lru_cache(maxsize=64)
def _routed(template: Template, shape: Shape, basis: tuple[str, ...], trials: range) -> Route:
    attempts = _attempts(template, shape, trials)
    length, best = min(((_length(each, basis), each) for each in attempts), key=itemgetter(0))
    return _as_route(best, length)


def _attempts(template: Template, shape: Shape, trials: range) -> Iterator[QuantumCircuit]:
    """The router does not know that diagonal gates commute, so it is shown several orders."""
    rng = np.random.default_rng(0)
    shuffled = (_shuffled(template.gates, rng) for _ in range(_TRIALS - 2))
    orders = islice(chain([template.gates], shuffled, [in_rounds(template.gates)]), trials.stop)
    # The chip has been searched for these couplers, and a second search of a wide patch is slow.
    own = tuple(couplers_of(template))
    is_hopeless = is_connected(template.width, own) and not set(own) <= set(shape)
    options = {"layout_method": "sabre"} if is_hopeless and template.width > _WIDE else {}
    return (
        _lowered(template.width, gates, shape, seed, **options)
        for seed, gates in enumerate(orders)
        if seed in trials
    )


def _as_route(routed: QuantumCircuit, length: Length) -> Route:
    ends = routed.layout.final_index_layout() if routed.layout else list(range(routed.num_qubits))
    return _renumbered(routed, ends, length)


def _renumbered(
    circuit: QuantumCircuit, ends: list[int], length: Length, mixes_bits: bool = False
) -> Route:
    renumbered = QuantumCircuit(len(ends)).compose(circuit, np.argsort(ends).tolist())
    return Route(renumbered, ends, length, mixes_bits)


def _length(circuit: QuantumCircuit, basis: tuple[str, ...]) -> Length:
    if not set(basis).intersection(LIKE_CZ):  # other gates do not replace CZ one for one
        circuit = transpile(circuit, basis_gates=[*basis], routing_method="none", seed_transpiler=0)
    pairs = (step.qubits for step in circuit.data if len(step.qubits) == 2)
    return *count_and_depth(pairs), circuit.size() - circuit.count_ops().get("rz", 0)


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
