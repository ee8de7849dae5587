"""Columns of text as finite numbers."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from qkfail.files.sheet import Column

_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}\s*")


def parse_number(cell: str) -> float | None:
    """The cell's value with either decimal mark, or None if it is not a number."""
    try:
        # Python would read 1_2 as 12.
        return None if "_" in cell else float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def number_matrix(columns: Sequence[Column], separator: str | None) -> np.ndarray:
    """The columns side by side. They must agree on a decimal mark, and leave no doubt about it."""
    matrix = np.column_stack([_numbers(column) for column in columns])
    comma, point = (next(_cells_with(mark, columns), None) for mark in ",.")
    if comma and point:
        (column, index), (other, other_index) = comma, point
        raise column.fault(
            index,
            f"{column.cells[index]!r} has a comma, but {other.cells[other_index]!r} in row "
            f"{other.rows[other_index]}, {other} has a point: use one decimal mark, "
            "and no thousands separators",
        )
    # Where semicolons separate the cells, a point often separates thousands.
    if doubtful := comma or (point if separator == ";" else None):
        marked = _cells_with("," if comma else ".", columns)
        if all(_THOUSANDS.fullmatch(column.cells[index]) for column, index in marked):
            column, index = doubtful
            cell = column.cells[index].strip()
            raise column.fault(
                index,
                f"{cell!r} is ambiguous, as its mark could be decimal or separate thousands: "
                f"write {cell}0 for the first, or remove all thousands separators",
            )
    return matrix


def _cells_with(mark: str, columns: Sequence[Column]) -> Iterator[tuple[Column, int]]:
    for column in columns:
        if column.cells.any_holds(mark):
            yield from ((column, i) for i, cell in enumerate(column.cells) if mark in cell)


def _numbers(column: Column) -> np.ndarray:
    try:  # plain `float` is twice as fast, where it is enough
        parse = parse_number if column.cells.any_holds("_") else float
        values = np.fromiter(map(parse, column.cells), float)  # None becomes NaN
    except ValueError:
        values = np.fromiter(map(parse_number, column.cells), float)
    if not (finite := np.isfinite(values)).all():
        index = int(finite.argmin())
        cell = column.cells[index].strip()
        if not cell:
            raise column.fault(index, "the cell is empty, but a number is needed")
        if parse_number(cell) is not None:
            raise column.fault(index, f"{cell!r} is not finite (NaN or infinite)")
        words = not finite.any() and cell[0].isalpha()
        hint = "; to leave the column out, name the features to use" if words else ""
        raise column.fault(index, f"{cell[:40]!r} is not a plain number{hint}")
    return values
