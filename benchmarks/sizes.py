"""Exact Gram matrices across widths and sizes, beside the peers: `python benchmarks/sizes.py`."""

from timing import measure  # isort: skip

import numpy as np
import peers

from qkfail import HE2, IQP, QuantumKernel

SIZES = [(2, 200), (2, 10_000), (4, 1500), (6, 200), (6, 10_000), (8, 1500), (12, 200), (12, 1500)]
SIZES += [(16, 200)]
WIDEST_FOR_JAX = 12  # beyond it Aer is faster, and compilation takes minutes


def row(family, width, count):
    X = np.random.default_rng(width).uniform(0, np.pi, (count, min(width, 3)))
    embedding, repeats = (
        family(width, 3),
        5 if count**2 * 2**width < 2**28 else 3 if width < 12 else 1,
    )
    _, ours, expected = measure(lambda: QuantumKernel(embedding)(X), repeats)
    expected = expected[:100].copy()
    rivals = {"Aer": peers.aer_binds(X, embedding.template(X.shape[1]), embedding.theta)}
    if width <= WIDEST_FOR_JAX:
        theirs = (
            (embedding.theta, peers.he2) if family is HE2 else (np.zeros((3, 2, width)), peers.iqp)
        )
        rivals["PennyLane, jitted states"] = peers.pennylane_jit(X, *theirs)
        if width <= 8:
            rivals["PennyLane, all jitted"] = peers.pennylane_jit_whole(X, *theirs)
    times = {}
    for name, route in rivals.items():
        _, times[name], answer = measure(route, repeats)
        np.testing.assert_allclose(answer[:100], expected, atol=1e-10)
        del answer
    states = QuantumKernel(embedding).states(X)
    adjoint = states.conj().T
    product = measure(lambda: (states @ adjoint).shape, repeats)[1]
    fastest = min(times, key=times.get)
    return (
        f"| {family.__name__} | {width} | {count:,} | {ours:.3g} | {times[fastest] / ours:.1f} "
        f"| {fastest} | {ours / product:.2f} |"
    )


if __name__ == "__main__":
    print(
        "| Depth 3 | Qubits | Points | qkfail (s) | Lead | Fastest peer | Times the bare product |"
    )
    print("|---|---|---|---|---|---|---|")
    for width, count in SIZES:
        for family in HE2, IQP:
            print(row(family, width, count), flush=True)
