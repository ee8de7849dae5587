"""Exact Gram matrices at every width, beside the peers and the bare product."""

from timing import measure  # isort: skip

from typing import NamedTuple

import numpy as np
import peers

from qkfail import HE2, IQP, QuantumKernel

WIDTHS, COUNTS, DEPTH = range(2, 17), (200, 1500, 10_000), 3
_MOST_WORK = 10_000**2 * 2**12  # a larger product takes the peers minutes
_SAMPLE = 200  # points on which the peers' routes are compared, before the best runs on all


class Timed(NamedTuple):
    family: str
    width: int
    count: int
    seconds: float
    lead: float
    peer: str
    share: float  # of the bare product's time


def time_width(family, width, counts=COUNTS, depth=DEPTH):
    kernel = QuantumKernel(embedding := family(width, depth))
    points = np.random.default_rng(width).uniform(0, np.pi, (max(counts), min(width, 3)))
    sample = {n: measure(r)[1] for n, r in peers.state_routes(points[:_SAMPLE], embedding).items()}
    contenders = [name for name in sample if sample[name] < 2 * min(sample.values())]
    for count in counts:
        if count**2 * 2**width <= _MOST_WORK:
            ours, theirs, peer, product = _time_size(kernel, points[:count], contenders)
            yield Timed(family.__name__, width, count, ours, theirs / ours, peer, ours / product)


def _time_size(kernel, X, contenders):
    """Our seconds, the fastest peer's with its name, and the bare product's."""
    repeats = 0 if len(X) ** 2 * 2**kernel.embedding.width > _MOST_WORK / 8 else 300
    _, ours, gram = measure(lambda: kernel(X), repeats)
    expected = gram[:100].copy()
    del gram
    routes, times = peers.state_routes(X, kernel.embedding), {}
    for name in contenders:
        _, times[name], states = measure(routes[name])
    # Whichever route made the states, these three steps follow.
    _, conjugation, bras = measure(states.conj)
    _, product, overlaps = measure(lambda: bras @ states.T, repeats)
    _, squaring, gram = measure(lambda: peers.squared(overlaps))
    np.testing.assert_allclose(gram[:100], expected, atol=1e-10)
    times = {name: time + conjugation + product + squaring for name, time in times.items()}
    if len(X) <= _SAMPLE and kernel.embedding.width <= 5:
        times["Jitted PennyLane, with the product"] = measure(
            peers.jitted_whole(X, kernel.embedding)
        )[1]
    return ours, min(times.values()), min(times, key=times.get), product


def every_size():
    for width in WIDTHS:
        for family in HE2, IQP:
            yield from time_width(family, width)
