"""From the bits that were read to an all-zero probability and its variance.

Rates are (qubits, 2): the chance of reading 1 from a 0, and of reading 0 from a 1.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from importlib.util import find_spec
from typing import Any

import numpy as np

from qkfail.checks import one_of
from qkfail.errors import InputError

METHODS = ("exact", "m3", None)
MIN_CONTRAST = 0.2  # of 1 - e0 - e1: below it, one qubit widens the error bars fivefold


def require_method(method: object) -> None:
    """Refuse a correction that could not be applied once the shots are taken."""
    if one_of(method, "readout", METHODS) == "m3" and find_spec("mthree") is None:
        raise InputError(
            "{argument} m3 needs the mthree package",
            "install qkfail[m3], which takes a C++ compiler from Python 3.13 on, or keep the "
            "default, exact",
            "readout",
        )


def confusion(rates: np.ndarray) -> np.ndarray:
    """(qubits, read, true) probabilities."""
    e0, e1 = rates.T
    return np.array([[1 - e0, e1], [e0, 1 - e1]]).transpose(2, 0, 1)


def pooled_shots(
    total: Any, squares: Any, shots: int, zero_weight: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the shots' weights and its variance, from their sum and their sum of squares.

    The variance counts one more hit and one more miss, so that no hits never reads as no error.
    """
    mean, square = (total + zero_weight) / (shots + 2), (squares + zero_weight**2) / (shots + 2)
    return total / shots, np.maximum(square - mean**2, 0) / shots


@dataclass(frozen=True, eq=False)
class Readout:
    """A correction method, with rates that were each measured in `calibration_shots`."""

    method: str | None
    rates: np.ndarray
    calibration_shots: float = np.inf

    def __post_init__(self) -> None:
        require_method(self.method)
        if self.method and (worst := self._contrast.min()) < MIN_CONTRAST:
            raise InputError(
                f"a qubit's readout is too noisy to correct (1 - e0 - e1 = {worst:.2f})",
                "lower the noise, or pass readout=None",
            )

    @property
    def _contrast(self) -> np.ndarray:
        return 1 - self.rates.sum(axis=1)

    @cached_property
    def weights(self) -> np.ndarray:
        """(qubits, read bit). A shot's weight is their product, and its mean is the estimate."""
        if self.method is None:
            return np.tile([1.0, 0.0], (len(self.rates), 1))
        e1 = self.rates[:, 1]
        return np.stack([1 - e1, -e1], axis=1) / self._contrast[:, None]

    @cached_property
    def table(self) -> np.ndarray:
        """The weight of each outcome."""
        return reduce(np.kron, self.weights[::-1])

    def from_sums(
        self, total: Any, squares: Any, shots: int, zero_weight: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `pooled_shots`, with the error of the calibration."""
        mean, variance = pooled_shots(total, squares, shots, zero_weight)
        if self.method:  # an error in e0 scales every weight; one in e1 all but cancels
            e0 = self.rates[:, 0]
            scale_variance = (e0 * (1 - e0) / self._contrast**2).sum() / self.calibration_shots
            variance = variance + mean**2 * scale_variance
        return mean, variance

    def from_counts(
        self, outcomes: np.ndarray, counts: np.ndarray, table: np.ndarray | None = None
    ) -> tuple[float, float]:
        """`outcomes` are integers with qubit q as bit q. A `table` replaces the weights."""
        qubits = np.arange(len(self.rates))
        if table is None:
            weights = self.weights[qubits, outcomes[:, None] >> qubits & 1].prod(axis=1)
        else:
            weights = table[outcomes]
        sums = counts @ weights, counts @ weights**2
        mean, variance = self.from_sums(*sums, int(counts.sum()), self._zero_weight(table))
        if self.method == "m3":
            strings = [format(outcome, f"0{len(qubits)}b") for outcome in outcomes]
            seen = dict(zip(strings, counts.tolist(), strict=True))
            mean = self._m3.apply_correction(seen, qubits.tolist()).get("0" * len(qubits), 0.0)
        return float(mean), float(variance)

    def from_bytes(
        self, bits: np.ndarray, table: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`bits` is (circuits, shots, bytes), with qubit 0 as the lowest bit of the last byte."""
        if self.method == "m3":
            outcomes = bits @ 256 ** np.arange(bits.shape[-1])[::-1]
            answers = [self.from_counts(*np.unique(row, return_counts=True)) for row in outcomes]
            mean, variance = np.transpose(answers)
            return mean, variance
        weights = np.ones(bits.shape[:2])
        for byte in range(bits.shape[-1]):  # a table that is given covers one byte
            own = reduce(np.kron, self.weights[8 * byte :][:8][::-1]) if table is None else table
            weights *= own[bits[..., -1 - byte]]
        sums = weights.sum(axis=1), np.vecdot(weights, weights)
        return self.from_sums(*sums, bits.shape[1], self._zero_weight(table))

    def _zero_weight(self, table: np.ndarray | None) -> float:
        return float(self.weights[:, 0].prod() if table is None else table[0])

    @cached_property
    def _m3(self) -> Any:
        from mthree import M3Mitigation

        mitigation = M3Mitigation()
        mitigation.cals_from_matrices(confusion(self.rates).astype(np.float32, order="C"))
        return mitigation
