"""Where fidelity circuits run. Every backend answers the same requests."""

from qkfail.backends.protocol import Backend, Request, Result, Side
from qkfail.backends.statevector import Statevector

__all__ = ["Backend", "Request", "Result", "Side", "Statevector"]
