"""Decide which columns are the label, the group and the features."""

import re
from collections.abc import Collection, Mapping, Sequence

from qkfail.errors import InputError
from qkfail.files.numbers import parse_number
from qkfail.files.sheet import Column, match_key

LABEL_NAMES = ("failed", "label")
GROUP_NAMES = ("path", "group")

_STRAIN = ("e", "eps", "epsilon", "ε", "strain", "le")
_ENGINEERING = ("2e", "2eps", "2ε", "g", "gamma", "\N{GREEK SMALL LETTER GAMMA}")
ENGINEERING_SHEAR_NAMES = {stem + axes for stem in _ENGINEERING for axes in ("12", "xy")}
_STRAIN_NAMES = {
    "e11": {stem + axes for stem in _STRAIN for axes in ("11", "xx", "1", "x")},
    "e22": {stem + axes for stem in _STRAIN for axes in ("22", "yy", "2", "y")},
    "shear": {stem + axes for stem in _STRAIN for axes in ("12", "xy")} | ENGINEERING_SHEAR_NAMES,
}
KNOWN_NAMES = frozenset(LABEL_NAMES + GROUP_NAMES).union(*_STRAIN_NAMES.values())

_REMARK = re.compile(  # as in e11 [-], e11 in % and e12_tensor
    r"(?<=.)(?:[(\[].*|[,/]?(?:in)?(?:%|percent|pct|micro|[uμ][eεs]|tensor|eng).*)$"
)
_BOOKKEEPING = re.compile(r"(unnamed:\d+|index|level_\d+|row|id|(note|comment|remark)s?)(\.\d+)?")
_SHORTEST_COUNTER = 20


def find_column(columns: Sequence[Column], names: Sequence[str], role: str) -> Column | None:
    """The one column that has any of `names`."""
    keys = set(map(match_key, names))
    return _only([column for column in columns if match_key(column.name) in keys], role)


def require_column(columns: Sequence[Column], names: Sequence[str], role: str) -> Column:
    if (column := find_column(columns, names, role)) is None:
        wanted = " or ".join(map(repr, names))
        raise InputError(f"there is no {role} column called {wanted}; {listed(columns)}")
    return column


def name_and_remark(column: Column) -> tuple[str, str]:
    """("2eps12", "[%]") for the column 2*Eps_12 [%]."""
    key = re.sub(r"[_*]", "", match_key(column.name))
    name = _REMARK.sub("", key)
    return name, key[len(name) :]


def find_quantities(
    columns: Sequence[Column], names: Mapping[str, Collection[str]], kind: str
) -> list[Column] | None:
    """The one column for each quantity in `names`, or None unless all are there."""
    found = _candidates(columns, names)
    if not all(found.values()):
        return None
    for quantity, candidates in found.items():
        _only(candidates, f"{quantity} {kind}")
    return [candidates[0] for candidates in found.values()]


def strain_columns(columns: Sequence[Column]) -> list[Column] | None:
    """e11, e22 and the shear, if all three are there."""
    return find_quantities(columns, _STRAIN_NAMES, "strain")


def missing_strains(columns: Sequence[Column]) -> list[str]:
    found = _candidates(columns, _STRAIN_NAMES)
    return [strain.replace("shear", "g12") for strain in found if not found[strain]]


def _candidates(
    columns: Sequence[Column], names: Mapping[str, Collection[str]]
) -> dict[str, list[Column]]:
    plain = [name_and_remark(column)[0] for column in columns]
    return {
        quantity: [column for column, name in zip(columns, plain, strict=True) if name in known]
        for quantity, known in names.items()
    }


def listed(columns: Sequence[Column]) -> str:
    names = ", ".join(repr(column.name[:40]) for column in columns[:20])
    return f"the columns are {names}{', ...' if len(columns) > 20 else ''}"


def default_features(columns: Sequence[Column]) -> list[Column]:
    """The three strains if they are there, else every column but labels, groups and bookkeeping."""
    if strains := strain_columns(columns):
        return strains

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
