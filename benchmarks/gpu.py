"""The engine on a GPU beside the same code on the CPU: `python benchmarks/gpu.py`."""

import time

import numpy as np

from qkfail import HE2, IQP, QuantumKernel, alignment_gradient
from qkfail.backends import Emulator, Statevector
from qkfail.kernels import AllPairs

DEVICE = {"qubits": 8, "two_qubit_error": 0.004, "read_1_as_0": 0.02, "t1_us": 150}
X = np.random.default_rng(0).uniform(0, np.pi, (1568, 3))


def gram(embedding):
    return lambda gpu, X: QuantumKernel(embedding, Statevector(gpu=gpu))(X)


def gradient(gpu, X):
    kernel = QuantumKernel(HE2(14, 3), Statevector(gpu=gpu))
    return alignment_gradient(kernel, X, X[:, 0] > 1.5, "adjoint")


def emulated(gpu, X):
    return QuantumKernel(HE2(8, 2), Emulator(DEVICE, None, gpu=gpu), AllPairs(repair=None))(X)


TASKS = {
    "Gram, HE2, 16 qubits": gram(HE2(16, 3)),
    "Gram, HE2, 18 qubits": gram(HE2(18, 3)),
    "Gram, IQP, 16 qubits": gram(IQP(16, 3)),
    "Gradient, HE2, 14 qubits": gradient,
    "Emulator, HE2, 8 qubits": emulated,
}


def timed(task, gpu, points):
    start = time.perf_counter()
    answer = task(gpu, points)  # back on the host, so the GPU has finished
    return time.perf_counter() - start, answer


if __name__ == "__main__":
    print("| 1568 points | GPU (s) | CPU (s) | Ratio | Largest difference |\n|---|---|---|---|---|")
    for name, task in TASKS.items():
        # Each run has other points, so that nothing is remembered from the last.
        runs = [timed(task, True, X + shift) for shift in (0.4, 0.3, 0.2, 0.1, 0)]
        fast, (slow, expected) = min(seconds for seconds, _ in runs), timed(task, False, X + 1e-14)
        difference = np.abs(runs[-1][1] - expected).max()
        print(
            f"| {name} | {fast:.3f} | {slow:.1f} | {slow / fast:.0f} | {difference:.0e} |",
            flush=True,
        )
