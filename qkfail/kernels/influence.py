"""Which of a circuit's parameters can change its kernel."""

from functools import lru_cache

import numpy as np

from qkfail.circuits import Template
from qkfail.errors import InputError
from qkfail.simulation.overlaps import fidelity_costates
from qkfail.simulation.states import Simulation

_MAX_PROBED_WIDTH = 10
_PROBES = 4
_FAR_VALUES = (-2.9, -0.3, 1.7, 5.3)
_ROUND_OFF = 1e-12


@lru_cache(maxsize=64)
def influential(template: Template) -> np.ndarray:
    """For each feature and then each weight, whether the kernel depends on it.

    A parameter that no gate reads has no effect. Narrow circuits are also probed at random values,
    which finds gates that act on their own eigenstate, such as RZ on |0>.
    """
    read = set().union(*(gate.parameters for gate in template.gates))
    mask = np.array([parameter in read for parameter in template.parameters])
    if template.width <= _MAX_PROBED_WIDTH:
        mask &= _responds(template)
    return mask


def _responds(template: Template) -> np.ndarray:
    rng = np.random.default_rng(0)
    n_features = len(template.features)
    values = rng.uniform(0.1, 0.9, (_PROBES, len(template.parameters)))
    values[:, n_features:] = rng.uniform(0, 2 * np.pi, len(template.weights))
    mix = rng.normal(size=(_PROBES, _PROBES))
    try:
        run = Simulation(template, values)
        gradient = run.pull_back(fidelity_costates(run.states, run.states, mix + mix.T))
        for feature in np.flatnonzero(np.abs(gradient[:, :n_features]).max(axis=0) <= _ROUND_OFF):
            far = values.copy()  # a step or a kink has no slope, but shows over a distance
            far[:, feature] = _FAR_VALUES
            overlaps = np.vecdot(run.states, Simulation(template, far).states)
            gradient[:, feature] = 1 - np.abs(overlaps)
    except InputError:  # an angle is undefined at the probes, which proves nothing
        return np.ones(len(template.parameters), dtype=bool)
    gradient[:, n_features:] = gradient[:, n_features:].sum(axis=0)  # all points share a weight
    return np.abs(gradient).max(axis=0) > _ROUND_OFF
