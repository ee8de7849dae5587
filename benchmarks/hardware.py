"""The client's cost for a million pairs: `python benchmarks/hardware.py [SHOTS]`.

The tests' stand-in for IBM's service runs in this process, and the client in a child.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

POINTS = 1415


def client(shots, ledger):
    import numpy as np

    from qkfail import HE2, QuantumKernel
    from qkfail.backends import IBM
    from qkfail.kernels import AllPairs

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
    if len(sys.argv) == 3:
        client(int(sys.argv[1]), sys.argv[2])
    else:
        main(*sys.argv[1:])
