"""Exit statuses, and the library's messages in the command line's own words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import typer

FAILED, BAD_INPUT, PENDING, INTERRUPTED = 1, 2, 3, 130

_FLAGS = {
    "max_seconds": "--max-seconds",
    "max_error": "--max-error",
    "set instance to": "set --instance to",
    "takes no wait": "takes no --no-wait",
    "takes no gpu": "takes no --gpu",
    "gpu=True": "--gpu",
    "takes no ledger": "takes no --ledger",
    "takes no instance": "takes no --instance",
    'Emulator("fez")': "--backend emulator:fez",
    "give the budget in shots": "use --total-shots",
    'readout="m3"': "--readout m3",
    "batch_size must": "--batch-size must",
    "AllPairs": "--scheme all-pairs",
    "Landmarks or": "--scheme landmarks or",
    "or Projected": "or --scheme projected",
    "the Projected or BitFlips scheme": "--scheme projected or bit-flips",
}
# Quoted words and parts of paths are the user's own.
_ARGUMENT = re.compile(rf"(?<![\w'/.-])({'|'.join(map(re.escape, _FLAGS))})(?![\w'/-]|\.\w)")


def with_flags(message: str) -> str:
    if re.match(r"[^:]*\.toml: ", message):  # about a file, whose keys are the arguments' names
        return message
    message = message.partition(" A service passed to IBM()")[0]
    return _ARGUMENT.sub(lambda found: _FLAGS[found[1]], message)


@contextmanager
def resumable(parts: str) -> Iterator[None]:
    """After Ctrl-C, say that the finished `parts` of the work are kept."""
    try:
        yield
    except KeyboardInterrupt:
        message = f"qkfail: interrupted. Finished {parts} are kept: run the same command to resume."
        typer.echo(message, err=True)
        raise typer.Exit(INTERRUPTED) from None
