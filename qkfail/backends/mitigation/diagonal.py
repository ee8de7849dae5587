"""Correct all-zero probabilities by diagonal circuits, which should read nothing but zeros.

Rescaling divides by the share of the diagonal that is left. Deconvolution goes further. The chance
of all zeros is the mean of the parities of all sets of qubits, and noise damps each parity by its
own factor. The diagonal shows those factors, and each parity is divided by its own.

Either leaves a bias, in proportion to the logarithm of the diagonal. A bias table holds that
proportion at each of the `FIDELITIES`: in its first row after rescaling, and in its second after
deconvolution. Without a second row, nothing is deconvolved.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from qkfail.backends.mitigation.depolarizing import Signal, rescaled, signal_of
from qkfail.backends.mitigation.readout import Readout, confusion
from qkfail.backends.requests import Result
from qkfail.bits import PARITIES, per_qubit

EQUALIZATIONS = (True, False, "rescale")
FIDELITIES = np.array([0, 0.05, 0.2, 0.5, 0.8, 0.99, 1])
# The larger biases that rehearsals of 6 qubits show, and how far coherent errors raise them.
_CAUTIOUS, _UNTWIRLED = np.array([0.005, 0.012, 0.03, 0.05, 0.06, 0.07, 0.07]), 3
_MIN_DIAGONAL, _MIN_PARITY = 0.3, 0.1  # below either, dividing amplifies more noise than it removes
_DOUBT = 0.7  # of a rehearsed squared bias, relative to its size
_LEAST_SQUARED_FACTOR = 0.25  # since the diagonal does not show every kind of bias


def cautious_bias(is_twirled: bool) -> np.ndarray:
    """The bias table of a circuit that could not be rehearsed."""
    return _CAUTIOUS[None] * (1 if is_twirled else _UNTWIRLED)


def can_deconvolve(equalize: bool | str, bias: np.ndarray, readout: Readout) -> bool:
    """M3 weighs the outcomes in its own way, and so is only ever rescaled."""
    return equalize != "rescale" and len(bias) > 1 and readout.method != "m3"


@dataclass(frozen=True, eq=False)
class Correction:
    """How to correct groups of circuits, each of which has diagonal circuits of its own."""

    undone: np.ndarray  # for each group, the diagonal that its weights restore; else 1
    weights: np.ndarray | None = None  # (groups, outcomes), in place of the readout's own

    @classmethod
    def rescaling(cls, groups: int = 1) -> Self:
        return cls(np.ones(groups))

    @classmethod
    def deconvolving(cls, shares: np.ndarray, readout: Readout) -> Self:
        """From (groups, outcomes): how often each group's diagonal circuits read each outcome."""
        to_parities = PARITIES @ np.linalg.inv(confusion(readout.rates * bool(readout.method)))
        parities = per_qubit(to_parities, shares)
        diagonal = parities.mean(axis=1)
        is_safe = (diagonal >= _MIN_DIAGONAL) & (parities.min(axis=1) >= _MIN_PARITY)
        gains = 1 / np.where(is_safe[:, None], parities, 1)
        weights = per_qubit(to_parities.mT, gains) / shares.shape[1]
        return cls(np.where(is_safe, diagonal, 1), weights)

    def finish(
        self,
        entries: Result,
        signal: Signal,
        width: int,
        bias: np.ndarray,
        group: np.ndarray | int = 0,
    ) -> Result:
        """Rescale weighted entries by the signal of their weighted diagonal, and add their bias."""
        share, undone = signal.share, self.undone[group]
        result = rescaled(entries, width, share, signal.variance / share**2)
        factor = np.interp(result.mean, FIDELITIES, bias[-1])
        if len(bias) > 1 and np.any(undone == 1):
            factor = np.where(undone == 1, np.interp(result.mean, FIDELITIES, bias[0]), factor)
        left = factor * np.abs(np.log(share * undone))
        if result.bias.any():  # the diagonal that was divided by has as much of it
            left = np.hypot(left, result.bias * (1 + np.abs(result.mean)))
        return replace(result, bias=left)


class PatchRun(NamedTuple):
    """What one patch measured in one job, weighted as its correction says."""

    weighted: Result
    is_check: np.ndarray
    correction: Correction


def equalized(runs: Sequence[PatchRun], width: int, bias: np.ndarray) -> list[Result]:
    """Correct each run by the mean of its checks, and hold the rehearsed bias to what they show.

    Checks of different points differ by more than their shots explain. That is the bias of a
    diagonal entry, so its size over all runs says how far this chip is from the rehearsed ones.
    """
    results, seen, foreseen, noise = [], 0.0, 0.0, 0.0
    for weighted, is_check, correction in runs:
        # One faint job only widens its own error bars, since the others may have been paid for.
        signal = signal_of(checks := weighted[is_check], width, "average", sigmas=0)
        results.append(correction.finish(weighted, signal, width, bias))
        perfect = replace(checks[:1], mean=checks.mean.mean(keepdims=True))
        square = correction.finish(perfect, signal, width, bias).bias.item() ** 2
        freedom, shots = len(checks.mean) - 1, checks.variance.mean() / signal.share**2
        seen += len(checks.mean) * checks.mean.var() / signal.share**2 - freedom * shots
        foreseen += freedom * square
        noise += 2 * freedom * (shots + square) ** 2
    weight = _DOUBT**2 * foreseen / (_DOUBT**2 * foreseen**2 + noise + 1e-300)
    factor = np.sqrt(max(1 + weight * (seen - foreseen), _LEAST_SQUARED_FACTOR))
    return [replace(result, bias=factor * result.bias) for result in results]
