"""Correct all-zero probabilities by diagonal circuits, which should read nothing but zeros.

Rescaling divides by the share of the diagonal that is left. Deconvolution goes further. The chance
of all zeros is the mean of the parities of all sets of qubits, and noise damps each parity by its
own factor. The diagonal shows those factors, and each parity is divided by its own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qkfail.backends.mitigation.depolarizing import Signal, rescaled
from qkfail.backends.mitigation.readout import Readout, confusion
from qkfail.backends.mitigation.tallies import PARITIES, per_qubit
from qkfail.backends.requests import Result

MAX_DECONVOLVED_WIDTH = 8  # a weight for each outcome, and a rehearsal to show that they help
_MIN_DIAGONAL, _MIN_PARITY = 0.3, 0.1  # below either, dividing amplifies more noise than it removes
_LEAST_SHAPE = 0.002  # entries of 0 and 1 have some bias too


class Bias(NamedTuple):
    """What each correction leaves of a circuit's error, as a factor on `bias_shape`.

    A rehearsal finds them. The defaults, for a circuit that had none, are cautious.
    """

    rescaled: float = 0.15
    deconvolved: float = np.inf


def bias_shape(fidelity: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """How the error after a correction grows with the loss on the diagonal, and with the entry."""
    fidelity = fidelity.clip(0, 1)
    return np.abs(np.log(diagonal)) * np.sqrt(fidelity * (1 - fidelity) + _LEAST_SHAPE)


@dataclass(frozen=True, eq=False)
class Correction:
    """How to correct groups of circuits, each of which has diagonal circuits of its own."""

    bias: np.ndarray  # for each group, one of `Bias`
    undone: np.ndarray  # for each group, the diagonal that its weights restore to 1
    weights: np.ndarray | None = None  # (groups, outcomes), in place of the readout's own

    @classmethod
    def rescaling(cls, bias: Bias, groups: int = 1) -> "Correction":
        return cls(np.full(groups, bias.rescaled), np.ones(groups))

    @classmethod
    def deconvolving(cls, bias: Bias, shares: np.ndarray, readout: Readout) -> "Correction":
        """From (groups, outcomes): how often each group's diagonal circuits read each outcome."""
        to_parities = PARITIES @ np.linalg.inv(confusion(readout.rates * bool(readout.method)))
        parities = per_qubit(to_parities, shares)
        diagonal = parities.mean(axis=1)
        is_safe = (diagonal >= _MIN_DIAGONAL) & (parities.min(axis=1) >= _MIN_PARITY)
        gains = 1 / np.where(is_safe[:, None], parities, 1)
        weights = per_qubit(to_parities.mT, gains) / shares.shape[1]
        factors = np.where(is_safe, bias.deconvolved, bias.rescaled)
        return cls(factors, np.where(is_safe, diagonal, 1), weights)

    def finish(
        self, entries: Result, signal: Signal, width: int, group: np.ndarray | int = 0
    ) -> Result:
        """Rescale weighted entries by the signal of their weighted diagonal, and add their bias."""
        share = signal.share
        result = rescaled(entries, width, share, signal.variance / share**2)
        shape = bias_shape(result.mean, share * self.undone[group])
        return replace(result, bias=self.bias[group] * shape)


def deconvolution_helps(bias: Bias, readout: Readout) -> bool:
    """M3 weighs the outcomes in its own way, and so is only ever rescaled."""
    return bias.deconvolved < bias.rescaled and readout.method != "m3"
