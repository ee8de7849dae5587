"""Parameter-shift rules: a gate angle's exact derivative from a few shifted circuits."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from qiskit.circuit import ParameterVector

from qkfail.circuits.expressions import Expressions
from qkfail.circuits.gates import Gate, to_circuit
from qkfail.circuits.template import Template

_TWO_TERMS = ((np.pi / 2, 0.5), (-np.pi / 2, -0.5))
# A controlled rotation's generator has the three eigenvalues 0 and +-1/2, so two terms are wrong.
_NEAR, _FAR = (2 + np.sqrt(2)) / 8, (2 - np.sqrt(2)) / 8
_FOUR_TERMS = ((np.pi / 2, _NEAR), (-np.pi / 2, -_NEAR), (1.5 * np.pi, -_FAR), (-1.5 * np.pi, _FAR))


def shift_rule(gate: Gate) -> tuple[tuple[float, float], ...]:
    """Pairs (shift, coefficient), so that f'(t) is the sum of coefficient * f(t + shift)."""
    return _FOUR_TERMS if gate.name == "crz" else _TWO_TERMS


@dataclass(frozen=True)
class Unrolled:
    """A template with one parameter for each gate, so that one occurrence can shift alone."""

    template: Template
    gates: tuple[Gate, ...]  # the original gate behind each new parameter
    angles: Expressions  # from the original's values to the new parameters
    reads: np.ndarray  # (new, original) parameters: whether the one depends on the other


@lru_cache(maxsize=64)
def unroll(template: Template) -> Unrolled:
    variable = tuple(gate for gate in template.gates if gate.parameters)
    angles = ParameterVector("angle", len(variable))
    unused = iter(angles)
    gates = [g._replace(angle=next(unused)) if g.parameters else g for g in template.gates]
    return Unrolled(
        Template(to_circuit(template.width, gates), tuple(angles)),
        variable,
        Expressions([gate.angle for gate in variable], template.parameters),
        np.array([[p in gate.parameters for p in template.parameters] for gate in variable]),
    )
