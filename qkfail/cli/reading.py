"""The options that say how to read strains and histories, and where tables go."""

import io
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qkfail.cli.options import _option
from qkfail.errors import InputError

if TYPE_CHECKING:
    from qkfail.experiments.fitting.source import Reading
    from qkfail.files.export import OutColumn

Unit = Annotated[
    str | None, _option("--unit", "NAME", "strain, percent or microstrain, if no header says.")
]
Shear = Annotated[
    str | None, _option("--shear", "KIND", "engineering or tensor, for a column such as e12.")
]
Failed = Annotated[str | None, _option("--failed", "VALUE", "The label that means failed.")]
Cell = Annotated[
    str | None,
    _option("--cell", "W,H,T", "Width, height and thickness, for displacements and forces."),
]
Rule = Annotated[
    str | None, _option("--rule", "NAME", "Histories: minimum (the default) or dominant.")
]
Threshold = Annotated[
    float | None,
    _option("--threshold", "RATIO", "Histories fail below this stiffness ratio.  [default: 0.9]"),
]
Symmetry = Annotated[
    str | None, _option("--symmetry", "NAME", "quasi-isotropic, if the laminate is.")
]
Confidence = Annotated[
    float | None, _option("--confidence", "SHARE", "Of the lower bound.  [default: 0.95]")
]
TableOut = Annotated[
    Path | None,
    typer.Option("--out", "-o", metavar="FILE", help=".csv or .xlsx.  [default: standard output]"),
]


def reading_of(context: typer.Context) -> "Reading":
    from qkfail.experiments.fitting.source import Reading

    given = {field.name: context.params.get(field.name) for field in fields(Reading)}
    if (features := given["features"]) is not None:
        given["features"] = features.split(",")
    if (cell := given["cell"]) is not None:
        try:
            width, height, thickness = map(float, re.split("[,x]", cell))
        except ValueError:
            raise InputError(f"--cell takes three numbers, such as 30,30,1, not {cell!r}") from None
        given["cell"] = [width, height, thickness]
    return Reading(**given)


def deliver(columns: "Sequence[OutColumn]", out: Path | None, notes: Sequence[str]) -> None:
    from qkfail.files.export import csv_blocks, write_columns

    if out:
        write_columns(columns, out)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a redirected table is UTF-8 in any locale
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.writelines(csv_blocks(columns))
        sys.stdout.flush()
    for note in notes:
        typer.echo(note, err=True)
