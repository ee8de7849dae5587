"""Wide states by array calls alone, for a GPU and for jobs too small to load Numba for.

The turns of neighbouring qubits become one small matrix for each point. Tiles here have the shape
(points, 2^width).
"""

from functools import lru_cache, reduce

import numpy as np

from qkfail.circuits import Template
from qkfail.memory import blocks
from qkfail.simulation.arrays import Place
from qkfail.simulation.compiler import as_step
from qkfail.simulation.steps import Permutation, Phases, angles_of, moved
from qkfail.simulation.wide.turns import Turns, layers_of

_SMALLEST_BLOCK = 3  # qubits that share one matrix


def multiplied_states(template: Template, values: np.ndarray, place: Place) -> np.ndarray:
    """The state of each row of `values`, up to a phase."""
    opening, *steps = _compile(template, place)
    assert isinstance(opening, Turns)
    rows, varies = angles_of(template).rows(values)
    rows, size = place.xp.asarray(rows), max(place.wide_amplitudes >> template.width, 1)
    states = place.xp.empty((len(values), 2**template.width), complex)

    def fill(points: slice) -> None:
        angles, result = rows[:, points], states[points]
        tile, spare = result, np.empty_like(result)
        _open(_matrices(opening, angles), tile)
        for step in steps:
            if isinstance(step, Turns):
                groups = _groups(step.busy, template.width, place)
                tile, spare = _turn(_matrices(step, angles), groups, tile, spare)
            elif isinstance(step, Permutation):
                tile = tile.take(step.sources, axis=1)
            else:
                by_qubit = tile.reshape(len(tile), *[2] * template.width)
                for factor in step.factors:
                    by_qubit *= _points_first(factor.values(angles, varies))
        if tile is not result:
            result[:] = tile

    place.each(fill, blocks(len(values), size))
    return states


def _open(matrices: np.ndarray, tile: np.ndarray) -> None:
    """Fill `tile` with the state after the first turns, as an outer product of its two halves."""
    half = len(matrices) // 2
    low, high = (_joined(part[:, :, :1]) for part in (matrices[:half], matrices[half:]))
    np.multiply(high, low.reshape(len(low), 1, -1), out=tile.reshape(*high.shape[:2], -1))


def _turn(
    matrices: np.ndarray, groups: tuple[range, ...], tile: np.ndarray, spare: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply a layer of turns, writing to `spare` and `tile` in turn. Returns the result first."""
    is_full, points = sum(map(len, groups)) == len(matrices), len(tile)
    for block in groups:
        matrix, size = _joined(matrices[block.start : block.stop]), 2 ** len(block)
        if is_full:
            # Each product takes the top qubits to the bottom, which keeps it one plain product
            # for BLAS. The last leaves the qubits in their order.
            rows = tile.reshape(points, size, -1).swapaxes(1, 2)
            np.matmul(rows, matrix.swapaxes(1, 2), out=spare.reshape(rows.shape))
        elif block.start == 0:
            rows = tile.reshape(points, -1, size)
            np.matmul(rows, matrix.swapaxes(1, 2), out=spare.reshape(rows.shape))
        else:
            shape = points, -1, size, 2**block.start
            np.matmul(matrix[:, None], tile.reshape(shape), out=spare.reshape(shape))
        tile, spare = spare, tile
    return tile, spare


def _joined(matrices: np.ndarray) -> np.ndarray:
    """Each point's Kronecker product of the qubits' matrices: (points, rows, columns)."""

    def below(high: np.ndarray, low: np.ndarray) -> np.ndarray:
        product = high[:, None, :, None] * low[:, None]
        return product.reshape(len(high) * len(low), -1, low.shape[-1])

    return _points_first(reduce(below, matrices[::-1]))


def _points_first(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, -1, 0).copy()


def _matrices(turns: Turns, angles: np.ndarray) -> np.ndarray:
    """Each qubit's turn: (qubits, 2, 2, points)."""
    a, b = turns.entries(angles)
    return np.stack([a, -b.conj(), b, a.conj()], axis=1).reshape(len(a), 2, 2, -1)


@lru_cache(maxsize=256)
def _groups(busy: frozenset[int], width: int, place: Place) -> tuple[range, ...]:
    """The neighbouring qubits that share a matrix, highest first. Idle groups are left out."""
    size = min(place.block_qubits, max(width // 3, _SMALLEST_BLOCK))  # far less than a state
    groups = np.array_split(range(width), -(-width // size))[::-1]
    return tuple(range(g[0], g[-1] + 1) for g in groups if busy.intersection(g.tolist()))


@lru_cache(maxsize=64)
def _compile(template: Template, place: Place) -> tuple[Turns | Phases | Permutation, ...]:
    width, put = template.width, place.xp.asarray
    return tuple(
        layer if isinstance(layer, Turns) else moved(as_step(layer, width), put)
        for layer in layers_of(template, place)
    )
