"""Training rows, test rows and cross-validation folds: by row, and by whole group."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from qkfail.errors import InputError
from qkfail.experiments.data import Dataset
from qkfail.settings import Section


class SplitSettings(Section):
    test_fraction: float = Field(default=0.2, gt=0, lt=1)
    folds: int = Field(default=5, ge=2)


@dataclass(frozen=True)
class Split:
    name: str  # "random", or the plural of what is held out whole: "paths" or "groups"
    title: str
    train: np.ndarray
    test: np.ndarray
    folds: np.ndarray  # the fold in which each training row is held out


def make_splits(data: Dataset, settings: SplitSettings, seed: int) -> list[Split]:
    """The random split and, where the data has groups, the split that holds them out whole."""
    rows = np.arange(len(data.y))
    splits = [Split("random", "Random rows", *_divide(data, rows, "rows", settings, seed))]
    if data.groups is not None:
        parts = _divide(data, data.groups, f"{data.group_noun}s", settings, seed)
        name = "paths" if data.built_in else "groups"
        splits.append(Split(name, f"Whole {data.group_noun}s held out", *parts))
    if not all(np.ptp(data.X[split.train], axis=0).any() for split in splits):
        raise InputError(f"no feature of {data.name} varies among the training rows")
    return splits


def _divide(
    data: Dataset, units: np.ndarray, noun: str, settings: SplitSettings, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deal units (rows or groups, numbered from 0) to the test set and to the folds."""
    order = _shuffled_by_class(units, data.y, np.random.default_rng(seed))
    n_test = max(round(settings.test_fraction * len(order)), 1)
    if len(order) - n_test < settings.folds:
        raise InputError(
            f"{len(order)} {noun} are too few to test on {n_test} and make {settings.folds} folds "
            "of the rest: lower splits.folds, or add data"
        )
    # Even steps along an order sorted by class give every part its share of every class.
    tested = ((np.arange(n_test) + 0.5) * len(order) / n_test).astype(int)
    trained = np.delete(order, tested)
    fold_of_unit = np.full(len(order), -1)
    fold_of_unit[trained] = np.arange(len(trained)) % settings.folds
    folds = fold_of_unit[units]
    train, test = np.flatnonzero(folds >= 0), np.flatnonzero(folds < 0)
    for code, label in enumerate(data.classes):
        if len(np.unique(folds[train][data.y[train] == code])) < 2:
            count = len(np.unique(units[data.y == code]))
            raise InputError(
                f"class {label!r} occurs in only {count} of the {len(order)} {noun}, "
                "too few for every fold to train on it: add data, or remove the class"
            )
    return train, test, folds[train]


def _shuffled_by_class(units: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The units, ordered by the rarest class that each holds and otherwise at random."""
    rarity = np.argsort(np.argsort(np.bincount(y), kind="stable"))
    rarest = np.full(units.max() + 1, len(rarity))
    np.minimum.at(rarest, units, rarity[y])
    shuffled = rng.permutation(len(rarest))
    return shuffled[np.argsort(rarest[shuffled], kind="stable")]


def draw_rows(y: np.ndarray, count: int, replace: bool, rng: np.random.Generator) -> np.ndarray:
    """`count` random rows in ascending order, with at least one of every class."""
    shuffled = rng.permutation(len(y))
    firsts = np.unique(y[shuffled], return_index=True)[1]
    missing = max(count - len(firsts), 0)
    rest = rng.choice(len(y), missing) if replace else np.delete(shuffled, firsts)[:missing]
    return np.sort(np.concatenate([shuffled[firsts], rest]))
