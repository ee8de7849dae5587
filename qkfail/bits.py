"""Tables with an entry for each bit string, in which qubit q is bit q."""

import numpy as np

PARITIES = np.array([[1.0, 1.0], [1.0, -1.0]])  # from a bit's two values to the means of I and Z


def per_qubit(matrices: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Apply a 2 x 2 matrix for each qubit to rows that are indexed by bit strings."""
    shape = table.shape
    for qubit, matrix in enumerate(matrices):
        table = matrix @ table.reshape(-1, 2, 2**qubit)
    return table.reshape(shape)


def parities(table: np.ndarray) -> np.ndarray:
    """The Walsh-Hadamard transform of the last axis: from chances to each set of bits' parity."""
    return per_qubit(np.tile(PARITIES, (table.shape[-1].bit_length() - 1, 1, 1)), table)
