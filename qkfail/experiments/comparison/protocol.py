"""The stages of a comparison: align the kernels, measure, choose by cross-validation, and test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone

from qkfail.experiments.comparison import published
from qkfail.experiments.comparison.outcome import (
    BASELINE,
    ComparisonOutcome,
    TunedModel,
    best_model,
    families,
    validation_means,
)
from qkfail.experiments.comparison.plan import AlignmentSettings, ComparisonPlan, Contender
from qkfail.experiments.matrices import Matrix, requests_of
from qkfail.experiments.ranges import remember_study
from qkfail.experiments.running.tasks import Runner, Task
from qkfail.experiments.studies import scoring
from qkfail.experiments.studies.data import Split, draw_rows
from qkfail.experiments.studies.measured import Replay, measure
from qkfail.experiments.studies.scoring import Points, Row, Selection
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.kernels.concentration import FAINT, median_entry, serving_bandwidth
from qkfail.learning.alignment.training import align
from qkfail.learning.metrics import SCORES

_CLASSICAL_COST = 100  # in gates
_Key = tuple[str, Contender]  # a split's name and a kernel
_Draws = list[tuple[Row, np.ndarray]]  # columns that describe each, and its training rows
_Headed = tuple[Task, list[Row]]  # with the columns to put before each list of rows that it returns
_COLUMNS = {
    **dict.fromkeys(["stage", "split", "kernel", "family"], str),
    "C": float,
    "selected": bool,
    **dict.fromkeys(["fold", "repeat", "step"], "Int64"),
    "fraction": float,
    "n_train": "Int64",
    **dict.fromkeys([*SCORES, "accuracy_stderr", "alignment", "duality_gap"], float),
    **dict.fromkeys(["n_support", "shots"], "Int64"),
    **dict.fromkeys(["reported_error", "kernel_error"], float),
    **dict.fromkeys(["bandwidth", "median_entry", "serving_bandwidth"], float),
}


def run_comparison(plan: ComparisonPlan, runner: Runner) -> ComparisonOutcome:
    kernels, rows = _align(plan, runner)
    rows += _concentration(plan, kernels, runner)
    matrices = _matrices(plan, kernels)
    distinct = list(dict.fromkeys(matrices.values()))
    remember_study(plan.backend.active_ledger, plan.data, plan.ranges)
    by_matrix = measure(distinct, plan.backend, plan.study.seed, runner.progress)
    measured = {key: by_matrix[matrix] for key, matrix in matrices.items()}

    entries = {}
    for split, contender in product(plan.splits, [*plan.contenders, None]):
        entry = _Entry(
            plan, split, contender, kernels[split.name, contender] if contender else None
        )
        if contender and (found := measured.get((split.name, contender))):
            entry = replace(entry, kernel=found.replay)
            errors = {"reported_error": found.reported_error, "kernel_error": found.true_error}
            rows.append(entry.heading("measurement") | errors | {"shots": found.shots})
        entries[split.name, contender] = entry

    gaps: dict[str, list[float]] = {}
    rows += _run(runner, "Cross-validating", [e.validation() for e in entries.values()], gaps)
    means = {split.name: validation_means(_table(rows), split) for split in plan.splits}
    grouped = families(plan.contenders).values()
    chosen = {name: [best_model(means[name], family) for family in grouped] for name in means}

    listed = {(contender.spec, contender.trained): contender for contender in plan.contenders}
    extra = [TunedModel(listed[c.kernel, c.trained], c.C) for c in plan.study.curves.extra]
    tenths = [size for size in plan.study.curves.sizes if size == round(size, 1)]
    table_1 = [
        TunedModel(contender, published.TABLE_1_C[contender.name])
        for contender in plan.contenders
        if contender.name in published.TABLE_1_C and plan.comparable and tenths
    ]
    testing: list[_Headed] = []
    for name, models in chosen.items():
        for contender in dict.fromkeys([*(model.contender for model in models + extra), None]):
            Cs = sorted({model.C for model in models + extra if model.contender is contender})
            testing += entries[name, contender].test_and_curve(Cs)
        tested = {model.contender for model in models}
        for contender in plan.contenders if plan.follows_width else ():
            model = best_model(means[name], [contender])
            if contender.quantum and contender not in tested and model not in extra:
                testing.append(entries[name, contender].test([model.C]))
        for model in table_1:  # drawn with replacement, as the paper's authors did
            entry = entries[name, model.contender]
            testing.append(entry.fits("table1", entry.draws(tenths, replace=True), [model.C]))
        for key in ((name, model.contender) for model in models):
            for stage, replay in measured[key].references.items() if key in measured else ():
                testing.append(entries[key].reference(stage, replay))
    rows += _run(runner, "Testing and drawing learning curves", testing, gaps)

    winners = {(split, m.contender.name, m.C) for split, models in chosen.items() for m in models}
    for row in rows:
        is_winner = (row["split"], row["kernel"], row.get("C")) in winners
        row["selected"] = is_winner and not row["stage"].startswith(("exact", "control"))
    tests = [row for row in rows if row["stage"] == "test" and row["selected"]]
    return ComparisonOutcome(
        plan,
        _table(rows),
        [gap for of_task in gaps.values() for gap in of_task],
        kernels,
        chosen,
        {(row["split"], row["kernel"]): row["found"] for row in tests},
        extra,
        table_1,
        measured,
        plan.backend.quote(requests_of(distinct)),
    )


def planned_matrices(plan: ComparisonPlan, runner: Runner) -> list[Matrix]:
    """What the comparison would measure. Trained circuits are aligned first, on the simulator."""
    return list(dict.fromkeys(_matrices(plan, _align(plan, runner)[0]).values()))


@dataclass(frozen=True)
class _Entry:
    """One kernel on one split, and its tasks. Without a kernel, it is the nearest neighbour."""

    plan: ComparisonPlan
    split: Split
    contender: Contender | None
    kernel: Kernel | Replay | None

    @property
    def title(self) -> str:
        return f"{self.heading('')['kernel']} on the {self.split.name} split"

    def heading(self, stage: str) -> Row:
        contender = self.contender
        name, family = (contender.name, contender.family) if contender else (BASELINE, BASELINE)
        return {"stage": stage, "split": self.split.name, "kernel": name, "family": family}

    def alignment(self) -> Task:
        plan, is_quantum = self.plan, isinstance(self.kernel, QuantumKernel)
        train = plan.training(self.split, is_quantum)
        arguments = (self.kernel, train, plan.study.alignment, plan.study.seed)
        return Task(self.title, train_kernel, arguments, self._cost)

    def validation(self) -> _Headed:
        Cs = self.plan.study.selection.C if self.contender else []
        arguments = (self.kernel, self._points()[0], self.split.folds, Cs)
        task = Task(self.title, scoring.cross_validate, arguments, self._cost)
        return task, self._fold_headings("validation")

    def test(self, Cs: list[float]) -> _Headed:
        return self.fits("test", [({}, np.arange(len(self.split.train)))], Cs)

    def test_and_curve(self, Cs: list[float]) -> Iterator[_Headed]:
        curves, everything = self.plan.study.curves, np.arange(len(self.split.train))
        yield self.test(Cs)
        # Every draw of all the rows without replacement is the same, and is the test's own task.
        shares_test = 1 in curves.sizes and not curves.replace
        if sizes := curves.sizes[:-1] if shares_test else curves.sizes:
            yield self.fits("curve", self.draws(sizes, curves.replace), Cs)
        if shares_test:
            yield self.fits("curve", [({"fraction": 1.0, "repeat": 0}, everything)], Cs)

    def draws(self, fractions: list[float], replace: bool) -> _Draws:
        """Training rows for each size and repeat. Every model gets the same ones."""
        study, y, draws = self.plan.study, self.plan.data.y[self.split.train], []
        for fraction, repeat in product(fractions, range(study.curves.repeats)):
            count = int(fraction * len(y) + 1e-9)
            rows = draw_rows(y, count, replace, np.random.default_rng([study.seed, count, repeat]))
            draws.append(({"fraction": fraction, "repeat": repeat}, rows))
        return draws

    def fits(self, stage: str, draws: _Draws, Cs: list[float]) -> _Headed:
        """Fit to each draw of the training rows, and test."""
        drawn = [rows for _, rows in draws]
        effort = sum(len(rows) ** 2 for rows in drawn) * np.log10(10 + max(Cs, default=0))
        arguments = (self.kernel, *self._points(), drawn, Cs)
        task = Task(self.title, scoring.score_draws, arguments, effort * self._cost)
        return task, [self.heading(stage) | columns for columns, _ in draws]

    def reference(self, stage: str, replay: Replay) -> _Headed:
        """Choose C and test with the exact matrix or the control in place of the measured one."""
        case = Selection(*self._points(), self.split.folds, self.plan.study.selection.C)
        task = Task(f"{self.title} ({stage})", judge_reference, (replay, case))
        return task, [*self._fold_headings(f"{stage} validation"), self.heading(stage)]

    def _fold_headings(self, stage: str) -> list[Row]:
        return [self.heading(stage) | {"fold": k} for k in range(self.plan.study.splits.folds)]

    def _points(self) -> tuple[Points, Points]:
        angles = isinstance(self.kernel, QuantumKernel)
        train, test = scoring.scaled_points(self.plan.data, self.split, angles)
        if self.plan.measures(self.contender):
            return replace(train, X=self.split.train), replace(test, X=self.split.test)
        return train, test

    @property
    def _cost(self) -> float:
        """The solver's time grows with the matrix's rank, which only a circuit's size limits."""
        if self.contender is None:
            return 0
        return len(self.plan.circuit(self.contender)) or _CLASSICAL_COST


def train_kernel(kernel: Kernel, train: Points, settings: AlignmentSettings, seed: int) -> Row:
    """Align a kernel. Gives its trained values, and its alignment at some of the steps."""
    quantum = isinstance(kernel, QuantumKernel)
    result = align(
        kernel,
        train.X,
        train.y,
        steps=settings.steps,
        batch_size=settings.batch_size,
        seed=seed,
        learning_rate=settings.learning_rate,
        restarts=settings.runs - 1,
        centered=settings.centered,
        parameters=["theta"] if quantum and not settings.bandwidth else None,
        monitor_size=2 if quantum else len(train.y),  # only classical histories are reported
    )
    trainable = result.kernel.trainable(train.X.shape[1])
    ends = [(0, result.initial), (settings.steps, result.alignment)]
    checkpoints = [*zip(result.steps.tolist(), result.history.tolist(), strict=True)]
    return {
        "values": {name: parameter.value.tolist() for name, parameter in trainable.items()},
        "history": ends if quantum or result.alignment == result.initial else checkpoints,
    }


def judge_reference(replay: Replay, case: Selection) -> list[list[Row]]:
    """The rows of each fold, and then the test scores at the best C."""
    gram = scoring.sound_gram(replay, case.train.X)
    row = scoring.select_and_test(gram, gram, replay(case.test.X, case.train.X), case)
    return [*row.pop("folds"), [row]]


def _align(plan: ComparisonPlan, runner: Runner) -> tuple[dict[_Key, Kernel], list[Row]]:
    pairs = list(product(plan.splits, plan.contenders))
    kernels = {(split.name, c): plan.start(split, c) for split, c in pairs}
    trained = {(s.name, c): _Entry(plan, s, c, kernels[s.name, c]) for s, c in pairs if c.trained}
    results = runner.run("Aligning", [entry.alignment() for entry in trained.values()])
    rows = []
    for (key, entry), found in zip(trained.items(), results, strict=True):
        values = {name: np.array(value) for name, value in found["values"].items()}
        kernels[key] = kernels[key].with_values(values)
        heading = entry.heading("alignment")
        rows += [heading | {"step": step, "alignment": value} for step, value in found["history"]]
    return kernels, rows


def judge_concentration(kernel: QuantumKernel, X: np.ndarray) -> Row:
    """The bandwidth, the median fidelity and, if that is concentrated, a bandwidth that serves."""
    row: Row = {"bandwidth": kernel.bandwidth, "median_entry": median_entry(kernel, X)}
    if row["median_entry"] < FAINT:
        row["serving_bandwidth"] = serving_bandwidth(kernel, X)
    return row


def _concentration(plan: ComparisonPlan, kernels: dict[_Key, Kernel], runner: Runner) -> list[Row]:
    """A row for each circuit on each split, unless it is measured and too slow to simulate."""
    if not (plan.follows_width and plan.scheme.estimates_fidelity):
        return []
    entries = [
        _Entry(plan, split, c, kernels[split.name, c])
        for split, c in product(plan.splits, plan.contenders)
        if c.quantum and (plan.is_exact or _is_quick(c, plan))
    ]
    tasks = [
        Task(each.title, judge_concentration, (each.kernel, plan.training(each.split, True).X))
        for each in entries
    ]
    found = runner.run("Judging concentration", tasks)
    return [each.heading("concentration") | row for each, row in zip(entries, found, strict=True)]


def _is_quick(contender: Contender, plan: ComparisonPlan) -> bool:
    measured = clone(contender.kernel).set_params(backend=plan.backend, scheme=plan.scheme)
    return measured.exact_twin(plan.data.X.shape[1]) is not None


def _matrices(plan: ComparisonPlan, kernels: dict[_Key, Kernel]) -> dict[_Key, Matrix]:
    """Splits share a kernel's matrix, unless the kernel was trained on their own labels."""
    X = plan.scaling(plan.splits[0], quantum=True)(plan.data.X)
    matrices, titled = {}, dict[str, Matrix]()
    for (split, contender), exact in kernels.items():
        if plan.measures(contender):
            title = contender.name + f" on the {split} split" * contender.trained
            kernel = clone(exact).set_params(backend=plan.backend, scheme=plan.scheme)
            matrices[split, contender] = titled.setdefault(title, Matrix(title, kernel, X, X))
    return matrices


def _run(
    runner: Runner, stage: str, tasks: list[_Headed], gaps: dict[str, list[float]]
) -> list[Row]:
    """Run the tasks, and note under each one's key the duality gaps of its SVMs."""
    rows, results = [], runner.run(stage, [task for task, _ in tasks])
    for (task, headings), result in zip(tasks, results, strict=True):
        own = [head | row for head, part in zip(headings, result, strict=True) for row in part]
        gaps[task.key] = [row["duality_gap"] for row in own if "C" in row]
        rows += own
    return rows


def _table(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
