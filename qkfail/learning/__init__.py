"""The SVM and its solver, kernel alignment, and metrics."""

from qkfail.learning.alignment import alignment_and_gradient, alignment_gradient, target_alignment
from qkfail.learning.training import align

__all__ = ["align", "alignment_and_gradient", "alignment_gradient", "target_alignment"]
