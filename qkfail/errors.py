"""The errors that qkfail raises on purpose. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class QkfailError(Exception):
    """Base class of qkfail's own errors."""


class InputError(QkfailError, ValueError):
    """The data, a setting or a file cannot be used as given."""


class TooLargeError(InputError, MemoryError):
    """The job would not fit in memory. Raised before the memory is taken."""


class ConvergenceError(QkfailError, RuntimeError):
    """A solver missed its tolerance, so there is no result."""


class BudgetError(InputError):
    """A run on a device has no budget, or would not fit in it or in the instance's time."""


class ServiceError(QkfailError, RuntimeError):
    """The service failed or refused. What was sent is in the ledger, so the run can resume."""


class LedgerError(QkfailError, RuntimeError):
    """The ledger cannot be read or written."""


class PendingError(QkfailError):
    """The jobs are sent but unfinished. The same call collects them later."""


class SchemeError(InputError):
    """A measurement scheme does not hold for these points."""


@contextmanager
def prefixed(words: str) -> Iterator[None]:
    """Put `words` in front of the message of any `InputError`, which keeps its class."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{words}{error}") from None
