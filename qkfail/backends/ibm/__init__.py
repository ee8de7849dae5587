"""IBM devices: priced first, packed, and recorded so that nothing is paid for twice."""

from qkfail.backends.ibm.backend import IBM
from qkfail.backends.ibm.ledger import Ledger
from qkfail.backends.ibm.tracker import Tracker

__all__ = ["IBM", "Ledger", "Tracker"]
