"""A study from its file to its report."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pandas as pd

from qkfail.errors import InputError
from qkfail.experiments.definition import Kind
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
    kind = read_settings(file, Kind).kind

    def part(name: str) -> ModuleType:
        """Every kind of study is a package with the same parts, each loaded when it is needed."""
        return import_module(f"qkfail.experiments.{kind}.{name}")

    study = read_settings(file, part("definition").Study)
    source = study.data.overridden(None if data is None else Path(data), label, group)
    changes = {"data": source} | ({} if data is None else {"title": None})
    plan = part("plan").make_plan(
        study.model_copy(update=changes), built_in=file.parent == BUILT_IN
    )
    workers = count_workers(jobs, plan.task_bytes, f"this study of {len(plan.data.y):,} rows")

    folder = Path("results", file.stem) if out is None else Path(out)
    table, kernels, report = (folder / n for n in ("results.csv", "kernels.json", "report.html"))
    trains_kernels = kind == "comparison"
    store = prepare_folder(folder, [table, report] + [kernels] * trains_kernels)

    outcome = part("protocol").run_protocol(plan, Runner(store, workers, progress))
    write_table(outcome.results, table)
    if trains_kernels:
        write_json({"kernels": outcome.kernel_records()}, kernels)
    progress("Writing the report", 0, 1)
    write_atomically(report, part("report").render_report(outcome, file))
    progress("Writing the report", 1, 1)
    return FinishedStudy(outcome.results, part("findings").summary(outcome), table, report)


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
