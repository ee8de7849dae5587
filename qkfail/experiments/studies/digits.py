"""Data with many features: handwritten digits of 8 x 8 pixels, from scikit-learn's own copy."""

import re

import numpy as np

from qkfail.files import LabelledTable

DIGITS_CREDIT = (
    "handwritten digits by E. Alpaydin and C. Kaynak (UCI, Optical Recognition of Handwritten "
    "Digits), as scikit-learn bundles them"
)
# The rows follow 14 preprinted forms, each of which asks for these digits once.
_ON_EVERY_FORM = "095565"
_ROWS_OF_A_FORM = 64


def digits_table() -> LabelledTable:
    """64 digits of each form, grouped by it, so that a split can test on other forms' hands."""
    from sklearn.datasets import load_digits  # which is slow to import

    digits = load_digits()
    labels = "".join(map(str, digits.target))
    starts = np.array([found.start() for found in re.finditer(_ON_EVERY_FORM, labels)])
    rows = (starts[:, None] + np.arange(_ROWS_OF_A_FORM)).ravel()
    forms, names = np.arange(len(rows)) // _ROWS_OF_A_FORM, tuple(digits.feature_names)
    return LabelledTable(digits.data[rows], digits.target[rows], forms, names, "digit", "form")
