"""Exact kernels and alignment beside the peers: `python benchmarks/exact.py`."""

from timing import measure_cpu  # isort: skip

import numpy as np
import peers
from reference import abaqus_rows
from sklearn.preprocessing import minmax_scale

from qkfail import HE2, QuantumKernel, align, alignment_gradient


def compare(task, target, ours, rivals, *, cold=False, same_answer=True):
    """Print a row for each route. `cold` compares first calls, with compilation on both sides."""
    our_first, our_best, expected = measure_cpu(ours, repeats=9)
    print(f"| {task} | qkfail | {our_first:.3f} | {our_best:.3f} | | |", flush=True)
    for name, route in rivals:
        first, best, answer = measure_cpu(route, repeats=3)
        if same_answer:
            peers.check(name, answer, expected)
        ratio = first / our_first if cold else best / our_best
        print(f"| | {name} | {first:.3f} | {best:.3f} | {ratio:.1f}x | {target}x |", flush=True)


def main():
    data = abaqus_rows()
    rows = np.random.default_rng(0).permutation(len(data.X))[:1568]
    X, y = minmax_scale(data.X[rows], (0, np.pi)), np.where(data.failed[rows], -1.0, 1.0)
    print("| HE2, depth 3 | Route | First call (s) | Best later call (s) | Our lead | Target |")
    print("|---|---|---|---|---|---|")

    # Training goes first, so that our first call finds nothing compiled either.
    kernel = QuantumKernel(HE2(6, 3))
    theta = kernel.embedding.theta
    compare(
        "500 steps of batch 5, 6 qubits (first calls)",
        20,
        lambda: align(kernel, X, y, steps=500, batch_size=5, parameters=["theta"]),
        [("PennyLane, jitted step", peers.pennylane_training(X, y, theta, 500, 5))],
        cold=True,
        same_answer=False,
    )
    compare(
        "Alignment and gradient, 1568 points",
        2,
        lambda: alignment_gradient(kernel, X, y, method="adjoint"),
        [("PennyLane, jitted", peers.pennylane_gradient(X, y, theta))],
    )
    for width, count, target in ((6, 1568, 3), (12, 500, 6)):
        embedding, points = HE2(width, 3), X[:count]
        routes = peers.state_routes(points, embedding)
        compare(
            f"Gram, {width} qubits, {count} points",
            target,
            lambda embedding=embedding, points=points: QuantumKernel(embedding)(points),
            [(name, lambda route=route: peers.gram_of(route())) for name, route in routes],
        )


if __name__ == "__main__":
    main()
