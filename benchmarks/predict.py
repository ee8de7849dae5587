"""`qkfail predict` from start to exit, for few and for many rows: `python benchmarks/predict.py`.

The strains are written with all their digits, which is the slowest case to read.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

QKFAIL = [sys.executable, "-m", "qkfail"]
CASES = ((10, 0), (10**6, 0), (10**6, 7))  # rows, and columns beside the strains


def write_loads(file, rows, others):
    names = ["e11", "e22", "g12", *(f"other{i}" for i in range(others))]
    rng = np.random.default_rng(0)
    with file.open("w") as stream:
        print(*names, sep=",", file=stream)
        for start in range(0, rows, 10**4):  # a child's peak memory starts at its parent's
            block = rng.uniform(-0.01, 0.01, (min(rows - start, 10**4), len(names)))
            np.savetxt(stream, block, fmt=["%.17g"] * 3 + ["%.5g"] * others, delimiter=",")


def main():
    print("| Load cases | Columns | CPU time | Peak memory |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        model, table = Path(folder, "plate.qkfail"), Path(folder, "loads.csv")
        subprocess.run([*QKFAIL, "fit", "-o", model], check=True, capture_output=True)
        for rows, others in CASES:
            write_loads(table, rows, others)
            with Path(folder, "out.csv").open("w") as out:
                command = [*QKFAIL, "predict", model, table]
                child = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
                _, status, usage = os.wait4(child.pid, 0)
            assert status == 0
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"| {rows:,} | {3 + others} | {seconds:.2f} s | {megabytes:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
