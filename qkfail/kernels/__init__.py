"""Quantum and classical kernels."""

from qkfail.kernels.all_pairs import AllPairs
from qkfail.kernels.base import Kernel
from qkfail.kernels.classical import RBF, Laplacian, Polynomial, Sigmoid
from qkfail.kernels.estimate import Estimate
from qkfail.kernels.names import parse_kernel
from qkfail.kernels.quantum import QuantumKernel

__all__ = [
    "RBF",
    "AllPairs",
    "Estimate",
    "Kernel",
    "Laplacian",
    "Polynomial",
    "QuantumKernel",
    "Sigmoid",
    "parse_kernel",
]
