"""A quantum-kernel model as one Hermitian operator."""

import numpy as np

from qkfail.kernels import QuantumKernel
from qkfail.memory import require_memory


def weighted_projectors(kernel: QuantumKernel, X: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """For each row c of `coef`, the sum of c[i] |psi_i><psi_i|, with psi_i the state of X[i]."""
    dimension = 2 ** kernel.half(X.shape[1]).width
    require_memory(
        16 * dimension * ((len(coef) + 2) * dimension + 3 * len(X)),
        f"an observable on {dimension.bit_length() - 1} qubits",
        "use fewer qubits, or decision_function, which needs no operator",
    )
    states = kernel.states(X)
    stack = np.empty((len(coef), dimension, dimension), dtype=complex)
    for operator, row in zip(stack, coef, strict=True):
        half = (states.T * (row / 2)) @ states.conj()
        np.add(half, half.conj().T, out=operator)  # exactly Hermitian, not just to round-off
    return stack
