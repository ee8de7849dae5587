"""CSV and TSV files as numbered rows of text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from qkfail.errors import InputError
from qkfail.memory import require_memory

Row = tuple[int, list[str]]  # its number as an editor or spreadsheet shows it, and its cells

_NUMBER = re.compile(r"\s*[-+\u2212]?([\d.,]*\d\.?(e[-+\u2212]?\d+)?|nan|inf)\s*", re.IGNORECASE)
_SEPARATORS = "\t;,"  # commas lose a tie, because they can be decimal marks
_MEMORY_PER_TEXT_BYTE = 4
_MEMORY_PER_ROW = 150


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def parsing_bytes(size: int, start: bytes) -> int:
    """The memory for the cells of a text of `size` bytes, whose lines are like those at `start`."""
    rows = size * start.count(b"\n") // max(len(start), 1)
    return size * _MEMORY_PER_TEXT_BYTE + rows * _MEMORY_PER_ROW


def text_rows(content: bytes, solver_output: bool = False) -> tuple[Iterator[Row], str]:
    """The rows of a text table that are not blank, and its separator.

    In `solver_output`, lines that start with # are comments, and spaces may separate the cells.
    """
    require_memory(parsing_bytes(len(content), content), "reading it", "use fewer rows")
    try:
        content.decode()
        fault = content.find(b"\0")
    except UnicodeDecodeError as error:
        fault = error.start
    if fault >= 0:
        row = content.count(b"\n", 0, fault) + 1
        raise InputError(f"row {row} is not UTF-8 text: save the table as 'CSV UTF-8' or as xlsx")

    def lines() -> Iterable[str]:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
        return _without_comments(list(text)) if solver_output else text

    sample = [line[:10_000] for line in islice(filter(str.strip, lines()), 200)]
    marks = _SEPARATORS + " " * solver_output
    separator = max(marks, key=lambda mark: _numbers_and_splits(sample, mark))
    return _split(lines(), separator), separator


def _without_comments(lines: list[str]) -> list[str]:
    """Blanked, so that rows keep their numbers. A header written as a comment, by NumPy, stays."""
    kept = ["" if line.lstrip().startswith("#") else line for line in lines]
    first = next((i for i, line in enumerate(kept) if line.strip()), 0)
    if first and re.match(r"\s*[-+.\d]", kept[first]):
        kept[first - 1] = lines[first - 1].lstrip("# ")
    return kept


def _numbers_and_splits(lines: list[str], separator: str) -> tuple[int, int]:
    rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    numbers = sum(looks_numeric(cell) for row in rows for cell in row)
    return numbers, sum(len(row) > 1 for row in rows)


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    number = 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"row {number + 1} has a stray or unclosed quote ({error})") from None
