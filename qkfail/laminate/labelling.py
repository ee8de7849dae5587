"""Failure as a loss of secant stiffness."""

import numpy as np

from qkfail.checks import finite_number, one_of
from qkfail.errors import InputError
from qkfail.laminate.history import History, strained

RULES = ("minimum", "dominant")

# Poisson's effect can cancel a component's stress, and its stiffness ratio then magnifies any
# change. Below this share of the largest stress the component is left out.
_SLIGHT_STRESS = 0.05
_TIE = 1e-6


def stiffness_ratio(history: History, rule: str = "minimum") -> np.ndarray:
    """Each row's secant stiffness as a share of the initial one.

    "minimum" takes the lowest ratio among the loaded components. "dominant" follows the component
    with the largest tensor strain, the first on a tie. A row without load has ratio 1.
    """
    one_of(rule, "rule", RULES)
    strains, stresses = history.strains, history.stresses
    loaded = strained(strains)
    if rule == "dominant":
        reach = np.abs(strains).max(axis=0) * (1, 1, 0.5)
        loaded &= np.arange(3) == np.argmax(reach >= (1 - _TIE) * reach.max())

    first = loaded.argmax(axis=0)  # for each component, the row in which its loading starts
    initial_stress = np.abs(stresses[first]) * loaded[first]
    loaded &= initial_stress.diagonal() > _SLIGHT_STRESS * initial_stress.max(axis=1)
    if not loaded.any():
        raise InputError(
            f"history {history.name!r} has no initial stiffness: its strains, or the stresses "
            "of its first loaded row, are zero"
        )

    stiffness = np.divide(stresses, strains, out=np.ones_like(strains), where=loaded)
    ratios = stiffness / stiffness[first, np.arange(3)]
    return np.where(loaded.any(axis=1), ratios.min(axis=1, where=loaded, initial=np.inf), 1.0)


def failed_rows(history: History, rule: str = "minimum", threshold: float = 0.9) -> np.ndarray:
    """True from the first row whose stiffness ratio is below `threshold` to the end."""
    return np.logical_or.accumulate(stiffness_ratio(history, rule) < _checked(threshold))


def failure_strain(
    history: History, rule: str = "minimum", threshold: float = 0.9
) -> np.ndarray | None:
    """The strain at which the ratio first crosses `threshold`, or None if it never does."""
    ratio = stiffness_ratio(history, rule)
    below = ratio < _checked(threshold)
    if not below.any():
        return None
    row = below.argmax()
    step = (ratio[row - 1] - threshold) / (ratio[row - 1] - ratio[row])
    return (1 - step) * history.strains[row - 1] + step * history.strains[row]


def failed_rows_as_published(history: History, threshold: float = 0.9) -> np.ndarray:
    """The labels of the authors' code, which calls the last row failed even if nothing broke."""
    failed = np.logical_or.accumulate(stiffness_ratio(history, "dominant") <= _checked(threshold))
    failed[-1] = True
    return failed


def _checked(threshold: float) -> float:
    if not 0 < finite_number(threshold, "threshold") < 1:
        raise InputError(
            f"threshold is a share of the initial stiffness, so it must lie between 0 and 1, "
            f"not {threshold!r}"
        )
    return threshold
