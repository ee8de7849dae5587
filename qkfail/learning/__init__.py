"""The SVM and its solver, kernel alignment, and metrics."""

from qkfail.learning.adaptive import AdaptiveShots
from qkfail.learning.alignment import alignment_and_gradient, alignment_gradient, target_alignment
from qkfail.learning.combination import combine
from qkfail.learning.pegasos import PegasosSVC
from qkfail.learning.svc import KernelSVC
from qkfail.learning.training import align, alignment_price

__all__ = [
    "AdaptiveShots",
    "KernelSVC",
    "PegasosSVC",
    "align",
    "alignment_and_gradient",
    "alignment_gradient",
    "alignment_price",
    "combine",
    "target_alignment",
]
