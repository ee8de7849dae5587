"""Studies: their definitions, their runner and their reports."""

from qkfail.experiments.study import FinishedStudy, run_study

__all__ = ["FinishedStudy", "run_study"]
