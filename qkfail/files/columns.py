"""Decide which columns are the label, the group and the features."""

import re
from collections.abc import Sequence

from qkfail.errors import InputError
from qkfail.files.numbers import parse_number
from qkfail.files.sheet import Column, match_key

LABEL_NAMES = ("failed", "label")
GROUP_NAMES = ("path", "group")

_STRAIN = ("e", "eps", "epsilon", "ε", "strain")
_SHEAR = (*_STRAIN, "2e", "2eps", "2ε", "g", "gamma", "\N{GREEK SMALL LETTER GAMMA}")
_STRAIN_NAMES = {
    "e11": {"eps1", *(stem + axes for stem in _STRAIN for axes in ("11", "xx"))},
    "e22": {"eps2", *(stem + axes for stem in _STRAIN for axes in ("22", "yy"))},
    "shear": {stem + axes for stem in _SHEAR for axes in ("12", "xy")},
}
KNOWN_NAMES = frozenset(LABEL_NAMES + GROUP_NAMES).union(*_STRAIN_NAMES.values())

_DECORATION = re.compile(r"[_*]|[(\[].*[)\]]$")  # as in eps_11, 2*Eps12 and e11 [-]
_BOOKKEEPING = re.compile(r"(unnamed:\d+|index|level_\d+|row|id|(note|comment|remark)s?)(\.\d+)?")
_SHORTEST_COUNTER = 20


def find_column(columns: Sequence[Column], names: Sequence[str], role: str) -> Column | None:
    """The one column that has any of `names`."""
    keys = set(map(match_key, names))
    return _only([column for column in columns if match_key(column.name) in keys], role)


def require_column(columns: Sequence[Column], names: Sequence[str], role: str) -> Column:
    if (column := find_column(columns, names, role)) is None:
        present = ", ".join(repr(column.name) for column in columns[:20])
        raise InputError(
            f"there is no {role} column called {' or '.join(map(repr, names))}; "
            f"the columns are {present}{', ...' if len(columns) > 20 else ''}"
        )
    return column


def default_features(columns: Sequence[Column]) -> list[Column]:
    """The three strains if they are there, else every column but labels, groups and bookkeeping."""
    plain = [_DECORATION.sub("", match_key(column.name)) for column in columns]
    strains = {
        strain: [column for column, name in zip(columns, plain, strict=True) if name in names]
        for strain, names in _STRAIN_NAMES.items()
    }
    if all(strains.values()):
        for strain, found in strains.items():
            _only(found, f"{strain} strain")
        return [found[0] for found in strains.values()]

    features: dict[str, Column] = {}
    for column in columns:
        key = match_key(column.name)
        if key in LABEL_NAMES + GROUP_NAMES or _BOOKKEEPING.fullmatch(key):
            continue
        if not key:
            if features or _has_fractions(column):
                raise InputError(f"{column} has values but no name: name it, or remove it")
            continue  # a saved index
        if key in features:
            _only([features[key], column], "same feature")
        features[key] = column
    if not features:
        raise InputError("it has no feature columns")
    first = next(iter(features.values()))
    if first.position == 0 and _counts_rows(first):
        raise InputError(
            f"{first} only counts the rows, like a saved index: remove it, "
            "or name the features to use"
        )
    return list(features.values())


def _only(found: list[Column], role: str) -> Column | None:
    if len(found) > 1:
        one, other = found[:2]
        raise InputError(
            f"columns {one.position + 1} ({one.name!r}) and {other.position + 1} ({other.name!r}) "
            f"are duplicates, as each could be the {role}: rename or remove one"
        )
    return found[0] if found else None


def _has_fractions(column: Column) -> bool:
    return any(number % 1 for number in map(parse_number, column.cells) if number is not None)


def _counts_rows(column: Column) -> bool:
    """Whether the column holds 0 to n - 1 or 1 to n, in any order."""
    count = len(column.cells)
    if count < _SHORTEST_COUNTER or not all(cell.strip().isdecimal() for cell in column.cells):
        return False
    return set(map(parse_number, column.cells)) in (set(range(count)), set(range(1, count + 1)))
