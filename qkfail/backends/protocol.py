"""What a backend is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from qkfail.circuits import Template


@dataclass(frozen=True, eq=False)
class Side:
    """One half of the fidelity circuit, and a row of parameter values for each point."""

    circuit: Template
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Request:
    """The all-zero probability of each left row followed by the inverse of each right row.

    When both sides are the same object, each pair is run once and the answer is symmetric.
    """

    left: Side
    right: Side

    @property
    def symmetric(self) -> bool:
        return self.left is self.right


@dataclass(frozen=True, eq=False)
class Result:
    """Estimates, their variances and the shots behind them. Exact ones have zeros for both."""

    mean: np.ndarray
    variance: np.ndarray
    shots: np.ndarray

    @classmethod
    def exact(cls, mean: np.ndarray) -> "Result":
        return cls(mean, np.broadcast_to(0.0, mean.shape), np.broadcast_to(0, mean.shape))


@runtime_checkable
class Backend(Protocol):
    def run(self, requests: Sequence[Request]) -> list[Result]:
        """Answer a batch of requests, in order."""


@runtime_checkable
class Differentiable(Protocol):
    """A backend that can see its states, and so needs no shifted circuits for a gradient."""

    def linearize(self, side: Side) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The Gram matrix, and a map from a symmetric gradient by it to one by `side.values`."""
