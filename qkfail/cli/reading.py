"""The options that say how to read strains and histories."""

import re
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated

import typer

from qkfail.cli.options import option
from qkfail.errors import InputError

if TYPE_CHECKING:
    from qkfail.experiments.fitting.source import Reading

Confidence = Annotated[
    float | None, option("--confidence", "SHARE", "Of the lower bound.  [default: 0.95]")
]
Unit = Annotated[
    str | None, option("--unit", "NAME", "strain, percent or microstrain, if no header says.")
]
Shear = Annotated[
    str | None, option("--shear", "KIND", "engineering or tensor, for a column such as e12.")
]
HISTORIES = {
    "unit": Unit,
    "shear": Shear,
    "cell": Annotated[
        str | None,
        option("--cell", "W,H,T", "Width, height and thickness, for displacements and forces."),
    ],
    "rule": Annotated[
        str | None, option("--rule", "NAME", "Histories: minimum (the default) or dominant.")
    ],
    "threshold": Annotated[
        float | None,
        option(
            "--threshold", "RATIO", "Histories fail below this stiffness ratio.  [default: 0.9]"
        ),
    ],
}
CRITERION = {
    "symmetry": Annotated[
        str | None, option("--symmetry", "NAME", "quasi-isotropic, if the laminate is.")
    ],
    "failed": Annotated[str | None, option("--failed", "VALUE", "The label that means failed.")],
} | HISTORIES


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
