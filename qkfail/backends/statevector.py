"""The exact backend."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.base import BaseEstimator

from qkfail.backends.protocol import Price, Request, Result, Side
from qkfail.backends.shots import Expectations
from qkfail.checks import positive_number
from qkfail.memory import require_memory
from qkfail.simulation.arrays import place_of
from qkfail.simulation.grams import fidelity_matrix
from qkfail.simulation.overlaps import fidelities, fidelity_costates
from qkfail.simulation.states import Simulation, require_room_for_states, simulate


class Statevector(BaseEstimator):
    """Exact values: each point is simulated once, and the entries are overlaps of the states.

    `gpu=True` runs on CuPy. States that exceed the free memory, or `memory_limit` bytes, are taken
    in blocks and simulated more than once.
    """

    is_exact = True
    identity = "exact"

    def __init__(self, gpu: bool = False, memory_limit: int | None = None) -> None:
        self.gpu = gpu
        self.memory_limit = memory_limit

    def price(self, requests: Sequence[Request]) -> Price:
        return Price()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        entries = sum(math.prod(request.shape) for request in requests)
        require_memory(8 * entries, f"a kernel matrix of {entries:,} entries")
        return [Result.exact(self._answer(request)) for request in requests]

    def linearize(self, side: Side) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        place = place_of(self.gpu)
        require_room_for_states(side.circuit.width, len(side), 8 * len(side) ** 2, 3, place)
        run = Simulation(side.circuit, side.values, place)

        def gradient(gram_gradient: np.ndarray) -> np.ndarray:
            return run.pull_back(fidelity_costates(run.states, gram_gradient, place))

        return place.to_host(fidelities(run.states, None, place)), gradient

    def _answer(self, request: Request) -> np.ndarray:
        left, right, place = request.left, request.right, place_of(self.gpu)
        if right is None or request.outcome != "zero":
            return Expectations().run([request])[0].mean
        if request.paired:
            a, b = (simulate(side.circuit, side.values, place) for side in (left, right))
            return place.to_host(abs((a.conj() * b).sum(axis=1)) ** 2)
        limit = self.memory_limit
        limit = limit if limit is None else int(positive_number(limit, "memory_limit"))
        return fidelity_matrix(left, None if request.symmetric else right, place, limit)
