"""The names that stand for the open-hole data wherever a command takes a file of data."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from qkfail.errors import InputError

if TYPE_CHECKING:
    from qkfail.laminate.open_hole import Source

OPEN_HOLE = Path("open-hole")  # the default
DIGITS = Path("digits")  # a study's data with many features, unless a file has that name
SOURCES: dict[str, "Source"] = {"open-hole": "simulated", "open-hole-abaqus": "abaqus"}


def open_hole_source(data: str | os.PathLike[str], folder: Path = Path()) -> "Source | None":
    """Say which open-hole data `data` names, or None if it is a user's own file.

    Such a name is refused if it is also that of something in `folder`, where files are looked up.
    """
    source = SOURCES.get(str(Path(data)))
    if source is not None and (namesake := folder / data).exists():
        raise InputError(
            f"{data} names the open-hole data, but also {namesake.absolute()}",
            "give that full path, or rename it",
        )
    return source
