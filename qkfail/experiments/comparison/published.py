"""The values that Tosti Balducci et al. print. Their figures come without numbers."""

import pandas as pd

from qkfail.learning.metrics import SCORES

GAMMA = 1.065  # the RBF kernel's, after alignment
QUANTUM_VALIDATION_RANGE = (0.67, 0.87)  # the text on figure 8
QUANTUM_LARGEST_C = 1e4
TRAINING_ROWS = 1568
THRESHOLD = 0.9  # the stiffness ratio at failure

RBF_CURVE = {156: 0.8, 784: 0.9}  # the text on figure 9: "80%", and "over 90%" at C = 1e7

RBF, HE2 = "rbf trained", "he2:6x3 trained"  # the kernels of table 1, by our names
TABLE_1_C = {RBF: 1e7, HE2: 1e4}
_TABLE_1 = {
    RBF: [
        (156, 0.694, 0.627, 0.784, 0.759, 0.795),
        (313, 0.750, 0.708, 0.835, 0.824, 0.838),
        (470, 0.788, 0.751, 0.886, 0.832, 0.895),
        (627, 0.788, 0.750, 0.893, 0.825, 0.903),
        (784, 0.838, 0.813, 0.939, 0.859, 0.944),
        (940, 0.824, 0.797, 0.915, 0.861, 0.921),
        (1097, 0.848, 0.827, 0.938, 0.874, 0.943),
        (1254, 0.878, 0.866, 0.943, 0.913, 0.945),
        (1411, 0.873, 0.860, 0.937, 0.912, 0.939),
        (1568, 0.882, 0.869, 0.955, 0.906, 0.958),
    ],
    HE2: [
        (156, 0.699, 0.626, 0.804, 0.739, 0.823),
        (313, 0.731, 0.675, 0.835, 0.780, 0.846),
        (470, 0.756, 0.708, 0.858, 0.802, 0.869),
        (627, 0.779, 0.741, 0.878, 0.826, 0.887),
        (784, 0.795, 0.762, 0.892, 0.839, 0.900),
        (940, 0.794, 0.757, 0.897, 0.829, 0.907),
        (1097, 0.805, 0.773, 0.902, 0.844, 0.910),
        (1254, 0.797, 0.765, 0.884, 0.849, 0.891),
        (1411, 0.814, 0.785, 0.911, 0.851, 0.917),
        (1568, 0.818, 0.790, 0.912, 0.855, 0.919),
    ],
}


def table_1(kernel: str) -> pd.DataFrame:
    """One model's rows, by the fraction of the training set.

    The classes are balanced, so accuracy must be the mean of recall and specificity. That is the
    column `implied`; the printed accuracy is below both, which no classifier can achieve.
    """
    table = pd.DataFrame(_TABLE_1[kernel], columns=["n_train", *SCORES])
    table["implied"] = (table.recall + table.specificity) / 2
    return table.set_index((table.n_train / TRAINING_ROWS).round(1).rename("fraction"))
