"""The options that several commands share.

`qkfail.experiments.choices` reads their values.
"""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from qkfail.experiments.choices import Measuring

DEFAULT_KERNEL = "he2:6x3"


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


Kernel = Annotated[
    str | None,
    _option(
        "--kernel",
        "NAME",
        f"Such as iqp:4x2, rbf:0.1 or a .qasm file.  [default: {DEFAULT_KERNEL}]",
    ),
]
Backend = Annotated[
    str | None,
    _option(
        "--backend",
        "NAME",
        "Such as shots:1024, emulator:fez:1024, aer:fez:1024, ibm:fez:1024 or a .toml profile.",
    ),
]
Bandwidth = Annotated[
    float | None, _option("--bandwidth", "FACTOR", "Multiply the angles by this.  [default: 1]")
]
Seed = Annotated[
    int | None, _option("--seed", "N", "Seed of the shots.  [default: the profile's, or 0]")
]
ThetaSeed = Annotated[
    int | None, _option("--theta-seed", "N", "Seed of the circuit's own angles.  [default: 0]")
]
Readout = Annotated[
    str | None,
    _option(
        "--readout", "METHOD", "A device's readout correction: exact, m3 or none.  [default: exact]"
    ),
]
Repair = Annotated[
    str | None,
    _option("--repair", "METHOD", "floor, threshold, tikhonov, nearest or none.  [default: floor]"),
]
Depolarizing = Annotated[
    str | None,
    _option("--depolarizing", "METHOD", "single, average, split or none.  [default: none]"),
]
Shots = Annotated[
    int | None, _option("--shots", "N", "For each circuit, in place of the backend's.")
]
Packed = Annotated[
    bool, typer.Option("--packed", help="Emulator: rehearse the packed plan of a real device.")
]
Scheme = Annotated[
    str | None,
    _option(
        "--scheme",
        "NAME",
        "Which circuits to run: all-pairs (the default), anchors:250, landmarks:32, "
        "random-bases:81, projected or bit-flips.",
    ),
]
MaxError = Annotated[
    float | None, _option("--max-error", "RMSE", "The kernel error above which a scheme refuses.")
]

MaxSeconds = Annotated[
    float | None,
    _option(
        "--max-seconds",
        "S",
        "IBM: the cap on the ledger's QPU time in 28 days. Nothing is sent without it.",
    ),
]
Ledger = Annotated[
    str | None,
    _option(
        "--ledger",
        "FILE",
        "IBM: the record of jobs.  [default: $QKFAIL_LEDGER or ~/.qkfail/ledger.sqlite]",
    ),
]
Instance = Annotated[
    str | None, _option("--instance", "NAME", "IBM: its name or CRN.  [default: the account's]")
]
NoWait = Annotated[
    bool, typer.Option("--no-wait", help="IBM: submit and leave. The same command collects later.")
]

Against = Annotated[
    Path | None,
    _option("--against", "TRAINING_TABLE", "Give the rows of TABLE against these points."),
]
Features = Annotated[str | None, _option("--features", "A,B,...", "The columns to use, in order.")]
Scale = Annotated[
    bool, typer.Option("--scale", help="Scale each column to [0, pi] on the training points.")
]
Stderr = Annotated[
    Path | None,
    _option("--stderr", "FILE", "Also write the entries' standard errors, before repair."),
]

Data = Annotated[
    Path | None, _option("--data", "TABLE", "Your labelled table, in place of the study's data.")
]
Label = Annotated[str | None, _option("--label", "COLUMN", "The table's column of classes.")]
Group = Annotated[
    str | None, _option("--group", "COLUMN", "The table's column of groups to hold out whole.")
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", metavar="N", help="Processes to use.  [default: every core]"),
]
Cluster = Annotated[
    str | None, _option("--cluster", "ADDRESS", "Run on the workers of this Dask scheduler.")
]
Open = Annotated[
    bool | None,
    typer.Option("--open/--no-open", help="Open the report.  [default: on a terminal]"),
]


def measuring(context: typer.Context) -> "Measuring":
    """The command's options that are named like the fields of `Measuring`."""
    from qkfail.experiments.choices import Measuring

    given = dict(context.params)
    given |= {"wait": 0 if given["no_wait"] else None, "packed": given["packed"] or None}
    return Measuring(**{field.name: given[field.name] for field in fields(Measuring)})
