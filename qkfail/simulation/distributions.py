"""The chance of each bit string, after one half of the circuit or after both."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from qiskit.circuit import ParameterVector

from qkfail.circuits import Template
from qkfail.circuits.gates import to_circuit
from qkfail.memory import blocks
from qkfail.simulation.arrays import Place
from qkfail.simulation.states import simulate

_AMPLITUDES_AT_ONCE = 2**21


def distributions(
    template: Template, rows: np.ndarray, first: np.ndarray, second: np.ndarray | None, place: Place
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of (circuits, 2^width): `rows[first]` computed, and `rows[second]` then uncomputed."""
    circuit = template if second is None else _mirrored(template)
    for part in blocks(len(first), _AMPLITUDES_AT_ONCE >> template.width):
        values = np.hstack([rows[side[part]] for side in (first, second) if side is not None])
        yield part, place.to_host(np.abs(simulate(circuit, values, place)) ** 2)


@lru_cache(maxsize=16)
def _mirrored(template: Template) -> Template:
    half, count = to_circuit(template.width, template.gates), len(template.parameters)
    names = [*ParameterVector("_mirrored", 2 * count)]
    first, second = (
        half.assign_parameters(dict(zip(template.parameters, part, strict=True)), strict=False)
        for part in (names[:count], names[count:])
    )
    return Template(first.compose(second.inverse()), tuple(names))
