"""The study's three stages: align the kernels, choose by cross-validation, then test."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from qkfail.experiments.comparison import published
from qkfail.experiments.comparison.candidates import BASELINE, Candidate
from qkfail.experiments.comparison.outcome import (
    Kernels,
    Model,
    Outcome,
    best_model,
    families,
    validation_means,
)
from qkfail.experiments.comparison.plan import Plan
from qkfail.experiments.comparison.work import cross_validate, fit_and_test, train_kernel
from qkfail.experiments.scoring import Points, Row, scaled_points
from qkfail.experiments.splits import Split, draw_rows
from qkfail.experiments.tasks import Runner, Task
from qkfail.learning.metrics import SCORES

COLUMNS = {
    **dict.fromkeys(["stage", "split", "kernel", "family"], str),
    "C": float,
    "selected": bool,
    **dict.fromkeys(["fold", "repeat", "step"], "Int64"),
    "fraction": float,
    "n_train": "Int64",
    **dict.fromkeys([*SCORES, "accuracy_stderr", "alignment", "duality_gap"], float),
    "n_support": "Int64",
}
_CLASSICAL_COST = 100  # in gates
Draw = tuple[Row, np.ndarray]  # columns that describe it, and indices into the training rows


@dataclass(frozen=True)
class _Job:
    """A task, with the columns to put in front of each list of rows that it returns."""

    task: Task
    headings: list[Row]
    Cs: list[float]


def run_protocol(plan: Plan, runner: Runner) -> Outcome:
    kernels, rows = _align(plan, runner)

    validation = list(_validation_jobs(plan, kernels))
    rows += _run(runner, "Cross-validating", validation)
    results = _table(rows)
    chosen = {}
    for split in plan.splits:
        means = validation_means(results, split)
        chosen[split.name] = [best_model(means, f) for f in families(plan.candidates).values()]

    listed = {(candidate.spec, candidate.trained): candidate for candidate in plan.candidates}
    extra = [Model(listed[c.kernel, c.trained], c.C) for c in plan.study.curves.extra]
    table_1 = [
        Model(candidate, published.TABLE_1_C[candidate.name])
        for candidate in plan.candidates
        if candidate.name in published.TABLE_1_C and plan.comparable and _table_1_fractions(plan)
    ]
    testing: list[_Job] = []
    for split in plan.splits:
        testing += _curve_jobs(plan, kernels, split, chosen[split.name] + extra)
        testing += _table_1_jobs(plan, kernels, split, table_1)
    rows += _run(runner, "Testing and drawing learning curves", testing)

    winners = {(split, m.candidate.name, m.C) for split, models in chosen.items() for m in models}
    for row in rows:
        row["selected"] = (row["split"], row["kernel"], row.get("C")) in winners
    distinct = {job.task.key: job for job in validation + testing}
    svm_count = sum(len(job.headings) * len(job.Cs) for job in distinct.values())
    return Outcome(plan, _table(rows), kernels, chosen, extra, table_1, svm_count)


def _align(plan: Plan, runner: Runner) -> tuple[Kernels, list[Row]]:
    study = plan.study
    kernels = {(s.name, c): c.kernel for s, c in product(plan.splits, plan.candidates)}
    pairs = [(s, c) for s, c in product(plan.splits, plan.candidates) if c.trained]
    tasks = [
        Task(
            _title(split, candidate),
            train_kernel,
            (candidate.kernel, _points(plan, split, candidate), study.alignment, study.seed),
            cost=len(plan.circuit(candidate)),
        )
        for split, candidate in pairs
    ]
    rows = []
    for (split, candidate), found in zip(pairs, runner.run("Aligning", tasks), strict=True):
        values = {name: np.array(value) for name, value in found["values"].items()}
        kernels[split.name, candidate] = candidate.kernel.with_values(values)
        heading = _heading("alignment", split, candidate)
        rows += [heading | {"step": step, "alignment": value} for step, value in found["history"]]
    return kernels, rows


def _validation_jobs(plan: Plan, kernels: Kernels) -> Iterator[_Job]:
    for split, candidate in product(plan.splits, [*plan.candidates, None]):
        kernel = None if candidate is None else kernels[split.name, candidate]
        Cs = [] if candidate is None else plan.study.selection.C
        arguments = (kernel, _points(plan, split, candidate), split.folds, Cs)
        task = Task(_title(split, candidate), cross_validate, arguments, _cost(plan, candidate))
        heading = _heading("validation", split, candidate)
        yield _Job(task, [heading | {"fold": k} for k in range(plan.study.splits.folds)], Cs)


def _curve_jobs(plan: Plan, kernels: Kernels, split: Split, models: list[Model]) -> Iterator[_Job]:
    curves = plan.study.curves
    penalties: dict[Candidate | None, set[float]] = {}
    for model in models:
        penalties.setdefault(model.candidate, set()).add(model.C)
    penalties[None] = set()
    whole = np.arange(len(split.train))
    # Every draw of all the rows without replacement is the same, and is the test's own fit.
    shares_test = 1 in curves.sizes and not curves.replace
    draws = _draws(plan, split, curves.sizes[:-1] if shares_test else curves.sizes, curves.replace)
    parts: list[tuple[str, list[Draw]]] = [("test", [({}, whole)]), ("curve", draws)]
    if shares_test:
        parts.append(("curve", [({"fraction": 1.0, "repeat": 0}, whole)]))
    for (candidate, Cs), (stage, drawn) in product(penalties.items(), parts):
        if drawn:
            yield _test_job(plan, kernels, stage, split, candidate, drawn, sorted(Cs))


def _table_1_jobs(plan: Plan, kernels: Kernels, split: Split, models: list[Model]) -> list[_Job]:
    draws = _draws(plan, split, _table_1_fractions(plan), replace=True)  # as the authors did
    return [_test_job(plan, kernels, "table1", split, m.candidate, draws, [m.C]) for m in models]


def _table_1_fractions(plan: Plan) -> list[float]:
    return [size for size in plan.study.curves.sizes if size == round(size, 1)]


def _draws(plan: Plan, split: Split, fractions: list[float], replace: bool) -> list[Draw]:
    """Training rows for each size and repeat. Every model gets the same ones."""
    y, draws = plan.data.y[split.train], []
    for fraction, repeat in product(fractions, range(plan.study.curves.repeats)):
        count = int(fraction * len(y) + 1e-9)
        rng = np.random.default_rng([plan.study.seed, count, repeat])
        draws.append(({"fraction": fraction, "repeat": repeat}, draw_rows(y, count, replace, rng)))
    return draws


def _test_job(
    plan: Plan,
    kernels: Kernels,
    stage: str,
    split: Split,
    candidate: Candidate | None,
    draws: list[Draw],
    Cs: list[float],
) -> _Job:
    kernel = None if candidate is None else kernels[split.name, candidate]
    train, test = _points(plan, split, candidate), _points(plan, split, candidate, test=True)
    drawn = [rows for _, rows in draws]
    effort = sum(len(rows) ** 2 for rows in drawn) * np.log10(10 + max(Cs, default=0))
    arguments = (kernel, train, test, drawn, Cs)
    task = Task(_title(split, candidate), fit_and_test, arguments, effort * _cost(plan, candidate))
    return _Job(task, [_heading(stage, split, candidate) | columns for columns, _ in draws], Cs)


def _points(plan: Plan, split: Split, candidate: Candidate | None, test: bool = False) -> Points:
    return scaled_points(plan.data, split, candidate is not None and candidate.quantum, test)


def _cost(plan: Plan, candidate: Candidate | None) -> float:
    """The solver's time grows with the matrix's rank, which only a circuit's size limits."""
    if candidate is None:
        return 0
    return len(plan.circuit(candidate)) if candidate.quantum else _CLASSICAL_COST


def _title(split: Split, candidate: Candidate | None) -> str:
    return f"{BASELINE if candidate is None else candidate.name} on the {split.name} split"


def _heading(stage: str, split: Split, candidate: Candidate | None) -> Row:
    name, family = (BASELINE,) * 2 if candidate is None else (candidate.name, candidate.family)
    return {"stage": stage, "split": split.name, "kernel": name, "family": family}


def _run(runner: Runner, stage: str, jobs: list[_Job]) -> list[Row]:
    results = runner.run(stage, [job.task for job in jobs])
    return [
        heading | row
        for job, result in zip(jobs, results, strict=True)
        for heading, rows in zip(job.headings, result, strict=True)
        for row in rows
    ]


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
