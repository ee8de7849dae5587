"""The matrices that a command would measure, and what they cost."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.base import clone

from qkfail.backends import IBM, Backend, Price, Request
from qkfail.errors import InputError, ServiceError, prefixed
from qkfail.kernels import QuantumKernel
from qkfail.kernels.base import checked_points

DEFAULT_DEVICE = "ibm:fez"


@dataclass(frozen=True, eq=False)
class Matrix:
    """`kernel(X, training)`."""

    title: str
    kernel: QuantumKernel
    X: np.ndarray
    training: np.ndarray

    def rehearse(self) -> None:
        """Refuse now whatever the scheme would refuse even of exact values."""
        with self.named_in_errors():
            self.kernel.rehearse(*checked_points(self.X, self.training))

    def named_in_errors(self) -> AbstractContextManager[None]:
        return prefixed(f"kernel {self.title}: ")


def requests_of(matrices: Sequence[Matrix]) -> list[Request]:
    return [r for matrix in matrices for r in matrix.kernel.requests(matrix.X, matrix.training)]


def real_device(backend: Backend) -> IBM | None:
    """The backend itself, or the IBM device that it imitates."""
    if isinstance(backend, IBM):
        return backend
    name = getattr(backend, "device", None)
    if not isinstance(name, str) or name.lower().endswith(".toml"):
        return None
    return IBM(name.lower().removeprefix("fake_"), vars(backend)["shots"])


def full_price(backend: Backend, requests: Sequence[Request]) -> Price:
    """From the start, whatever a ledger holds. It has seconds where a real device is known."""
    if (device := real_device(backend)) is None:
        return backend.price(requests)
    with TemporaryDirectory() as folder, suppress(InputError, ServiceError):
        return clone(device).set_params(ledger=Path(folder, "empty.sqlite")).price(requests)
    return backend.price(requests)  # a device without a snapshot cannot be priced offline


def duration(seconds: float) -> str:
    return f"{seconds:,.0f} s" + f" ({seconds / 3600:,.1f} h)" * (seconds >= 3600)
