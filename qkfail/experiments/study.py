"""A study from its file to its report."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from qkfail.errors import InputError
from qkfail.experiments.comparison.definition import Study
from qkfail.experiments.comparison.findings import summary
from qkfail.experiments.comparison.plan import make_plan
from qkfail.experiments.comparison.protocol import run_protocol
from qkfail.experiments.output import prepare_folder, write_json, write_table
from qkfail.experiments.tasks import OnProgress, Runner, count_workers
from qkfail.files import write_atomically
from qkfail.settings import read_settings

BUILT_IN = Path(__file__).with_name("studies")


@dataclass(frozen=True)
class FinishedStudy:
    results: pd.DataFrame  # as in `table`
    summary: str
    table: Path
    report: Path


def run_study(
    name_or_file: str | Path = "quick",
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    label: str | None = None,
    group: str | None = None,
    jobs: int | None = None,
    progress: OnProgress = lambda stage, done, total: None,
) -> FinishedStudy:
    """Run a built-in study or a study file, or resume it from the tasks finished in `out`.

    `data` is a table to use in place of the study's own, and `label` and `group` name its columns.
    """
    file = find_study(name_or_file)
    study = read_settings(file, Study)
    source = study.data.overridden(None if data is None else Path(data), label, group)
    changes = {"data": source} | ({} if data is None else {"title": None})
    plan = make_plan(study.model_copy(update=changes), built_in=file.parent == BUILT_IN)
    workers = count_workers(jobs, plan.task_bytes, f"this study of {len(plan.data.y):,} rows")

    folder = Path("results", file.stem) if out is None else Path(out)
    table, kernels, report = (folder / n for n in ("results.csv", "kernels.json", "report.html"))
    store = prepare_folder(folder, [table, kernels, report])

    outcome = run_protocol(plan, Runner(store, workers, progress))
    write_table(outcome.results, table)
    write_json({"kernels": outcome.kernel_records()}, kernels)
    progress("Writing the report", 0, 1)
    # Every worker imports this module, and should not wait for Matplotlib.
    from qkfail.experiments.comparison.report import render_report

    write_atomically(report, render_report(outcome, file))
    progress("Writing the report", 1, 1)
    return FinishedStudy(outcome.results, summary(outcome), table, report)


def find_study(name_or_file: str | Path) -> Path:
    """The file of a built-in study, or the user's file."""
    built_in = {file.stem: file for file in sorted(BUILT_IN.glob("*.toml"))}
    if (name := str(name_or_file)) in built_in:
        return built_in[name]
    if not Path(name).is_file():
        raise InputError(
            f"{name!r} is neither a study file nor a built-in study ({', '.join(built_in)})"
        )
    return Path(name)
