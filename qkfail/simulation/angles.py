"""A circuit's distinct angles, as the rows of one array with a column for each point."""

from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qkfail.circuits import Template
from qkfail.circuits.expressions import Expressions, formula
from qkfail.circuits.gates import Gate


class Angles:
    """Row 0 is the constant 1, so that a fixed angle is a multiple of a row too.

    It serves every equal template, although each has `Parameter` objects of its own.
    """

    def __init__(self, template: Template) -> None:
        distinct = {_key(gate): gate.angle for gate in template.gates if gate.parameters}
        self._template, self._rows = template, {key: i for i, key in enumerate(distinct, start=1)}
        self._distinct: list[ParameterExpression] = list(distinct.values())
        self.expressions = Expressions(self._distinct, template.parameters)

    def of(self, gate: Gate) -> tuple[int, float]:
        """The gate's row, and its multiple. A gate without an angle is a turn by pi."""
        if gate.parameters:
            return self._rows[_key(gate)], 1.0
        return 0, np.pi if gate.angle is None else float(gate.angle)

    @cached_property
    def by_source(self) -> tuple[Expressions, Expressions, np.ndarray]:
        """The angles that read a feature, the others from the weights, and the others' rows."""
        template, features = self._template, set(self._template.features)
        is_fixed = [not angle.parameters & features for angle in self._distinct]
        reading = [angle for angle in self._distinct if angle.parameters & features]
        return (
            Expressions(reading, template.parameters),
            Expressions([*compress(self._distinct, is_fixed)], template.weights),
            np.array([True, *is_fixed]),
        )

    def rows(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The array for these rows of parameter values, and which of its rows are not constant."""
        rows = np.ones((1 + len(self._rows), len(values)))
        rows[1:] = self.expressions(values).T
        return rows, (rows != rows[:, :1]).any(axis=1)


def _key(gate: Gate) -> tuple[object, ...]:
    return tuple((s.name,) if isinstance(s, Parameter) else s for s in formula(gate.angle))


@lru_cache(maxsize=64)
def angles_of(template: Template) -> Angles:
    return Angles(template)
