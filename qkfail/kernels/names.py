"""Kernels by short name, as study files and the command line give them."""

import re

from qkfail.checks import positive_number
from qkfail.circuits import HE2, IQP, ZZ, CircuitEmbedding, Product
from qkfail.errors import InputError
from qkfail.kernels.base import Kernel
from qkfail.kernels.classical import RBF, Laplacian, Polynomial, Sigmoid
from qkfail.kernels.quantum import QuantumKernel

_CLASSICAL = {"rbf": RBF, "laplacian": Laplacian, "polynomial": Polynomial, "sigmoid": Sigmoid}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"


def parse_kernel(name: str, seed: int = 0) -> Kernel:
    """`he2:6x3` (width x depth), `iqp:4x2`, `zz:3x2`, `product:3`, `rbf:0.1` (gamma) or a file.

    `seed` draws the angles of HE2 and of an OpenQASM 3 file's weights.
    """
    text = name.strip().lower()
    if text.endswith((".qasm", ".qasm3")):
        return QuantumKernel(CircuitEmbedding(name.strip(), seed=seed))
    if match := re.fullmatch(r"(he2|iqp|zz):(\d+)x(\d+)", text):
        size = int(match[2]), int(match[3])
        embeddings = {"he2": HE2(*size, seed=seed), "iqp": IQP(*size), "zz": ZZ(*size)}
        return QuantumKernel(embeddings[match[1]])
    if match := re.fullmatch(r"product:(\d+)", text):
        return QuantumKernel(Product(int(match[1])))
    if match := re.fullmatch(rf"({'|'.join(_CLASSICAL)})(?::({_NUMBER}))?", text):
        return _CLASSICAL[match[1]](gamma=positive_number(float(match[2] or 1), "gamma"))
    raise InputError(
        f"unknown kernel {name!r}: use he2:WIDTHxDEPTH, iqp:WIDTHxDEPTH, zz:WIDTHxDEPTH, "
        f"product:WIDTH, a .qasm file, or one of {', '.join(_CLASSICAL)} with an optional :GAMMA"
    )
