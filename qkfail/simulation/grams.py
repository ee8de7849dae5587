"""A matrix of fidelities from rows of values, in whatever memory there is."""

from typing import Protocol

import numpy as np

from qkfail.circuits import Template
from qkfail.simulation.arrays import Place
from qkfail.simulation.overlaps import fidelities
from qkfail.simulation.states import room_for_states, simulate

_STREAMED = 8  # a block of states that is held is this many times one that passes by


class Rows(Protocol):
    @property
    def circuit(self) -> Template: ...

    @property
    def values(self) -> np.ndarray: ...


def fidelity_matrix(left: Rows, right: Rows | None, place: Place, limit: int | None) -> np.ndarray:
    """Without `right`, the Gram matrix of `left`. States that do not fit are simulated again."""
    columns = left if right is None else right
    height, width = len(left.values), len(columns.values)
    total = height + (0 if right is None else width)
    room = room_for_states(left.circuit.width, total, 8 * height * width, place, limit)

    def states(side: Rows, part: slice = slice(None)) -> np.ndarray:
        return simulate(side.circuit, side.values[part], place)

    if room >= total:
        others = None if right is None else states(right)
        return place.to_host(fidelities(states(left), others, place))
    matrix, passing = np.empty((height, width)), max(room // _STREAMED, 1)
    kept = max(room - 2 * passing, 1)
    for start in range(0, height, kept):
        rows = slice(start, start + kept)
        held = states(left, rows)
        if right is None:
            matrix[rows, rows] = place.to_host(fidelities(held, None, place))
        for first in range(rows.stop if right is None else 0, width, passing):
            part = slice(first, first + passing)
            matrix[rows, part] = place.to_host(fidelities(states(columns, part), held, place)).T
            if right is None:
                matrix[part, rows] = matrix[rows, part].T
        del held  # before the next block is made
    return matrix
