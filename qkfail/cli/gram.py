"""`qkfail gram`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from qkfail.cli import options


def gram(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Your points: CSV, TSV or xlsx.")],
    kernel: options.Kernel = "he2:6x3",
    backend: options.Backend = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FILE", help=".npy or .csv.  [default: CSV on standard output]"
        ),
    ] = None,
    stderr: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Also write the entries' standard errors, before repair."
        ),
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="TRAINING_TABLE", help="Give the rows of TABLE against these points."),
    ] = None,
    features: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The columns to use, in order.")
    ] = None,
    scale: Annotated[
        bool, typer.Option("--scale", help="Scale each column to [0, pi] on the training points.")
    ] = False,
    bandwidth: options.Bandwidth = None,
    seed: options.Seed = None,
    theta_seed: options.ThetaSeed = 0,
    readout: options.Readout = None,
    repair: options.Repair = None,
    depolarizing: options.Depolarizing = None,
) -> None:
    """Compute one kernel matrix from a table.

    The values are used as angles, with no scaling unless you ask for it. A summary of the shots
    and of what repair changed goes to standard error.
    """
    from qkfail.experiments.choices import make_kernel
    from qkfail.experiments.gram import compute_gram
    from qkfail.experiments.matrix_files import check_outputs, write_csv, write_matrix

    check_outputs([path for path in (out, stderr) if path], [p for p in (table, against) if p])
    chosen = make_kernel(
        kernel,
        backend,
        theta_seed=theta_seed,
        bandwidth=bandwidth,
        seed=seed,
        readout=readout,
        repair=repair,
        depolarizing=depolarizing,
    )
    found = compute_gram(
        chosen,
        table,
        against,
        features=None if features is None else features.split(","),
        scale=scale,
        allow_flat=bandwidth is not None,
    )
    if out:
        write_matrix(found.values, out)
    if stderr:
        write_matrix(found.stderr, stderr)
    if not out:
        write_csv(found.values, sys.stdout)
    typer.echo(found.summary, err=True)
