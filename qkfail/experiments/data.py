"""The `[data]` section of a study: the built-in data, or a user's table or histories."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from qkfail.errors import InputError
from qkfail.files import LabelledTable, positive_class, read_histories, read_labelled_table
from qkfail.files.histories import holds_histories
from qkfail.laminate import open_hole_histories, sample_histories
from qkfail.settings import RelativePath, Section

if TYPE_CHECKING:
    from qkfail.kernels import Kernel

_TABLE_KEYS = {"label", "features", "group"}
_HISTORY_KEYS = {"rule", "threshold", "per_path", "recipe"}


class DataSettings(Section):
    table: RelativePath | None = None
    label: str | None = None
    features: list[str] | None = Field(default=None, min_length=1)
    group: str | None = None
    rule: str | None = None
    threshold: float | None = None
    per_path: int | None = None
    recipe: str | None = None

    @property
    def is_histories(self) -> bool:
        return self.table is None or holds_histories(self.table)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = set(self.model_dump(exclude_none=True))
        if self.is_histories and (stray := given & _TABLE_KEYS):
            raise ValueError(f"{min(stray)!r} names a column, so it needs a 'table'")
        if not self.is_histories and (stray := given & _HISTORY_KEYS):
            raise ValueError(
                f"{min(stray)!r} applies to the built-in data or histories, not to a 'table'"
            )
        return self

    def overridden(self, table: Path | None, label: str | None, group: str | None) -> Self:
        """These settings with another table (and none of the old one's columns) or columns."""
        base = self if table is None else type(self)().model_copy(update={"table": table})
        columns = {k: v for k, v in {"label": label, "group": group}.items() if v is not None}
        if columns and base.is_histories:
            raise InputError(f"--{min(columns)} names a column of your table, so it needs --data")
        return base.model_copy(update=columns)


@dataclass(frozen=True)
class Dataset:
    name: str
    X: np.ndarray
    y: np.ndarray  # index into `classes`
    classes: list[str]
    positive: int | None  # the class that precision and recall are about; None: all, averaged
    groups: np.ndarray | None  # numbered from 0
    feature_names: list[str]
    built_in: bool

    @property
    def group_noun(self) -> str:
        return "load path" if self.built_in else "group"


def load_dataset(settings: DataSettings, seed: int) -> Dataset:
    source = settings.table
    if source is not None and not settings.is_histories:
        table = read_labelled_table(
            source, label=settings.label, features=settings.features, group=settings.group
        )
        return dataset_of(source.name, table)
    histories = open_hole_histories() if source is None else read_histories(source).histories
    options = settings.model_dump(include=_HISTORY_KEYS, exclude_none=True)
    data = sample_histories(histories, seed, **options)
    labels = np.where(data.failed, "failed", "safe")
    table = LabelledTable(data.X, labels, data.paths, ("e11", "e22", "g12"), "failed", "path")
    name = "open-hole plate" if source is None else source.resolve().name
    return dataset_of(name, table, built_in=source is None)


def dataset_of(name: str, table: LabelledTable, built_in: bool = False) -> Dataset:
    X, labels, groups = table.X, table.y, table.groups
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"the {name} data has only one class, {str(classes[0])!r}")
    positive = positive_class(classes)
    return Dataset(
        name=name,
        X=np.asarray(X, dtype=float),
        y=y,
        classes=[str(label) for label in classes],
        positive=None if positive is None else classes.tolist().index(positive),
        groups=None if groups is None else np.unique(groups, return_inverse=True)[1],
        feature_names=list(table.feature_names),
        built_in=built_in,
    )


def reads_all(kernel: "Kernel", data: Dataset) -> bool:
    try:
        kernel.trainable(data.X.shape[1])  # builds the circuit, and refuses an unused feature
    except InputError:
        return False
    return True


@dataclass(frozen=True)
class Scaling:
    """The map from features to a kernel's inputs: (X - offset) * factor."""

    offset: np.ndarray
    factor: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return (X - self.offset) * self.factor


def fit_scaling(X: np.ndarray, angles: bool) -> Scaling:
    """Scale the columns of `X` to [0, pi] if `angles`, and otherwise standardise them."""
    span = np.ptp(X, axis=0)
    offset, unit = (X.min(axis=0), span / np.pi) if angles else (X.mean(axis=0), X.std(axis=0))
    return Scaling(offset, 1 / np.where(span > 0, unit, np.inf))  # a constant column says nothing
