"""Load histories of a laminate, and the labels drawn from them."""

from qkfail.laminate.history import History, homogenise
from qkfail.laminate.labelling import RULES, failed_rows, failure_strain, stiffness_ratio
from qkfail.laminate.open_hole import load_open_hole, open_hole_histories
from qkfail.laminate.sampling import LabelledStrains, sample_histories

__all__ = [
    "RULES",
    "History",
    "LabelledStrains",
    "failed_rows",
    "failure_strain",
    "homogenise",
    "load_open_hole",
    "open_hole_histories",
    "sample_histories",
    "stiffness_ratio",
]
