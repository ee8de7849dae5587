"""Making load histories with the finite-element model, and keeping them in a folder."""

from qkfail.experiments.simulate.folder import recorded_specimen
from qkfail.experiments.simulate.paths import SimulatedPath, simulate
from qkfail.experiments.simulate.refinement import Refinement, check_refinement
from qkfail.experiments.simulate.specimen_file import read_specimen

__all__ = [
    "Refinement",
    "SimulatedPath",
    "check_refinement",
    "read_specimen",
    "recorded_specimen",
    "simulate",
]
