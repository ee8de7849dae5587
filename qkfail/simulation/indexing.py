"""Indices of pairs of rows, arranged for matrix products."""

from collections.abc import Iterator

import numpy as np


def pair_blocks(
    first: np.ndarray, second: np.ndarray, height: int
) -> Iterator[tuple[slice, np.ndarray | slice, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Cut pairs, sorted by `second`, into blocks that one matrix product covers.

    Yields which pairs, the block's first and second rows, and each pair's [second, first] in it.
    """
    starts = np.flatnonzero(np.diff(second, prepend=-1))[::height].tolist()
    for start, stop in zip(starts, [*starts[1:], len(second)], strict=True):
        pairs = slice(start, stop)
        (firsts, columns), (seconds, rows) = renumbered(first[pairs]), renumbered(second[pairs])
        in_one_run = firsts[-1] - firsts[0] == len(firsts) - 1  # a slice saves copying them
        yield (
            pairs,
            slice(firsts[0], firsts[-1] + 1) if in_one_run else firsts,
            seconds,
            (rows, columns),
        )


def renumbered(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without its sort where the indices are dense."""
    if indices.max() > 4 * len(indices):
        return np.unique(indices, return_inverse=True)
    used = np.bincount(indices) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[indices]
