"""One colour and one marker for each family of kernels, the same in every figure."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from qkfail.experiments.comparison.outcome import Model, Outcome, families
from qkfail.experiments.style import BLUE, GREEN, GREY, MARKERS, ORANGE, PALETTE, VERMILION

_RESERVED = {"RBF": BLUE, "IQP": GREEN, "HE2, untrained": ORANGE, "HE2, trained": VERMILION}


def family_look(outcome: Outcome, family: str) -> dict[str, Any]:
    names = list(families(outcome.plan.candidates))
    taken = {_RESERVED[name] for name in names if name in _RESERVED}
    spare = cycle(colour for colour in reversed(PALETTE) if colour not in taken)
    colours = {name: _RESERVED.get(name) or next(spare) for name in names}
    return {"color": colours[family], "marker": MARKERS[names.index(family) % len(MARKERS)]}


def model_look(outcome: Outcome, model: Model | None) -> dict[str, Any]:
    """A model's line, or the nearest neighbour's."""
    if model is None:
        return {"color": GREY, "marker": "x", "linestyle": ":"}
    return family_look(outcome, model.candidate.family)


def shade(colour: str, rank: int, count: int) -> str:
    """The `rank`th of `count` shades, from light to dark."""
    level = 0.42 - 0.82 * rank / (count - 1) if count > 1 else 0
    red, green, blue = np.array(to_rgb(colour)) * (1 - abs(level)) + max(level, 0)
    return to_hex((red, green, blue))
