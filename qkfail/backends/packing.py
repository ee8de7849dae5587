"""Many copies of a circuit on one chip. A device bills by time, so further copies are free."""

from functools import lru_cache

import numpy as np

from qkfail.backends.compilation import Compiled, candidate_places, compile_at
from qkfail.backends.device import Device
from qkfail.backends.placement import chip_of
from qkfail.circuits import Template

_MIN_SIGNAL = 0.6  # of the best patch's
_MAX_CANDIDATES = 2000


@lru_cache(maxsize=16)
def pack(
    device: Device, template: Template, avoid: frozenset[int] = frozenset()
) -> tuple[Compiled, ...]:
    """Well-calibrated patches, best first, with an idle qubit between any two against crosstalk."""
    routed, places, costs = candidate_places(device, template)
    usable = np.flatnonzero(~np.isin(places, list(avoid)).any(axis=1))
    usable = usable[np.argsort(costs[usable], kind="stable")]
    _, best_way_round = np.unique(np.sort(places[usable], axis=1), axis=0, return_index=True)
    usable = usable[np.sort(best_way_round)][:_MAX_CANDIDATES]
    signal = np.exp(costs[usable[:1]] - costs[usable])
    places, signal = places[usable][signal >= _MIN_SIGNAL], signal[signal >= _MIN_SIGNAL]

    holds = np.zeros((len(places), device.width), np.float32)
    np.put_along_axis(holds, places, 1, axis=1)
    clashes = holds @ chip_of(device).touching @ holds.T > 0
    # A patch's shots are worth its signal squared. Take the most worth for the fewest rivals lost.
    worth, free, chosen = signal**2, np.ones(len(places), dtype=bool), []
    while free.any():
        chosen.append(int(np.argmax(free * worth / np.maximum(clashes @ (free * worth), 1e-9))))
        free &= ~clashes[chosen[-1]]
    return tuple(compile_at(device, template, routed, places[i].tolist()) for i in sorted(chosen))
