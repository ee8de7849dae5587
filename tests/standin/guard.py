"""Refuse every name lookup and connection that would leave this machine."""

import contextlib
import ipaddress
import os
import socket
import sys
from pathlib import Path

STARTUP = str(Path(__file__).resolve().parent / "startup")
LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}

# Clients swallow exceptions, so refusals are also listed for the suite to check.
refused = []
_installed = False
_lifted = False


class NetworkRefused(RuntimeError):
    """Not an OSError, which HTTP libraries would retry."""


def is_loopback(host):
    if isinstance(host, bytes):
        host = host.decode(errors="replace")
    if host is None or host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def objection(event, arguments):
    """Why an audit event is refused, or None if it is allowed."""
    if event in LOOKUPS or event == "socket.getnameinfo":
        host = arguments[0] if event in LOOKUPS else arguments[0][0]
        return None if is_loopback(host) else f"a lookup of {host!r}"
    if event in SENDS:
        address = arguments[1]
        # Unix sockets have a path, and a connected socket sends without an address.
        if isinstance(address, tuple) and not is_loopback(address[0]):
            return f"a connection to {address!r}"
    if event == "subprocess.Popen":
        program, _, _, environment = arguments
        name = os.fsdecode(program).rpartition(os.sep)[2]
        environment = os.environ if environment is None else environment
        if name.startswith(("python", "qkfail")) and STARTUP not in _python_path(environment):
            return f"starting {name} without the guard: keep os.environ's PYTHONPATH"
    return None


def install():
    """Guard this process, and the Python processes it starts, for good."""
    global _installed
    if STARTUP not in _python_path(os.environ):
        os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *_python_path(os.environ)])
    if not _installed:
        _installed = True
        sys.addaudithook(_audit)
        for method in ("connect", "connect_ex", "sendto"):
            _check_first(method)


@contextlib.contextmanager
def lifted():
    """Let a test on a real device, and the processes it starts, reach the network."""
    global _lifted
    _lifted = True
    others = [folder for folder in _python_path(os.environ) if folder != STARTUP]
    os.environ["PYTHONPATH"] = os.pathsep.join(others)
    try:
        yield
    finally:
        _lifted = False
        install()


def _python_path(environment):
    return [folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if folder]


def _audit(event, arguments):
    if event.startswith(("socket.", "subprocess.")) and not _lifted:
        reason = objection(event, arguments)
        if reason:
            refused.append(reason)
            raise NetworkRefused(f"tests stay on this machine; refused {reason}")


def _check_first(method):
    """These methods resolve a host name before they raise their own audit event."""
    original = getattr(socket.socket, method)

    def checked(self, *arguments):
        _audit("socket.connect", (self, arguments[-1]))
        return original(self, *arguments)

    setattr(socket.socket, method, checked)
