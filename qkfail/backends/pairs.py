"""The distinct circuits behind a batch of requests, so that none is run twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qkfail.backends.protocol import Request, Side
from qkfail.circuits import Template
from qkfail.errors import InputError
from qkfail.limits import ENTRY_BYTES
from qkfail.memory import require_memory
from qkfail.simulation.indexing import renumbered

_BYTES_PER_ENTRY = ENTRY_BYTES["a matrix measured pair by pair"]


@dataclass(frozen=True, eq=False)
class Pairs:
    """Circuit p computes `rows[first[p]]` and uncomputes `rows[second[p]]`. Sorted by `second`."""

    circuit: Template
    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray
    is_alone: bool = False  # nothing is uncomputed, and `second` repeats `first`

    def __len__(self) -> int:
        return len(self.first)


def distinct_pairs(requests: Sequence[Request]) -> tuple[Pairs, list[np.ndarray]]:
    """The pairs, and for each request the pair behind each entry (-1 where none is needed)."""
    sides = list(dict.fromkeys(side for r in requests for side in (r.left, r.right or r.left)))
    if len({side.circuit for side in sides}) > 1:
        raise InputError("both halves of a measured pair must come from the same circuit")
    sizes = [math.prod(request.shape) for request in requests]
    outputs = sum(math.prod(request.shape + request.outputs) for request in requests)
    require_memory(
        _BYTES_PER_ENTRY * sum(sizes) + 48 * (outputs - sum(sizes)),
        f"measuring {sum(sizes):,} kernel entries",
    )

    rows, ranks = distinct_rows(np.concatenate([side.values for side in sides]))
    starts = np.cumsum([len(side) for side in sides])[:-1]
    rank_of = dict(zip(sides, np.split(ranks, starts), strict=True))
    codes = [np.array([-1])]  # "not needed" always sorts first
    for request in requests:
        left, right = rank_of[request.left], rank_of[request.right or request.left]
        left = left if len(request.shape) == 1 else left[:, None]
        left_first = left <= right if request.order is None else request.order > 0
        code = np.where(left_first, right * len(rows) + left, left * len(rows) + right)
        codes.append((code if request.order is None else np.where(request.order, code, -1)).ravel())
    distinct, index = renumbered(np.concatenate(codes) + 1)
    second, first = np.divmod(distinct[1:] - 1, len(rows))
    parts = np.split(index[1:] - 1, np.cumsum(sizes)[:-1])
    return Pairs(sides[0].circuit, rows, first, second, requests[0].right is None), [
        part.reshape(request.shape) for part, request in zip(parts, requests, strict=True)
    ]


def spread(answers: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Each entry's answer, given each pair's; zero for the entries that are not needed."""
    return np.concatenate([answers, np.zeros_like(answers, shape=(1, *answers.shape[1:]))])[index]


def canonical_order(left: Side, right: Side) -> np.ndarray:
    """The `order` that a request has by default, to be masked."""
    ranks = distinct_rows(np.concatenate([left.values, right.values]))[1]
    return np.where(ranks[: len(left), None] <= ranks[len(left) :], 1, -1).astype(np.int8)


def distinct_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and each row's rank among them."""
    values = values + 0.0  # -0.0 is the same angle as 0.0
    order = np.lexsort(values.T[::-1])
    is_new = np.append(True, (values[order[1:]] != values[order[:-1]]).any(axis=1))
    ranks = np.empty(len(values), dtype=np.int64)
    ranks[order] = np.cumsum(is_new) - 1
    return values[order[is_new]], ranks
