"""A scheme decides which circuits to run, and turns their results into a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from qkfail.backends import Request, Result, Side
from qkfail.kernels.repair import RepairReport


@dataclass(frozen=True, eq=False)
class Entries:
    """A block of the kernel as used, and the same block before repair, with its errors."""

    values: np.ndarray
    unrepaired: Result

    @classmethod
    def modelled(cls, values: np.ndarray, error: float | np.ndarray) -> "Entries":
        """Entries that were not measured one by one, with a typical error in place of their own."""
        variance, shots = (np.broadcast_to(each, values.shape) for each in (error**2, 0))
        return cls(values, Result(values, variance, shots))


class Fitted(ABC):
    """A scheme's kernel on a training set. New points are treated as the training points were."""

    entries: Entries
    error: float  # root mean square, over the entries
    repair: RepairReport | None = None
    chosen: dict[str, float]  # settings taken from the training data

    @abstractmethod
    def transform(self, new: Side, results: Sequence[Result]) -> Entries: ...

    def narrowed(self, requests: list[Request], columns: np.ndarray) -> list[Request]:
        """The requests for new rows, less whatever these columns of them do not depend on."""
        return requests


class Scheme(BaseEstimator, ABC):
    # Whether it estimates the fidelity, in which a circuit's closing gates cancel.
    estimates_fidelity = True
    # Whether more training points leave the earlier requests as they were.
    can_grow = False
    # Whether it needs the gates that cancel in a fidelity circuit.
    needs_closing_gates = False

    def is_pointwise(self, exact: bool) -> bool:
        """Whether, on such a backend, an entry is just its own pair's all-zero probability."""
        return False

    @abstractmethod
    def plan(self, training: Side) -> list[Request]: ...

    @abstractmethod
    def plan_rows(self, training: Side, new: Side) -> list[Request]: ...

    @abstractmethod
    def fit(self, training: Side, results: Sequence[Result]) -> Fitted: ...
