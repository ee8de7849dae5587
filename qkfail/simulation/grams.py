"""A matrix of fidelities from rows of values, in whatever memory there is."""

import numpy as np

from qkfail.circuits import Template
from qkfail.simulation.arrays import Place
from qkfail.simulation.overlaps import fidelities
from qkfail.simulation.states import room_for_states, simulate

_STREAMED = 8  # a block of states that is held is this many times one that passes by


def fidelity_matrix(
    template: Template, left: np.ndarray, right: np.ndarray | None, place: Place, limit: int | None
) -> np.ndarray:
    """Without `right`, the Gram matrix of `left`. States that do not fit are simulated again."""
    columns = left if right is None else right
    total = len(left) + (0 if right is None else len(right))
    room = room_for_states(template.width, total, 8 * len(left) * len(columns), place, limit)

    def states(values: np.ndarray) -> np.ndarray:
        return simulate(template, values, place)

    if room >= total:
        return place.to_host(
            fidelities(states(left), None if right is None else states(right), place)
        )
    matrix, passing = np.empty((len(left), len(columns))), max(room // _STREAMED, 1)
    height = max(room - 2 * passing, 1)
    for start in range(0, len(left), height):
        rows = slice(start, start + height)
        held = states(left[rows])
        if right is None:
            matrix[rows, rows] = place.to_host(fidelities(held, None, place))
        for first in range(rows.stop if right is None else 0, len(columns), passing):
            part = slice(first, first + passing)
            matrix[rows, part] = place.to_host(fidelities(states(columns[part]), held, place)).T
            if right is None:
                matrix[part, rows] = matrix[rows, part].T
        del held  # before the next block is made
    return matrix
