"""A circuit's distinct angles, as the rows of one array with a column for each point."""

from functools import lru_cache

import numpy as np

from qkfail.circuits import Template
from qkfail.circuits.expressions import Expressions, formula
from qkfail.circuits.gates import Gate


class Angles:
    """Row 0 is the constant 1, so that a fixed angle is a multiple of a row too."""

    def __init__(self, template: Template) -> None:
        distinct = {formula(gate.angle): gate.angle for gate in template.gates if gate.parameters}
        self._rows = {key: row for row, key in enumerate(distinct, start=1)}
        self.expressions = Expressions(list(distinct.values()), template.parameters)

    def of(self, gate: Gate) -> tuple[int, float]:
        """The gate's row, and its multiple. A gate without an angle is a turn by pi."""
        if gate.parameters:
            return self._rows[formula(gate.angle)], 1.0
        return 0, np.pi if gate.angle is None else float(gate.angle)

    def rows(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The array for these rows of parameter values, and which of its rows are not constant."""
        rows = np.ones((1 + len(self._rows), len(values)))
        rows[1:] = self.expressions(values).T
        return rows, (rows != rows[:, :1]).any(axis=1)


@lru_cache(maxsize=64)
def angles_of(template: Template) -> Angles:
    return Angles(template)
