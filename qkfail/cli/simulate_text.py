"""What `qkfail simulate` prints."""

import math
from collections import Counter

from qkfail.cli.tables import columns
from qkfail.experiments.simulate import Refinement, SimulatedPath
from qkfail.laminate.fem import Specimen


def summary(specimen: Specimen, paths: list[SimulatedPath]) -> str:
    counts = Counter(path.status for path in paths)
    strains = [math.hypot(*s) for path in paths if (s := path.failure_strain) is not None]
    rows = [
        ("Specimen", str(specimen)),
        (
            "Mesh",
            f"{specimen.grid().elements:,} elements, {specimen.element_size:g} mm at the hole",
        ),
        ("Paths", f"{len(paths):,}"),
    ]
    if (runs := len({path.run for path in paths})) < len(paths):
        rows[-1] = "Paths", f"{len(paths):,}, of which {len(paths) - runs:,} are mirror images"
    if strains:
        span = " to ".join(dict.fromkeys(f"{pick(strains):.2%}" for pick in (min, max)))
        rows.append(("Failed", f"{counts['failed']:,}, at a strain of {span}"))
    if counts["unbroken"]:
        rows.append(
            ("Unbroken", f"{counts['unbroken']:,}, at max_strain = {specimen.max_strain:g}")
        )
    if counts["unconverged"]:
        rows.append(("Unconverged", f"{counts['unconverged']:,}, not written"))
    return columns(rows, "<<")


def refinement(specimen: Specimen, check: Refinement) -> str:
    meshes = [f"{each.grid().elements:,} elements" for each in (specimen, check.finer)]
    rows = [("Failure strain along", *meshes, "Change")]
    for coarse, fine, (before, after) in zip(
        check.coarse, check.fine, check.strengths, strict=True
    ):
        along = ", ".join(f"{part:g}" for part in coarse.direction / abs(coarse.direction).max())
        first = coarse.status if math.isnan(before) else f"{before:.3%}"
        second = fine.status if math.isnan(after) else f"{after:.3%}"
        change = "-" if math.isnan(before + after) else f"{after / before - 1:+.0%}"
        rows.append((along, first, second, change))
    return columns(rows, "<>>>")
