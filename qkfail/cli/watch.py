"""What a command says while a device has its jobs, and when it stops before they end."""

import logging
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from qkfail.backends import IBM, Backend
from qkfail.backends.ibm import Ledger
from qkfail.cli.messages import INTERRUPTED
from qkfail.errors import QkfailError


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), KeyboardInterrupt):  # `watching` has more to say then
            print(record.getMessage(), file=sys.stderr, flush=True)


def ledger_of(backend: Backend | None) -> Ledger | None:
    return Ledger(backend.ledger) if isinstance(backend, IBM) else None


@contextmanager
def watching(ledger: Ledger | None) -> Iterator[None]:
    """Show the library's progress, and after Ctrl-C say which jobs are still live."""
    logger, handler = logging.getLogger("qkfail"), _Progress()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except KeyboardInterrupt:
        if ledger is None or not (live := sum(record.is_open for record in ledger.records())):
            raise
        message = (
            f"qkfail: interrupted, but {live} job{' is' if live == 1 else 's are'} still live at "
            "IBM and will be billed. Run the same command to collect, or `qkfail jobs cancel`."
        )
        typer.echo(_on_ledger(message, ledger), err=True)
        raise typer.Exit(INTERRUPTED) from None
    except QkfailError as error:
        if ledger is not None:
            error.args = (_on_ledger(str(error), ledger),)
        raise
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _on_ledger(message: str, ledger: Ledger) -> str:
    """Make each `qkfail jobs` that a message suggests work as it is printed."""
    option = f" --ledger {shlex.quote(str(ledger.path))}" * (ledger.path != Ledger().path)
    message = message.replace("`qkfail jobs cancel`", "`qkfail jobs cancel --all`")
    return re.sub(r"`(qkfail jobs[^`]*)`", lambda found: f"`{found[1]}{option}`", message)
