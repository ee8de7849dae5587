"""The `qkfail` command: argument parsing and printing only."""

from qkfail.cli.app import main

__all__ = ["main"]
