"""Kernels and schemes by short name, as study files and the command line give them."""

import re
from typing import Any

from qkfail.checks import positive_number
from qkfail.circuits import HE2, IQP, ZZ, CircuitEmbedding, Product
from qkfail.errors import InputError
from qkfail.kernels.all_pairs import AllPairs
from qkfail.kernels.anchors import Anchors
from qkfail.kernels.base import Kernel
from qkfail.kernels.bit_flips import BitFlips
from qkfail.kernels.classical import RBF, Laplacian, Polynomial, Sigmoid
from qkfail.kernels.landmarks import Landmarks
from qkfail.kernels.projected import Projected
from qkfail.kernels.quantum import QuantumKernel
from qkfail.kernels.random_bases import RandomBases
from qkfail.kernels.schemes import Scheme

_CLASSICAL = {"rbf": RBF, "laplacian": Laplacian, "polynomial": Polynomial, "sigmoid": Sigmoid}
_SCHEMES: dict[str, Any] = {
    "anchors": Anchors,
    "landmarks": Landmarks,
    "random-bases": RandomBases,
    "projected": Projected,
    "bit-flips": BitFlips,
}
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


def parse_scheme(name: str) -> Scheme:
    """`all-pairs`, `anchors:250`, `landmarks:32`, `random-bases:81`, `projected` or `bit-flips`.

    The number is optional. For `projected` it is gamma, and for `bit-flips` the flips tolerated.
    """
    text = name.strip().lower()
    if text == "all-pairs":
        return AllPairs()
    if match := re.fullmatch(rf"({'|'.join(_SCHEMES)})(?::({_NUMBER}))?", text):
        numbers = [int(n) if n.isdigit() else float(n) for n in [match[2]] if n]
        return _SCHEMES[match[1]](*numbers)
    raise InputError(
        f"unknown scheme {name!r}: use all-pairs, or one of {', '.join(_SCHEMES)} with an optional "
        ":NUMBER"
    )
