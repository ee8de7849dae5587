"""`qkfail study`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

INTERRUPTED = 130


def study(
    name_or_file: Annotated[
        str,
        typer.Argument(metavar="NAME or FILE", help="quick, paper, noise, or a TOML study file."),
    ] = "quick",
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="DIR", help="Output folder.  [default: results/NAME]"),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Your labelled table, in place of the study's data."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The table's column of classes.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The table's column of groups to hold out whole."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", help="Processes to use.  [default: every core]"),
    ] = None,
    open_report: Annotated[
        bool | None,
        typer.Option("--open/--no-open", help="Open the report.  [default: on a terminal]"),
    ] = None,
) -> None:
    """Run a study; write results.csv and report.html.

    quick and paper compare kernels. noise follows one kernel through shots, devices and
    mitigation. Each runs on the open-hole data or on your table. Run the same command again to
    resume an interrupted study.
    """
    try:
        from qkfail.cli.progress import show_progress
        from qkfail.experiments import run_study

        with show_progress() as progress:
            done = run_study(
                name_or_file, out, data=data, label=label, group=group, jobs=jobs, progress=progress
            )
    except KeyboardInterrupt:
        message = "qkfail: interrupted. Finished tasks are kept: run the same command to resume."
        typer.echo(message, err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(f"{done.summary}\n\nReport:  {done.report}\nResults: {done.table}")
    if sys.stdout.isatty() if open_report is None else open_report:
        import webbrowser

        webbrowser.open(done.report.resolve().as_uri())
