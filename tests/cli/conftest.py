import shlex
from collections import namedtuple

import pytest

from qkfail.backends.ibm import tracker
from qkfail.cli import main

Ran = namedtuple("Ran", "status out err")


@pytest.fixture
def run(capsys):
    def run(command):
        status = main(shlex.split(command.strip().removeprefix("qkfail ")))
        return Ran(status, *capsys.readouterr())

    return run


@pytest.fixture
def ibm(standin, monkeypatch):
    """The stand-in, as the saved account."""
    monkeypatch.setattr(tracker, "SECOND", 0.001)
    for name, value in standin.variables.items():
        monkeypatch.setenv(name, value)
    return standin
