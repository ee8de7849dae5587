"""Exact Gram matrices on 2 to 20 qubits, beside every peer that gives whole states."""

from timing import as_lead, in_rounds, in_units  # isort: skip

from functools import partial
from typing import NamedTuple

import numpy as np
import peers

from qkfail import HE2, IQP, QuantumKernel

WIDTHS, FEW, MANY, DEPTH = range(2, 21, 2), 200, 1500, 3
DOUBLE = "Aer", "PennyLane", "TensorCircuit-NG"  # the peers in double precision
TARGET_LEAD = 2  # over those; over qsim it is 1
_WIDEST_FOR_MANY = 14
_SAMPLED_AMPLITUDES, _FEWEST_SAMPLED = 2**20, 2  # the peers' states are scaled from a sample
_LONGEST_PRODUCT = 2**16  # a product of longer states is scaled from this many amplitudes


class Timed(NamedTuple):
    family: str
    width: int
    count: int
    seconds: float
    leads: dict[str, float]

    @property
    def lead_in_double(self):
        return min(self.leads[peer] for peer in DOUBLE)


def every_size():
    for width in WIDTHS:
        for family in HE2, IQP:
            yield from time_width(family, width)


def time_width(family, width):
    kernel = QuantumKernel(embedding := family(width, DEPTH))
    # Within this range the entries stay far from zero, so that comparing them is a check.
    points = np.random.default_rng(width).uniform(0, 2 / width**0.5, (MANY, min(width, 3)))
    sample = points[: min(max(_SAMPLED_AMPLITUDES >> width, _FEWEST_SAMPLED), FEW)]
    names, routes = zip(*peers.state_routes(sample, embedding), strict=True)
    for peer, route in zip(names, routes, strict=True):
        peers.check(peer, peers.gram_of(route()), kernel(sample))
    for count in (FEW, MANY)[: 1 + (width <= _WIDEST_FOR_MANY)]:
        X, length = points[:count], min(2**width, _LONGEST_PRODUCT)
        # The product that follows takes as long whichever peer made the states.
        states = np.random.default_rng(0).random((count, 2 * length)).view(complex)
        products = [partial(peers.gram_of, states.astype(kind)) for kind in ("D", "F")]
        whole = [peers.jitted_whole(X, embedding)] if count == FEW and width <= 5 else []
        ours, double, single, *rest = in_rounds([partial(kernel, X), *products, *routes, *whole])
        theirs = {"PennyLane": rest.pop()} if whole else {}
        for peer, seconds in zip(names, rest, strict=True):
            product = (double if peer in DOUBLE else single) * 2**width / length
            theirs[peer] = min(theirs.get(peer, np.inf), seconds * count / len(sample) + product)
        yield Timed(family.__name__, width, count, ours, {p: t / ours for p, t in theirs.items()})


def table(results):
    cells = {(r.family, r.width, r.count): r for r in results}
    names = "Circuit", f"{FEW} points", *DOUBLE, "qsim", f"{MANY:,} points", "Best double", "qsim"
    yield f"| {' | '.join(names)} |"
    yield "|---" * len(names) + "|"
    for family, width in sorted({key[:2] for key in cells}):
        few, many = cells[family, width, FEW], cells.get((family, width, MANY))
        row = [f"{family}({width}, {DEPTH})", *_cells(few, [few.leads[peer] for peer in DOUBLE])]
        row += _cells(many, [many.lead_in_double]) if many else [""] * 3
        yield f"| {' | '.join(row)} |"


def _cells(result, leads):
    in_double = (as_lead(lead, TARGET_LEAD) for lead in leads)
    return [in_units(result.seconds), *in_double, as_lead(result.leads["qsim"], 1)]
