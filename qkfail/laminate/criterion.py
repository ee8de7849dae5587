"""A failure criterion: failed or safe, by what margin, and how far that can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from qkfail.backends import Price
from qkfail.checks import one_of, positive_number, whole_number
from qkfail.circuits import HE2
from qkfail.errors import InputError
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.laminate.envelope import SYMMETRIES, Envelope, Margins, as_strains, folded, margins_of
from qkfail.laminate.rays import Rays, mirrored, rays_of
from qkfail.laminate.search import first_failure, hull_facets, tabulate
from qkfail.laminate.selection import Trainer, held_out_strengths, losses, sample

_NEAR_BEST = 1.03  # among settings this close in loss, the smallest C wins
_MAX_SIMULATED_WIDTH = 14


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each load path, the failure strain predicted without it over the one observed, less 1."""

    paths: np.ndarray
    errors: np.ndarray  # only paths with both safe and failed rows

    @property
    def median(self) -> float:
        return float(np.median(np.abs(self.errors))) if len(self.errors) else np.nan

    @property
    def worst_overestimate(self) -> float:
        return float(self.errors.max()) if len(self.errors) else np.nan


class FailureCriterion(ClassifierMixin, BaseEstimator):
    """The failure envelope of a laminate in (e11, e22, g12), with engineering shear.

    `kernel` is any kernel object, by default HE2 with 6 qubits and 2 layers. Strains are scaled so
    that the envelope spans +-1, and multiplied by a spread. The spread and C are chosen among
    `spreads` and `Cs`, on `folds` folds of whole load paths. `symmetry="quasi-isotropic"` says that
    flipping the shear, or swapping e11 and e22, changes nothing.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        symmetry: str | None = None,
        *,
        Cs: Sequence[float] = (1, 3, 10, 30, 100, 300, 1000),
        spreads: Sequence[float] = (0.7, 1.4, 2.0),
        folds: int = 5,
        seed: int = 0,
    ) -> None:
        self.kernel = kernel
        self.symmetry = symmetry
        self.Cs = Cs
        self.spreads = spreads
        self.folds = folds
        self.seed = seed

    def fit(self, X: ArrayLike, failed: ArrayLike, paths: ArrayLike | None = None) -> Self:
        """`paths` names each row's load path. Without it, rows in one direction are one path."""
        self.__dict__.pop("envelope_", None)  # a failed fit must not leave the last one answering
        problem = _Problem(self, X, failed, paths)
        trainer, C, strengths = problem.choose(problem.kernel, problem.spreads())
        samples, rays = problem.samples, problem.rays
        ((machine, self._decision),) = trainer.decisions(np.arange(len(samples.ray)), [C])
        self._limit, reach = samples.limit, hull_facets(samples.points)
        with np.errstate(divide="ignore"):
            overestimates = np.sort(np.log(strengths / rays.safe))
        known = rays.is_bracketed
        self.held_out_ = HeldOut(rays.names[known], (strengths / rays.strength - 1)[known])
        self.kernel_, self.spread_, self.C_, self.rays_ = problem.kernel, trainer.spread, C, rays
        self.duality_gap_, self.classes_ = machine.duality_gap, np.array([False, True])
        self.n_features_in_ = 3
        table = tabulate(self._decision, self._limit, reach)
        self.envelope_ = Envelope(problem.scale, table, reach, overestimates, self.symmetry)
        return self

    def price(self, X: ArrayLike, failed: ArrayLike, paths: ArrayLike | None = None) -> Price:
        """What `fit` still has to pay: one matrix. Predictions are free."""
        problem = _Problem(self, X, failed, paths)
        if not isinstance(problem.kernel, QuantumKernel) or problem.kernel.is_exact:
            return Price()
        return problem.kernel.price(problem.spreads()[0] * problem.samples.points)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Whether each load has failed, or lies beyond the data and so is not known to be safe."""
        return self.margins(X).failed

    def reserve_factor(self, X: ArrayLike, confidence: float | None = None) -> np.ndarray:
        """The load times this lies on the envelope. With a `confidence`, a lower bound on that."""
        return self.margins(X, confidence).reserve_factor

    def margins(self, X: ArrayLike, confidence: float | None = None) -> Margins:
        """The reserve factors, and which of them only reach the edge of the data."""
        check_is_fitted(self, "envelope_")
        return self.envelope_.margins(X, confidence)

    def search(self, X: ArrayLike) -> Margins:
        """As `margins`, by a direct search along each load's ray in place of the table. Slow."""
        check_is_fitted(self, "envelope_")
        envelope = self.envelope_
        loads = folded(as_strains(X), envelope.symmetry) / envelope.scale
        usage = first_failure(self._decision, loads, self._limit)
        return margins_of(usage, (loads @ envelope.reach.T).max(axis=1))


class _Problem:
    """The checked inputs of a fit: its rays, their scale, the training points and the folds."""

    def __init__(
        self, criterion: FailureCriterion, X: ArrayLike, failed: ArrayLike, paths: ArrayLike | None
    ) -> None:
        kernel = QuantumKernel(HE2(6, 2)) if criterion.kernel is None else criterion.kernel
        if not isinstance(kernel, Kernel):
            raise InputError(f"kernel must be an object such as QuantumKernel(...), not {kernel!r}")
        self.kernel: Kernel = clone(kernel)
        self._Cs, self._spreads = (
            _ascending(criterion.Cs, "Cs"),
            _ascending(criterion.spreads, "spreads"),
        )
        symmetry = one_of(criterion.symmetry, "symmetry", SYMMETRIES)
        self.rays = rays = rays_of(X, failed, paths)
        taught = mirrored(rays) if symmetry else rays
        extent = np.abs(taught.directions * taught.strength[:, None]).max(axis=0)
        self.scale = np.where(extent > 0.05 * extent.max(), extent, extent.max())
        self.samples = sample(taught, self.scale)

        # Paths in one direction, or in mirrored ones, share a fold, or they would leak.
        both = Rays(
            *map(np.concatenate, zip(vars(rays).values(), vars(taught).values(), strict=True))
        )
        classes, count = both.classes(symmetry), whole_number(criterion.folds, "folds", minimum=2)
        breaking = np.bincount(classes, np.isfinite(both.failed)) > 0
        if breaking.sum() < count:
            raise InputError(
                f"failure is seen in only {breaking.sum()} different load directions, and "
                f"{count} folds need at least {count}: add load paths"
            )
        rng = np.random.default_rng(whole_number(criterion.seed, "seed", minimum=0))
        fold = np.argsort(np.argsort(rng.random(len(breaking)) - breaking))[classes] % count
        self._ray_folds, self._folds = (
            fold[: len(rays)],
            np.append(fold[len(rays) :], -1)[self.samples.ray],
        )

    def spreads(self) -> list[float]:
        """Those to try. A measured kernel gets one, chosen without noise where that can be done."""
        kernel = self.kernel
        if kernel.is_exact:
            return self._spreads
        if (
            isinstance(kernel, QuantumKernel)
            and kernel.embedding.template(3).width <= _MAX_SIMULATED_WIDTH
        ):
            twin = clone(kernel).set_params(backend=None, scheme=None)
            return [self.choose(twin, self._spreads)[0].spread]
        return [self._spreads[len(self._spreads) // 2]]

    def choose(self, kernel: Kernel, spreads: list[float]) -> tuple[Trainer, float, np.ndarray]:
        """The best setting, and the length at which it puts each path's failure when held out."""
        trainers = [Trainer(kernel, spread, self.samples) for spread in spreads]
        loads = self.rays.directions / self.scale
        strengths = np.array(
            [
                held_out_strengths(
                    trainer, self.samples, self._folds, loads, self._ray_folds, self._Cs
                )
                for trainer in trainers
            ]
        )
        loss = losses(strengths, self.rays)
        column = int(np.argmax((loss <= _NEAR_BEST * loss.min()).any(axis=0)))
        row = int(loss[:, column].argmin())
        return trainers[row], self._Cs[column], strengths[row, column]


def _ascending(values: Sequence[float], name: str) -> list[float]:
    if not len(listed := np.ravel(values).tolist()):
        raise InputError(f"{name} is empty")
    return sorted({positive_number(value, f"each of {name}") for value in listed})
