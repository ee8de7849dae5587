"""Measure the points once, and let every correction and repair read the same counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qkfail.backends import Backend, Price, Request, Result, Side
from qkfail.circuits import Embedding
from qkfail.kernels import AllPairs, QuantumKernel


@dataclass(frozen=True, eq=False)
class Recording:
    """A backend that answers for the recorded points, as the recorded backend would."""

    entries: Result
    rows: dict[bytes, int]  # each distinct point's row and column
    n_features: int
    is_exact: bool
    identity: str

    def price(self, requests: Sequence[Request]) -> Price:
        return Price()

    def run(self, requests: Sequence[Request]) -> list[Result]:
        results = []
        for request in requests:
            left, right = self._find(request.left), self._find(request.right or request.left)
            index = (left, right) if request.paired else np.ix_(left, right)
            results.append(self.entries[index])
        return results

    def shuffled(self, seed: int) -> "Recording":
        """The same entries, noise and spectrum, with every tie to the points cut."""
        rows = np.random.default_rng(seed).permutation(len(self.rows)).tolist()
        shuffled = dict(zip(self.rows, rows, strict=True))
        return replace(self, rows=shuffled, identity=f"{self.identity}, shuffled by {seed}")

    def _find(self, side: Side) -> list[int]:
        return [self.rows[point.tobytes()] for point in side.values[:, : self.n_features] + 0.0]


def record(embedding: Embedding, backend: Backend, X: np.ndarray) -> Recording:
    points = np.unique(X + 0.0, axis=0)  # -0.0 is the same angle as 0.0
    found = QuantumKernel(embedding, backend, AllPairs(repair=None)).estimate(points)
    entries = Result(found.measured, found.stderr**2, found.entry_shots)
    rows = {point.tobytes(): row for row, point in enumerate(points)}
    return Recording(entries, rows, X.shape[1], backend.is_exact, backend.identity)
