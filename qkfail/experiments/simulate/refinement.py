"""How much the failure strains change when the elements are halved."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qkfail.errors import prefixed
from qkfail.experiments.simulate.folder import claim
from qkfail.experiments.simulate.paths import SimulatedPath, solve, workers_for
from qkfail.experiments.tasks import OnProgress, Runner, quietly
from qkfail.laminate.fem import Specimen
from qkfail.laminate.fem.directions import grid_points

_DIRECTIONS = [(1, 0, 0), (-1, 0, 0), (0, 0, 1), (1, 1, 0), (-1, -1, 0)]


@dataclass(frozen=True, eq=False)
class Refinement:
    """The same paths on the specimen's mesh (`coarse`) and on that of `finer` (`fine`)."""

    finer: Specimen
    coarse: list[SimulatedPath]
    fine: list[SimulatedPath]

    @property
    def strengths(self) -> np.ndarray:
        """Each path's two failure strains, as lengths: NaN where it did not fail or converge."""
        strains = [[path.failure_strain for path in paths] for paths in (self.coarse, self.fine)]
        return np.transpose(
            [[np.nan if each is None else np.linalg.norm(each) for each in row] for row in strains]
        )


def refined(specimen: Specimen) -> Specimen:
    with prefixed("with elements of half the size, "):
        return replace(specimen, element_size=specimen.element_size / 2)


def check_refinement(
    specimen: Specimen,
    folder: str | os.PathLike[str],
    directions: ArrayLike | None = None,
    *,
    jobs: int | None = None,
    progress: OnProgress | None = None,
) -> Refinement:
    """By default under uniaxial, shear and equal biaxial strain.

    The runs are remembered in the specimen's `folder`, but add no history to it.
    """
    points = grid_points(_DIRECTIONS if directions is None else directions)
    stages = {"This mesh": specimen, "Finer mesh": refined(specimen)}
    workers = {stage: workers_for(stages[stage], len(points), jobs) for stage in stages}
    store, report = claim(Path(folder), specimen), progress or quietly
    coarse, fine = (
        solve(stages[stage], points, Runner(store, workers[stage], report), stage)
        for stage in stages
    )
    return Refinement(stages["Finer mesh"], coarse, fine)
