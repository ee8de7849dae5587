"""Gradients of a Gram matrix from shifted circuits, on any backend."""

from collections.abc import Callable

import numpy as np

from qkfail.backends import Backend, Request, Side
from qkfail.backends.pairs import distinct_rows
from qkfail.circuits.shift import shift_rule, unroll


def linearize_by_shifts(
    backend: Backend, wanted: np.ndarray, side: Side
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The Gram matrix, and a map from a symmetric gradient by it to one by `side.values`.

    Everything is sent as one batch. Only gates that read a `wanted` column are shifted.
    """
    unrolled = unroll(side.circuit)
    plain = Side(unrolled.template, unrolled.angles(side.values))
    terms = [
        (index, shift, coefficient)
        for index in np.flatnonzero(unrolled.reads[:, wanted].any(axis=1))
        for shift, coefficient in shift_rule(unrolled.gates[index])
    ]
    # Each pair keeps the order of its unshifted rows, and a point with itself has no slope.
    ranks = distinct_rows(side.values)[1]
    order = np.sign(ranks - ranks[:, None]).astype(np.int8)
    requests = [Request(plain, plain, order=order | 1)]
    for index, shift, _ in terms:
        values = plain.values.copy()
        values[:, index] += shift
        requests.append(Request(Side(plain.circuit, values), plain, order=order))
    gram, *shifted = backend.run(requests)

    def gradient(gram_gradient: np.ndarray) -> np.ndarray:
        # The product rule has a term for each half. Entries (i, j) and (j, i) are one circuit
        # with one half shifted and then the other, and each counts in both triangles.
        by_angle = np.zeros_like(plain.values)
        for (index, _, coefficient), result in zip(terms, shifted, strict=True):
            by_angle[:, index] += 2 * coefficient * np.vecdot(gram_gradient, result.mean)
        return unrolled.angles.pull_back(side.values, by_angle) * wanted

    return gram.mean, gradient
