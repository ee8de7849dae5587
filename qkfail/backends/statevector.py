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
from qkfail.simulation.engine import Engine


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
        engine = self._engine()
        return [Result.exact(self._answer(request, engine)) for request in requests]

    def linearize(self, side: Side) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        return self._engine().linearize(side)

    def _answer(self, request: Request, engine: Engine) -> np.ndarray:
        left, right = request.left, request.right
        if right is None or request.outcome != "zero":
            return Expectations(place_of(self.gpu)).run([request])[0].mean
        if request.paired:
            return engine.paired(left, right)
        return engine.matrix(left, None if request.symmetric else right)

    def _engine(self) -> Engine:
        limit = self.memory_limit
        limit = limit if limit is None else int(positive_number(limit, "memory_limit"))
        return Engine(place_of(self.gpu), limit)
