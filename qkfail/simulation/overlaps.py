"""Squared overlaps of states, in tiles, so that no full complex matrix is formed."""

import math

import numpy as np

from qkfail.memory import blocks
from qkfail.simulation import products
from qkfail.simulation.arrays import CPU, Place
from qkfail.simulation.indexing import pair_blocks

_LONGEST_AS_DENSITY = 4
_SHORTEST_FOR_THREE = 64  # below this many amplitudes, its sums cost more than it saves
_MANY_ROWS = 80  # on each side, for a product to repay copies of its states


def fidelities(left: np.ndarray, right: np.ndarray | None = None, place: Place = CPU) -> np.ndarray:
    """|<left_i|right_j>|^2. Without `right`, one triangle of `left` with itself is mirrored."""
    height, length = left.shape
    width = height if right is None else len(right)
    least, most = place.overlap_rows
    side, tile_of = min(max(length, least), most), products.by_four_products
    if length <= _LONGEST_AS_DENSITY and min(height, width) >= _MANY_ROWS:
        left, right = products.densities(left), None if right is None else products.densities(right)
        side, tile_of = 3 * side, products.by_one_product
    elif length >= _SHORTEST_FOR_THREE and (right is None or min(height, width) >= _MANY_ROWS):
        tile_of = products.by_three_products
    chunk = place.chunk_amplitudes
    if height <= side and height * width <= side**2:
        return tile_of(left, right, chunk)

    matrix, strips = place.xp.empty((height, width)), _even_parts(height, side)
    for later, rows in enumerate(strips, start=1):
        if right is None:
            matrix[rows, rows] = tile_of(left[rows], None, chunk)
            for columns in strips[later:]:
                matrix[rows, columns] = tile = tile_of(left[rows], left[columns], chunk)
                matrix[columns, rows] = tile.T.copy()  # transposed while it is in the cache
        else:
            for columns in _even_parts(width, side**2 // min(height, side)):
                matrix[rows, columns] = tile_of(left[rows], right[columns], chunk)
    return matrix


def scratch_bytes(count: int, length: int, place: Place) -> int:
    """The most that `fidelities` takes beside the states and the matrix."""
    rows = min(count, place.overlap_rows[1])
    return 8 * rows * (7 * rows + 6 * min(length, place.chunk_amplitudes))


def _even_parts(count: int, most: int) -> list[slice]:
    return blocks(count, math.ceil(count / math.ceil(count / most)))


def pair_fidelities(states: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """|<states[first]|states[second]>|^2, for pairs sorted by `second`."""
    values = np.empty(len(first))
    for pairs, firsts, seconds, entries in pair_blocks(first, second, CPU.strip_rows):
        values[pairs] = fidelities(states[seconds], states[firsts])[entries]
    return values


def fidelity_costates(
    states: np.ndarray, others: np.ndarray, gram_gradient: np.ndarray, place: Place = CPU
) -> np.ndarray:
    """Pull a symmetric gradient by the Gram matrix back to `states`, from the `others`' columns."""
    costates = np.empty_like(states)
    for rows in blocks(len(states), place.strip_rows):
        weights = states[rows].conj() @ others.T
        np.conjugate(weights, out=weights)
        weights *= place.xp.asarray(gram_gradient[rows])
        costates[rows] = weights @ others
    costates *= 4
    return costates
