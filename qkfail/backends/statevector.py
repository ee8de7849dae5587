"""The exact backend."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from sklearn.base import BaseEstimator

from qkfail.backends.protocol import Price, Request, Result, Side
from qkfail.backends.shots import Expectations
from qkfail.simulation.overlaps import fidelities, fidelity_costates
from qkfail.simulation.states import Simulation, require_room_for_states, simulate


class Statevector(BaseEstimator):
    """Exact values: each point is simulated once, and the entries are overlaps of the states."""

    is_exact = True
    identity = "exact"

    def price(self, requests: Sequence[Request]) -> Price:
        return Price()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        if requests:
            require_room_for_states(
                max(request.left.circuit.width for request in requests),
                max(sum(map(len, {r.left, r.right or r.left})) for r in requests),
                extra_bytes=8 * sum(math.prod(request.shape) for request in requests),
            )

        @lru_cache(maxsize=2)  # a batch of shifted circuits shares one side
        def states(side: Side) -> np.ndarray:
            return simulate(side.circuit, side.values)

        def answer(request: Request) -> np.ndarray:
            if request.right is None or request.outcome != "zero":
                return Expectations().run([request])[0].mean
            left, right = states(request.left), states(request.right)
            if request.paired:
                return np.abs(np.vecdot(left, right)) ** 2
            return fidelities(left, None if request.symmetric else right)

        return [Result.exact(answer(request)) for request in requests]

    def linearize(self, side: Side) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        require_room_for_states(side.circuit.width, len(side), 8 * len(side) ** 2, copies=3)
        run = Simulation(side.circuit, side.values)

        def gradient(gram_gradient: np.ndarray) -> np.ndarray:
            return run.pull_back(fidelity_costates(run.states, gram_gradient))

        return fidelities(run.states), gradient
