"""Training points on both sides of each path's failure, and settings chosen on held-out paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve

from qkfail.kernels import RBF, Kernel
from qkfail.laminate.envelope import margins_of
from qkfail.laminate.rays import Rays
from qkfail.laminate.search import Decision, first_failure, hull_facets
from qkfail.learning.solver import Machine, fit_path, require_psd

_MAX_POINTS = 2400
_PER_SIDE = 6
_SPAN = 0.35  # points lie within this share of the failure strain
_UNSAFE_WEIGHT = 2
_ORIGIN_WEIGHT = 100
_ENTRIES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Samples:
    """Scaled strains. The first is zero load, and belongs to no ray (-1)."""

    points: np.ndarray
    failed: np.ndarray
    ray: np.ndarray

    @property
    def limit(self) -> float:
        return 1.05 * float(np.linalg.norm(self.points, axis=1).max())


def sample(rays: Rays, scale: np.ndarray) -> Samples:
    """Evenly, since the rows that a solver writes crowd round the failure and teach little."""
    sides = (rays.safe > 0).sum() + np.isfinite(rays.failed).sum()
    count = int(np.clip(_MAX_POINTS // sides, 1, _PER_SIDE))
    offsets = _SPAN * (np.arange(count) + 0.5) / count if count > 1 else np.zeros(1)
    safe, failed = np.where(rays.is_bracketed, rays.strength, [rays.safe, rays.failed])
    lengths = np.hstack([np.outer(safe, 1 - offsets), np.outer(failed, 1 + offsets)])
    ray, column = np.nonzero((lengths > 0) & np.isfinite(lengths))
    points = rays.directions[ray] * lengths[ray, column, None] / scale
    return Samples(
        np.vstack([np.zeros(3), points]), np.append(False, column >= count), np.append(-1, ray)
    )


class Trainer:
    """One kernel's Gram matrix on the samples, shared by every fold and C."""

    def __init__(self, kernel: Kernel, spread: float, samples: Samples) -> None:
        self.kernel, self.spread, self._samples = kernel, spread, samples
        self.gram = kernel(spread * samples.points)
        require_psd(self.gram)

    def decisions(self, rows: np.ndarray, Cs: Sequence[float]) -> list[tuple[Machine, Decision]]:
        samples, gram = self._samples, self.gram[np.ix_(rows, rows)]
        weights = np.where(samples.ray[rows] < 0, _ORIGIN_WEIGHT, 1)
        machines = fit_path(gram, samples.failed[rows], Cs, weights=weights, checked=True)
        angles = self.spread * samples.points[rows]
        if self.kernel.is_exact:
            return [
                (
                    m,
                    partial(
                        _decide,
                        self.kernel,
                        self.spread,
                        angles[m.support],
                        -m.coef[0],
                        -m.intercept[0],
                    ),
                )
                for m in machines
            ]
        # A search takes 100,000 points, and each would cost a row of circuits. So the decision
        # values at the training points, which are known, are interpolated.
        values = -np.hstack([machine.decision_values(gram) for machine in machines])
        bump = RBF(1 / self.spread**2)
        fits = solve(bump(angles) + 1e-4 * np.eye(len(rows)), values, assume_a="pos")
        return [
            (machine, partial(_decide, bump, self.spread, angles, fit, 0.0))
            for machine, fit in zip(machines, fits.T, strict=True)
        ]


def _decide(
    kernel: Kernel,
    spread: float,
    centres: np.ndarray,
    coef: np.ndarray,
    bias: float,
    points: np.ndarray,
) -> np.ndarray:
    parts = np.array_split(points, -(-len(points) * len(centres) // _ENTRIES_AT_ONCE))
    return np.concatenate([kernel(spread * part, centres) @ coef for part in parts]) + bias


def held_out_strengths(
    trainer: Trainer,
    samples: Samples,
    folds: np.ndarray,
    loads: np.ndarray,
    load_folds: np.ndarray,
    Cs: Sequence[float],
) -> np.ndarray:
    """(Cs, loads): each load's reserve factor, from models that never saw its fold."""
    strengths = np.empty((len(Cs), len(loads)))
    for fold in np.unique(load_folds):
        rows, held = np.flatnonzero(folds != fold), load_folds == fold
        outside = (loads[held] @ hull_facets(samples.points[rows]).T).max(axis=1)
        for k, (_, decision) in enumerate(trainer.decisions(rows, Cs)):
            usage = first_failure(decision, loads[held], samples.limit)
            strengths[k, held] = margins_of(usage, outside).reserve_factor
    return strengths


def losses(strengths: np.ndarray, rays: Rays) -> np.ndarray:
    """Mean squared log errors, doubled where unsafe. An open bracket counts if contradicted."""
    nearest = np.where(rays.is_bracketed, rays.strength, strengths.clip(rays.safe, rays.failed))
    errors = np.log(strengths / nearest).clip(-1, 1)
    return (np.where(errors > 0, _UNSAFE_WEIGHT, 1) * errors**2).mean(axis=-1)
