"""The states of many points, and gradients through them by one adjoint sweep."""

from collections.abc import Iterator

import numpy as np

from qkfail.circuits import Template
from qkfail.memory import require_memory
from qkfail.simulation.compiler import compile_template
from qkfail.simulation.steps import Phases, multiply

_TILE_AMPLITUDES = 2**15  # a tile and its copy stay in a core's cache
_MIN_TILE_POINTS = 16  # fewer would starve NumPy's inner loops
_MAX_TILE_AMPLITUDES = 2**22
_WORKING_TILES = 8


def simulate(template: Template, values: np.ndarray) -> np.ndarray:
    """The state of each row of `values`, up to a phase: (rows, 2^width), in Qiskit's order."""
    require_room_for_states(template.width, len(values))
    program = compile_template(template)
    angles, varies = _by_row(program.angles(values))
    states = np.empty((len(values), 2**program.width), complex)
    for points in _tiles(len(values), program.width):
        # One column serves all points until a step tells them apart.
        tile = np.zeros((2**program.width, 1), complex)
        tile[0] = 1
        for step in program.steps:
            if isinstance(step, Phases):
                tile = multiply(tile, step.values(angles[:, points], varies))
            else:
                tile = step.apply(tile)
        states[points] = tile.T
    return states


def pull_back(
    template: Template, values: np.ndarray, states: np.ndarray, costates: np.ndarray
) -> np.ndarray:
    """The gradient of Re <costate|state> by each row of `values`.

    Both vectors run backwards through the circuit, so no intermediate state is stored.
    """
    program = compile_template(template)
    angles, varies = _by_row(program.angles(values))
    gradient = np.zeros(angles.shape)
    for points in _tiles(len(values), program.width):
        state, costate = states[points].T.copy(), costates[points].T.copy()
        for step in reversed(program.steps):
            if isinstance(step, Phases):
                step.add_gradient((costate * state.conj()).imag, gradient[:, points])
                inverse = step.values(angles[:, points], varies).conj()
                state, costate = multiply(state, inverse), multiply(costate, inverse)
            else:
                state, costate = step.undo(state), step.undo(costate)
    return program.angles.pull_back(values, gradient.T)


def require_room_for_states(width: int, count: int, extra_bytes: int = 0, copies: int = 1) -> None:
    working = _WORKING_TILES * min(count, _tile_points(width))
    require_memory(
        16 * 2**width * (copies * count + working) + extra_bytes,
        f"simulating {count:,} points on {width} qubits",
        "use fewer qubits or points",
    )


def _by_row(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return angles.T.copy(), (angles != angles[0]).any(axis=0)


def _tile_points(width: int) -> int:
    wanted = max(_TILE_AMPLITUDES >> width, _MIN_TILE_POINTS)
    return max(min(wanted, _MAX_TILE_AMPLITUDES >> width), 1)


def _tiles(count: int, width: int) -> Iterator[slice]:
    size = _tile_points(width)
    return (slice(start, start + size) for start in range(0, count, size))
