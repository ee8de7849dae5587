"""What a run on IBM's hardware costs, and what it gives.

`python benchmarks/hardware.py [SHOTS]` is the client's cost for a million pairs. The tests'
stand-in for IBM's service runs in this process, and the client in a child.

`python benchmarks/hardware.py anchors [COUNT ...]` rehearses the paper's kernel within a budget.
"""

import resource
import subprocess
import sys
import tempfile
import time
from bisect import bisect
from pathlib import Path

import numpy as np
from sklearn.preprocessing import minmax_scale

from qkfail import HE2, QuantumKernel
from qkfail.backends import IBM, Emulator
from qkfail.kernels import AllPairs, Anchors
from qkfail.laminate import load_open_hole

POINTS, BUDGET_SECONDS, DRAWS = 1415, 600, 5


def within_budget(*counts):
    """`Anchors` on a realistic Fez, with the most shots whose pessimistic price fits the budget."""
    X = minmax_scale(load_open_hole(0).X, (0, np.pi))
    print("| Anchors | Shots | Expected and pessimistic | RMSE | Range | Reported |")
    print("|---|---|---|---|---|---|")
    for count in map(int, counts or [250]):
        shots, price = most_shots(Anchors(count), X)
        errors, reported = [], []
        for draw in range(DRAWS):  # each has its own theta, chip and shots
            backend = Emulator("fez", shots, draw, chip=draw, packed=True)
            estimate = QuantumKernel(HE2(6, 3, seed=draw), backend, Anchors(count)).estimate(X)
            exact = QuantumKernel(HE2(6, 3, seed=draw))(X)
            errors.append(np.sqrt(np.mean((estimate.values - exact) ** 2)))
            reported.append(estimate.error)
        print(
            f"| {count} | {shots} | {price.seconds:.0f} s and {price.pessimistic_seconds:.0f} s "
            f"| {np.mean(errors):.4f} | {min(errors):.4f} to {max(errors):.4f} "
            f"| {np.mean(reported):.4f} |",
            flush=True,
        )


def most_shots(scheme, X):
    def price(shots):
        return QuantumKernel(HE2(6, 3), IBM("fez", shots), scheme).price(X)

    choices = range(16, 8192, 16)
    fitting = bisect(choices, BUDGET_SECONDS, key=lambda shots: price(shots).pessimistic_seconds)
    return choices[fitting - 1], price(choices[fitting - 1])


def client(shots, ledger):
    X = np.random.default_rng(0).uniform(0, np.pi, (POINTS, 3))
    backend = IBM("fez", shots, max_seconds=10**5, ledger=ledger)
    kernel = QuantumKernel(HE2(6, 3), backend, AllPairs(repair=None))
    print(kernel.price(X))
    kernel(X)
    first = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Plan, submit and decode: {first:.0f} s of CPU, {peak:.2f} GB at the peak")
    kernel(X)
    size = Path(ledger).stat().st_size / 1e6
    print(f"Again, from the ledger of {size:.0f} MB: {time.process_time() - first:.1f} s")


def main(shots="100"):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from standin import StandIn, guard

    guard.install()
    with StandIn(simulate=False) as service, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, shots, f"{folder}/ledger.sqlite"]
        subprocess.run(command, env=service.environment, check=True)
        print(f"The stand-in counted {service.executions} executions in {len(service.jobs)} jobs")


if __name__ == "__main__":
    if sys.argv[1:2] == ["anchors"]:
        within_budget(*sys.argv[2:])
    elif len(sys.argv) == 3:
        client(int(sys.argv[1]), sys.argv[2])
    else:
        main(*sys.argv[1:])
