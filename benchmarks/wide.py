"""HE2 on 20 to 156 qubits, beside the tensor-network peers: `python benchmarks/wide.py`."""

from timing import as_lead, in_units, measure_cpu  # isort: skip

import os
import resource
import subprocess
import sys
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np

from qkfail import HE2, IQP, QuantumKernel, alignment_gradient

DEPTH, FEATURES = 3, 6
# Qubits, points, and the lead over the best peer that is the target.
JOBS = (20, 500, 20), (100, 200, 200), (156, 200, 200), (100, 1568, 200), (156, 1568, 200)
WIDTHS = 25, 50, 100, 200, 400
_MOST_COMPILING = 3  # seconds
_SAMPLE = 3  # points on which the peers are timed and checked


def points(width, count):
    """Angles whose range shrinks with the width, which keeps the entries far from zero."""
    return np.random.default_rng(0).uniform(-1.3, 1.3, (count, FEATURES)) / width**0.5


def gram(width, count, family=HE2):
    return QuantumKernel(family(width, DEPTH))(points(width, count))


def gradient(width, count):
    X = points(width, count)
    return alignment_gradient(QuantumKernel(HE2(width, DEPTH)), X, X[:, 0] > 0, "adjoint")


FIRST_CALLS = {
    "a wide matrix": partial(gram, 100, 2),
    "a wide gradient": partial(gradient, 100, 8),
    "dense states": partial(gram, 12, 2, IQP),
}


def rows():
    ours = [_timed(width, count) for width, count, _ in JOBS]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # before the peers load
    from chain_peers import PEERS

    yield f"| Qubits | Points | Median entry | qkfail | {' | '.join(PEERS)} | Target |"
    yield "|---" * (5 + len(PEERS)) + "|"
    for (width, count, target), (seconds, median) in zip(JOBS, ours, strict=True):
        rates = (_peer_rates(width, *peer) for peer in PEERS.values())
        theirs = (count * state + count * (count - 1) / 2 * pair for state, pair in rates)
        leads = " | ".join(f"{in_units(t)}, {as_lead(t / seconds, target)}" for t in theirs)
        yield f"| {width} | {count:,} | {median:.2f} | {in_units(seconds)} | {leads} | {target}x |"
    yield f"\n- The process's peak memory over these five jobs: {peak:.2f} GB."
    seconds = measure_cpu(partial(gradient, 100, 100))[1]
    yield f"- Alignment and its gradient, 100 qubits and 100 points: {in_units(seconds)}."
    times = ", ".join(f"{in_units(_timed(width, 200)[0])} on {width}" for width in WIDTHS)
    yield f"- 200 points against the width: {times} qubits."
    yield "\n| A process's first call also takes | To compile | From Numba's cache |\n|---|---|---|"
    for name in FIRST_CALLS:
        with TemporaryDirectory() as folder:
            cold, warm = (_first_call(name, folder) for _ in range(2))
        mark = "**" * (cold > _MOST_COMPILING)
        yield f"| For {name} | {mark}{in_units(cold)}{mark} | {in_units(warm)} |"


def _timed(width, count):
    _, seconds, matrix = measure_cpu(partial(gram, width, count), patience=1)
    return seconds, np.median(matrix)


@cache
def _peer_rates(width, states_of, overlap):
    """A peer's seconds for a state and for a pair."""
    route = partial(states_of, HE2(width, DEPTH), points(width, _SAMPLE))
    _, seconds, states = measure_cpu(route, patience=1)
    fidelities = [[abs(overlap(ket, bra)) ** 2 for bra in states] for ket in states]
    np.testing.assert_allclose(fidelities, gram(width, _SAMPLE), atol=1e-8)
    return seconds / _SAMPLE, measure_cpu(partial(overlap, *states[:2]), patience=0.5)[1]


def _first_call(name, folder):
    """What a call takes beyond its repeat, in a new process with `folder` as Numba's cache."""
    variables = os.environ | {"NUMBA_CACHE_DIR": folder}
    return float(subprocess.check_output([sys.executable, __file__, name], env=variables))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        first, later, _ = measure_cpu(FIRST_CALLS[sys.argv[1]], repeats=1)
        print(first - later)
    else:
        for row in rows():
            print(row, flush=True)
