"""A loopback stand-in for IBM's quantum service. As an oracle, it never imports qkfail."""

from .faults import FAULTS

__all__ = ["FAULTS", "StandIn"]


def __getattr__(name):
    # Every test needs the guard, and few need the client, which is slow to import.
    if name == "StandIn":
        from .standin import StandIn

        return StandIn
    raise AttributeError(name)
