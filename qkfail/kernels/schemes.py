"""A scheme decides which circuits to run, and turns their results into a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from qkfail.backends import Request, Result, Side
from qkfail.kernels.repair import RepairReport


@dataclass(frozen=True, eq=False)
class Entries:
    """A block of the kernel as used, and the same block before repair, with its errors."""

    values: np.ndarray
    unrepaired: Result


class Fitted(Protocol):
    """A scheme's kernel on a training set. New points are treated as the training points were."""

    @property
    def entries(self) -> Entries: ...

    @property
    def repair(self) -> RepairReport | None: ...

    def transform(self, new: Side, results: Sequence[Result]) -> Entries: ...


@runtime_checkable
class Scheme(Protocol):
    @property
    def is_pointwise(self) -> bool:
        """Whether each entry is just its own pair's measurement, so that nothing is fitted."""

    def plan(self, training: Side) -> list[Request]: ...

    def plan_rows(self, training: Side, new: Side) -> list[Request]: ...

    def fit(self, training: Side, results: Sequence[Result]) -> Fitted: ...
