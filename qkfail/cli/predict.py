"""`qkfail predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from qkfail.cli import options, reading
from qkfail.errors import InputError


def predict(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="From qkfail fit.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Your rows: CSV, TSV or xlsx.")],
    out: reading.TableOut = None,
    confidence: reading.Confidence = None,
    unit: reading.Unit = None,
    shear: reading.Shear = None,
    max_seconds: options.MaxSeconds = None,
    ledger: options.Ledger = None,
    instance: options.Instance = None,
    no_wait: options.NoWait = False,
) -> None:
    """Add a model's answers to your table.

    A failure criterion adds failed (1 or 0), reserve_factor, is_lower_bound (1 where the data ends
    before any failure) and reserve_factor_95, a lower bound. An ordinary classifier adds label.
    """
    from qkfail.experiments.fitting.predictions import predict_failure, predict_labels
    from qkfail.files import CriterionModel, load_model
    from qkfail.files.export import TABLE_SUFFIXES, check_output

    if out:
        check_output(out, [model_file, table], TABLE_SUFFIXES)
    model = load_model(model_file)
    account = {"max_seconds": max_seconds, "ledger": ledger, "instance": instance}
    if isinstance(model, CriterionModel):
        _refuse("a failure criterion, which needs no device", **account, no_wait=no_wait or None)
        found = predict_failure(model, table, confidence, unit, shear)
    else:
        from qkfail.cli.watch import ledger_of, watching

        _refuse("an ordinary classifier", confidence=confidence, unit=unit, shear=shear)
        backend: Any = getattr(model.kernel, "backend", None)
        if ledger_of(backend) is None:
            _refuse("a model that needs no device", **account, no_wait=no_wait or None)
        else:
            backend.set_params(**account, wait=0 if no_wait else None)
        with watching(ledger_of(backend)):
            found = predict_labels(model, table)
    reading.deliver(found.columns, out, found.notes)


def _refuse(subject: str, **given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {subject}")
