"""The errors that qkfail raises on purpose. Each message is one line that names the cause."""


class QkfailError(Exception):
    """Base class of qkfail's own errors."""


class InputError(QkfailError, ValueError):
    """The data, a setting or a file cannot be used as given."""


class TooLargeError(InputError, MemoryError):
    """The job would not fit in memory. Raised before the memory is taken."""


class ConvergenceError(QkfailError, RuntimeError):
    """A solver missed its tolerance, so there is no result."""
