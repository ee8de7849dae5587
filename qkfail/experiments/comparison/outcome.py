"""What a finished comparison knows, and the questions that its report asks of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qkfail.backends import Price
from qkfail.experiments.comparison.plan import ComparisonPlan, Contender
from qkfail.experiments.reports.page import GAMMA, power_of_ten
from qkfail.experiments.studies.base import Outcome
from qkfail.experiments.studies.data import Split
from qkfail.experiments.studies.measured import MeasuredKernel
from qkfail.experiments.studies.scoring import tested_interval
from qkfail.kernels import Kernel
from qkfail.learning.metrics import Recalls

BASELINE = "nearest neighbour"
REFERENCES = {"exact": "Exact kernel", "control": "No-signal control"}  # by their stage


@dataclass(frozen=True)
class TunedModel:
    contender: Contender
    C: float


def validation_means(results: pd.DataFrame, split: Split) -> pd.DataFrame:
    """Accuracy averaged over the folds, with a row for each C and a column for each kernel."""
    rows = results[(results.stage == "validation") & (results.split == split.name)]
    return rows.pivot_table("accuracy", index="C", columns="kernel")


def best_model(means: pd.DataFrame, among: Iterable[Contender]) -> TunedModel:
    """The winner of cross-validation. Ties go to the smaller C, then to the earlier kernel."""
    among = list(among)
    models = [TunedModel(contender, C) for C in means.index for contender in among]
    return max(models, key=lambda model: round(means.at[model.C, model.contender.name], 12))


def families(contenders: Iterable[Contender]) -> dict[str, list[Contender]]:
    """The kernels of each family, with the classical families first."""
    grouped: dict[str, list[Contender]] = {}
    for contender in sorted(contenders, key=lambda contender: contender.quantum):
        grouped.setdefault(contender.family, []).append(contender)
    return grouped


@dataclass(frozen=True)
class ComparisonOutcome(Outcome):
    """Keys begin with a split's name. A model of None means the nearest neighbour."""

    plan: ComparisonPlan
    kernels: dict[tuple[str, Contender], Kernel]  # after training
    chosen: dict[str, list[TunedModel]]  # the best of each family
    found: dict[tuple[str, str], list[int]]  # for a chosen kernel, each class's correct test rows
    extra: list[TunedModel]  # the models whose learning curves the study file asks for
    table_1: list[TunedModel]  # the models of the paper's table that this study has
    measurements: dict[tuple[str, Contender], MeasuredKernel]
    price: Price  # of all the measurements, as if none had been paid for

    @property
    def is_beside_paper(self) -> bool:
        """Whether the published values belong in the report: only with the authors' own data."""
        return self.plan.comparable and self.plan.data.is_abaqus

    def rows(self, stage: str, split: Split, kernel: str, C: float | None = None) -> pd.DataFrame:
        table = self.results
        rows = table[
            (table.stage == stage) & (table.split == split.name) & (table.kernel == kernel)
        ]
        return rows if C is None else rows[rows["C"] == C]

    def model_rows(self, stage: str, split: Split, model: TunedModel | None) -> pd.DataFrame:
        if model is None:
            return self.rows(stage, split, BASELINE)
        return self.rows(stage, split, model.contender.name, model.C)

    def test(self, split: Split, model: TunedModel | None) -> pd.Series:
        return self.model_rows("test", split, model).iloc[0]

    def recalls(self, split: Split, model: TunedModel) -> Recalls:
        """A chosen model's test, class by class."""
        data = self.plan.data
        tested = np.bincount(data.y[split.test], minlength=len(data.classes))
        return Recalls(np.array(self.found[split.name, model.contender.name]), tested)

    def references(self, split: Split, model: TunedModel | None) -> dict[str, pd.Series]:
        """The tests of a measured model's exact kernel and control, each at its own C."""
        kernel = model.contender.name if model else BASELINE
        tests = {name: self.rows(stage, split, kernel) for stage, name in REFERENCES.items()}
        return {name: rows.iloc[0] for name, rows in tests.items() if len(rows)}

    def interval(self, split: Split, model: TunedModel | None) -> tuple[float, float]:
        """The 95% interval of the test accuracy."""
        return tested_interval(self.plan.data, split, self.test(split, model))

    def best(self, split: Split, quantum: bool | None = None) -> TunedModel | None:
        """The winner among the quantum kernels, the classical ones, or all."""
        among = [c for c in self.plan.contenders if quantum in (None, c.quantum)]
        return best_model(validation_means(self.results, split), among) if among else None

    def tuned(self, split: Split, contender: Contender) -> TunedModel:
        """The kernel at the C that cross-validation prefers for it."""
        return best_model(validation_means(self.results, split), [contender])

    def clear_difference(self, *pair: tuple[Split, TunedModel | None]) -> float:
        """The first test accuracy less the second, or 0 where Newcombe's 95% interval has 0."""
        first, second = (self.test(*tested).accuracy for tested in pair)
        if first < second:
            return -self.clear_difference(*pair[::-1])
        (low, _), (_, high) = (self.interval(*tested) for tested in pair)
        return first - second if first - second > np.hypot(first - low, high - second) else 0.0

    def label(self, split: Split, contender: Contender) -> str:
        if contender.quantum:
            return contender.title + contender.family.removeprefix(contender.kind)
        gamma = self.kernels[split.name, contender].get_params()["gamma"]
        return f"{contender.kind}, {'aligned ' * contender.trained}{GAMMA} = {gamma:.3g}"

    def model_label(self, split: Split, model: TunedModel | None) -> str:
        if model is None:
            return BASELINE.capitalize()
        return f"{self.label(split, model.contender)}, C = {power_of_ten(model.C)}"

    @property
    def untrainable(self) -> list[Contender]:
        """The trained circuits whose kernel is not changed by anything that the study trains."""
        if self.plan.study.alignment.bandwidth:
            return []
        features = self.plan.data.X.shape[1]
        circuits = [c for c in self.plan.contenders if c.trained and c.quantum]
        return [c for c in circuits if not c.kernel.trainable(features)["theta"].effective.any()]

    def kernel_records(self) -> list[dict[str, Any]]:
        """All that is needed to build each kernel again and to scale its inputs."""
        data, records = self.plan.data, []
        for split in self.plan.splits:
            for contender in self.plan.contenders:
                trainable = self.kernels[split.name, contender].trainable(data.X.shape[1])
                scaling = self.plan.scaling(split, contender.quantum)
                records.append(
                    {
                        "split": split.name,
                        "kernel": contender.name,
                        "spec": contender.spec,
                        "values": {name: item.value.tolist() for name, item in trainable.items()},
                        "features": data.feature_names,
                        "offset": scaling.offset.tolist(),
                        "factor": scaling.factor.tolist(),
                    }
                )
        return records
