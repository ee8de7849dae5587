"""Quantum and classical kernels."""

from qkfail.kernels.base import Kernel
from qkfail.kernels.classical import RBF, Laplacian, Polynomial, Sigmoid
from qkfail.kernels.names import parse_kernel
from qkfail.kernels.quantum import QuantumKernel

__all__ = ["RBF", "Kernel", "Laplacian", "Polynomial", "QuantumKernel", "Sigmoid", "parse_kernel"]
