"""The Abaqus histories of the open-hole plate. See data/CREDIT.md for their origin."""

from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from zipfile import ZipFile

import numpy as np

from qkfail.laminate.history import History
from qkfail.laminate.sampling import LabelledStrains, sample_histories


@cache
def open_hole_histories() -> tuple[History, ...]:
    """The 98 load paths, sorted by name, with stresses in MPa."""
    histories = []
    source = files("qkfail.laminate") / "data" / "StrainStressData.zip"
    with source.open("rb") as file, ZipFile(file) as archive:
        for member in sorted(name for name in archive.namelist() if name.endswith(".txt")):
            table = np.loadtxt(archive.read(member).splitlines(), delimiter=",", skiprows=1)
            histories.append(History(PurePosixPath(member).stem, table[:, :3], table[:, 3:]))
    return tuple(histories)


def load_open_hole(
    seed: int = 0,
    *,
    rule: str | None = None,
    threshold: float = 0.9,
    per_path: int = 20,
    recipe: str | None = None,
) -> LabelledStrains:
    """Labelled strains of the open-hole plate: `per_path` rows from each of its 98 load paths.

    A row has failed once the stiffness ratio has fallen below `threshold`, by the `rule` "minimum"
    (the paper's, and the default) or "dominant" (its authors' code). `recipe="authors"` repeats
    that code exactly, and so labels the last row of two unbroken paths as failed.
    """
    histories = open_hole_histories()
    return sample_histories(
        histories, seed, rule=rule, threshold=threshold, per_path=per_path, recipe=recipe
    )
