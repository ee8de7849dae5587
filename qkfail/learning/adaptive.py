"""After a first measurement, spend further shots on the entries that move the classifier."""

from collections.abc import Callable
from dataclasses import astuple, replace

import numpy as np
from sklearn.base import BaseEstimator

from qkfail.backends import Price
from qkfail.checks import positive_number, whole_number
from qkfail.errors import InputError
from qkfail.kernels import Estimate, QuantumKernel
from qkfail.learning.solver import Machine

# An entry is repeated one of these numbers of times, so that a round needs only a few requests.
_LEVELS = np.array([0, 1, 2, 4, 8, 16, 32, 64])


class AdaptiveShots(BaseEstimator):
    """Let `KernelSVC` measure a cheap pilot matrix, then top up the entries that matter most.

    Parameters
    ----------
    extra : float
        The shots to add in all, as a multiple of the pilot's. The pilot is the kernel's own
        all-pairs matrix, so give its backend few shots.
    rounds : int
        How many times the SVM is solved to choose entries.

    Examples
    --------
    >>> from qkfail import Product
    >>> from qkfail.backends import Shots
    >>> kernel, X = QuantumKernel(Product(1), Shots(100)), np.array([[0.0], [1.0]])
    >>> AdaptiveShots(extra=3).price(kernel, X).shots / kernel.price(X).shots
    4.0
    """

    def __init__(self, extra: float = 3.0, rounds: int = 3) -> None:
        self.extra = extra
        self.rounds = rounds

    def price(self, kernel: QuantumKernel, X: np.ndarray) -> Price:
        """Count the cost of the pilot and all rounds, as if nothing were measured yet.

        Parameters
        ----------
        kernel : QuantumKernel
        X : ndarray of shape (rows, features)

        Returns
        -------
        Price
        """
        # No ledger holds this draw, so entries that are paid for do not make rounds look cheaper.
        requests = [replace(request, draw=999) for request in _checked(kernel).requests(X)]
        pilot = kernel.active_backend.price(requests)
        total = 1 + self._share() * self.rounds
        price = Price(*(type(amount)(amount * total) for amount in astuple(pilot)))
        return replace(price, jobs=pilot.jobs * (1 + int(np.ceil(self._share())) * self.rounds))

    def _share(self) -> float:
        return positive_number(self.extra, "extra") / whole_number(self.rounds, "rounds")


def topped_up_gram(
    plan: AdaptiveShots, kernel: object, X: np.ndarray, solve: Callable[[np.ndarray], Machine]
) -> np.ndarray:
    """Measure the pilot and every round. The kernel keeps the result as its training matrix."""
    kernel, share = _checked(kernel), plan._share()
    if kernel.is_paid and kernel.price(X).jobs:
        kernel.active_backend.require_affordable(plan.price(kernel, X))
    estimate = kernel.estimate(X)
    pilot_shots, rng = estimate.entry_shots.max(), np.random.default_rng(0)
    for _ in range(plan.rounds if pilot_shots else 0):
        worth = _worth(estimate, solve(estimate.values))
        repeats = _allocate(worth, estimate.entry_shots / pilot_shots, share, rng)
        estimate = estimate.top_up(repeats) if repeats.any() else estimate
    kernel.adopt(estimate)
    return estimate.values


def _checked(kernel: object) -> QuantumKernel:
    if not isinstance(kernel, QuantumKernel) or not kernel.active_scheme.can_grow:
        raise InputError("adaptive shots need a QuantumKernel that measures all pairs")
    return kernel


def _worth(estimate: Estimate, machine: Machine) -> np.ndarray:
    """How far one shot's noise in each entry moves the solution.

    That is the product of the two points' dual coefficients and the shot's standard deviation.
    Points near the margin count too, since they may become support vectors.
    """
    weight = np.zeros(machine.n_points)
    weight[machine.support] = np.abs(machine.coef).max(axis=0)
    beyond = (np.abs(machine.decision_values(estimate.values)).min(axis=1) - 1).clip(0)
    weight = np.maximum(weight / weight.max(), 1 / (2 + beyond))
    return np.outer(weight, weight) * np.sqrt(estimate.unrepaired.variance * estimate.entry_shots)


def _allocate(
    worth: np.ndarray, held: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Choose how often to repeat each entry, so that its total is in proportion to its `worth`.

    `held` counts the repeats that each entry already has, and `share` those to add on average.
    """
    upper = np.triu_indices(len(worth))
    worth, held = worth[upper] / worth[upper].mean(), held[upper]
    low, high = 0.0, 10 * (held.mean() + share)
    for _ in range(30):
        level = (low + high) / 2
        wanted = (level * worth - held).clip(0, _LEVELS[-1])
        low, high = (level, high) if wanted.mean() < share else (low, level)
    # Round up or down at random, so that the total is kept.
    position = np.interp(wanted, _LEVELS, np.arange(len(_LEVELS))) + rng.random(len(wanted))
    repeats = np.zeros((upper[0][-1] + 1,) * 2, dtype=np.int32)
    repeats[upper] = repeats[upper[::-1]] = _LEVELS[position.astype(int).clip(max=len(_LEVELS) - 1)]
    return repeats
