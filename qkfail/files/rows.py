"""CSV, TSV and xlsx files as numbered rows of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from zipfile import ZipFile

from qkfail.errors import InputError
from qkfail.memory import require_memory

Row = tuple[int, list[str]]  # its number as an editor or spreadsheet shows it, and its cells

_NUMBER = re.compile(r"\s*[-+\u2212]?([\d.,]*\d\.?(e[-+\u2212]?\d+)?|nan|inf)\s*", re.IGNORECASE)
_SEPARATORS = "\t;,"  # commas lose a tie, because they can be decimal marks
_MEMORY_PER_TEXT_BYTE = 4
_MEMORY_PER_ROW = 150
_MEMORY_PER_XML_BYTE = 5


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def text_rows(content: bytes, solver_output: bool = False) -> tuple[Iterator[Row], str]:
    """The rows of a text table that are not blank, and its separator.

    In `solver_output`, lines that start with # are comments, and spaces may separate the cells.
    """
    size = len(content) * _MEMORY_PER_TEXT_BYTE + content.count(b"\n") * _MEMORY_PER_ROW
    require_memory(size, "reading it", "use fewer rows")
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


def workbook_rows(content: bytes) -> dict[str, list[Row]]:
    """The rows that are not blank on each visible sheet, padded to one length."""
    sheets = _read_workbook(content, results=True)
    # A formula that was never calculated reads as no value, and a row of them would be dropped.
    if any(row and set(row) == {None} for rows in sheets.values() for row in rows):
        for title, rows in _read_workbook(content, results=False).items():
            for number, (written, shown) in enumerate(zip(rows, sheets[title], strict=True), 1):
                if any(written) and set(shown) == {None}:
                    raise InputError(
                        f"row {number} of sheet {title!r} has formulas without results: "
                        "open the workbook in a spreadsheet program and save it again"
                    )
    return {title: _numbered(rows) for title, rows in sheets.items()}


def _numbered(rows: list[list[str | None]]) -> list[Row]:
    filled = [(n, [cell or "" for cell in row]) for n, row in enumerate(rows, 1) if any(row)]
    width = max((len(cells) for _, cells in filled), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in filled]


def _read_workbook(content: bytes, results: bool) -> dict[str, list[list[str | None]]]:
    import openpyxl

    with io.BytesIO(content) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles and extensions, not values
        try:
            size = sum(part.file_size for part in ZipFile(file).infolist())
            require_memory(size * _MEMORY_PER_XML_BYTE, "reading it", "use fewer rows")
            book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: _cells(sheet) for sheet in visible}
        except MemoryError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            cause = str(error).partition("\n")[0]
            raise InputError(f"it is not a readable xlsx workbook ({cause})") from None


def _cells(sheet: Any) -> list[list[str | None]]:
    sheet.reset_dimensions()  # some programs record too small a size, which would drop rows
    return [[_text(cell) for cell in row] for row in sheet.iter_rows()]


def _text(cell: Any) -> str | None:
    if cell.value is None:
        return "" if cell.data_type == "str" else None  # "str": a formula that gave empty text
    return str(cell.value).strip()
