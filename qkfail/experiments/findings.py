"""What every kind of study says in the same words."""

from collections.abc import Sequence
from dataclasses import dataclass

from qkfail.experiments.data import Dataset
from qkfail.experiments.notation import percent
from qkfail.experiments.splits import Split


@dataclass(frozen=True)
class Finding:
    lead: str
    detail: str


def ungrouped(neighbour_accuracy: float, more: str = "") -> Finding:
    return Finding(
        f"Copying the label of the nearest training row scores {percent(neighbour_accuracy)}.",
        "The table has no group column, so only the random split was made. If rows come in related "
        "sets (one specimen, one load path, one patient), these scores are too high: name the "
        f"column with --group to hold such sets out whole.{more}",
    )


def copied_share(data: Dataset, split: Split) -> float:
    """Of the test rows, those that equal a training row."""
    seen = set(map(tuple, data.X[split.train]))
    return sum(tuple(row) in seen for row in data.X[split.test]) / len(split.test)


def give_or_take(low: float, high: float) -> str:
    """A clause for an accuracy's interval, unless it is narrow."""
    return f", give or take {50 * (high - low):.0f} points" if high - low >= 0.03 else ""


def closing_lines(left_out: Sequence[str], svms: int, largest_gap: float) -> list[str]:
    """The end of a summary."""
    lines = [f"\nLeft out, as too small for the features: {', '.join(left_out)}"] * bool(left_out)
    return [*lines, f"\n{svms} SVMs, largest relative duality gap {largest_gap:.1e}"]
