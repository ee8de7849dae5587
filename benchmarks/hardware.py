"""The client's cost for a million pairs, and for one twirled job: `python benchmarks/hardware.py`.

The tests' stand-in for IBM's service runs in this process, and the client in a child. The million
pairs are not twirled, since the stand-in is slow at drawing twirls.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from qkfail import HE2, QuantumKernel
from qkfail.backends import IBM
from qkfail.kernels import AllPairs

RUNS = {"plain": (1415, 100), "twirled": (40, 1024)}  # points and shots


def client(run, ledger):
    points, shots = RUNS[run]
    X = np.random.default_rng(0).uniform(0, np.pi, (points, 3))
    backend = IBM("fez", shots, max_seconds=10**5, ledger=ledger, twirling=run == "twirled")
    kernel = QuantumKernel(HE2(6, 3), backend, AllPairs(repair=None))
    print(f"{run}: {kernel.price(X)}")
    priced = time.process_time()
    kernel(X)
    first = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Import and price: {priced:.1f} s of CPU. Submit and decode: {first - priced:.1f} s")
    kernel(X)
    size = Path(ledger).stat().st_size / 1e6
    print(f"Again, from the ledger of {size:.0f} MB: {time.process_time() - first:.1f} s")
    print(f"Peak memory: {peak:.2f} GB")


def main(runs):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from standin import StandIn, guard

    guard.install()
    for run in runs:
        with StandIn(simulate=False) as service, tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, "client", run, f"{folder}/ledger.sqlite"]
            subprocess.run(command, env=service.environment, check=True)
            jobs = len(service.jobs)
            print(f"The stand-in counted {service.executions} executions in {jobs} jobs")


if __name__ == "__main__":
    client(*sys.argv[2:]) if sys.argv[1:2] == ["client"] else main(sys.argv[1:] or RUNS)
