"""What a model file holds: a failure criterion or a classifier, and where it came from."""

import platform
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import as_points
from qkfail.errors import InputError
from qkfail.files.models.migrations import carried_over
from qkfail.files.strains.units import Convention
from qkfail.laminate.envelope import Envelope, Margins
from qkfail.memory import by_blocks

if TYPE_CHECKING:
    from qkfail.kernels import Kernel
    from qkfail.laminate import FailureCriterion
    from qkfail.learning import KernelSVC
    from qkfail.learning.solver import Machine

_SLACK = 0.25  # of a feature's training range, on either side of it


def provenance_of(**facts: Any) -> dict[str, Any]:
    """The given facts about a fit, with the date and the libraries' versions."""
    from importlib import metadata

    libraries = ("qkfail", "qiskit", "numpy", "scipy", "scikit-learn")
    versions = {name: metadata.version(name) for name in libraries}
    return facts | {
        "fitted": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {"python": platform.python_version()},
    }


@dataclass(frozen=True, eq=False)
class CriterionModel:
    """A fitted `FailureCriterion` as a model file holds it. It predicts with NumPy alone.

    Attributes
    ----------
    envelope : Envelope
        The failure surface, with its held-out errors.
    failures : ndarray of shape (paths, 3)
        The strain at which each load path failed.
    last_safe, first_failed : ndarray of shape (paths, 3)
        For load paths with only safe rows the last one, and with only failed rows the first.
    convention : Convention
        How the training table wrote its strains.
    provenance : dict
        The data, settings and library versions of the fit.

    Examples
    --------
    >>> from qkfail import RBF
    >>> from qkfail.laminate import FailureCriterion
    >>> X = np.random.default_rng(0).normal(0, 0.005, (100, 3))
    >>> failed = np.linalg.norm(X, axis=1) > 0.008
    >>> model = CriterionModel.of(FailureCriterion(RBF(), Cs=[30], spreads=[1]).fit(X, failed))
    >>> model.predict([[0.002, 0, 0], [0.02, 0, 0]])
    array([False,  True])
    """

    envelope: Envelope
    failures: np.ndarray
    last_safe: np.ndarray
    first_failed: np.ndarray
    convention: Convention = field(default_factory=Convention)
    provenance: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        criterion: "FailureCriterion",
        convention: Convention | None = None,
        plate: ArrayLike = (),
        **origin: Any,
    ) -> Self:
        """Take from a fitted criterion all that prediction needs.

        Parameters
        ----------
        criterion : FailureCriterion
        convention : Convention, optional
            How the training table wrote its strains. By default, plain with engineering shear.
        plate : array-like, optional
            If the criterion covers a family of plates, the further inputs of the one to keep.
        **origin
            Facts to add to `provenance`.

        Returns
        -------
        CriterionModel
        """
        from qkfail.files.models.kernel_records import record_of

        if not hasattr(criterion, "rays_"):
            raise InputError("the criterion is not fitted yet")
        if not hasattr(criterion, "envelope_") and not np.size(plate):
            raise InputError("a model file holds the criterion of one plate, not of a family")
        rays, held_out = criterion.rays_, criterion.held_out_
        kernel = {"class": type(criterion.kernel_).__name__}
        with suppress(InputError):  # an envelope predicts without its kernel, so any will do
            kernel = record_of(criterion.kernel_)
        settings = criterion.get_params(deep=False)
        del settings["kernel"]
        provenance = provenance_of(
            **origin,
            kernel=kernel,
            settings={name: np.asarray(value).tolist() for name, value in settings.items()}
            | {"C": criterion.C_, "spread": criterion.spread_},
            held_out=dict(zip(map(str, held_out.paths), held_out.errors.tolist(), strict=True)),
            outliers=[str(name) for name in criterion.outliers_],
        )
        envelope = criterion.surface_.envelope(plate) if np.size(plate) else criterion.envelope_
        own = rays[criterion.surface_.scaling.is_same(rays.plates, plate)]
        failures, safe = own.points[own.is_bracketed], own.points[np.isinf(own.failed)]
        bracketed = set(map(tuple, failures.tolist()))
        seen = envelope.seen_failures
        failed = seen[[tuple(row) not in bracketed for row in seen.tolist()]]
        return cls(envelope, failures, safe, failed, convention or Convention(), provenance)

    def margins(self, X: ArrayLike, confidence: float | None = None) -> Margins:
        """Give each load's reserve factor, and whether that is only a lower bound.

        Parameters
        ----------
        X, confidence
            As for `reserve_factor`.

        Returns
        -------
        Margins
        """
        return self.envelope.margins(X, confidence)

    def verdicts(self, X: ArrayLike, confidence: float | None = 0.95) -> np.ndarray:
        """Call each load safe, uncertain or failed.

        Parameters
        ----------
        X : array-like of shape (loads, 3)
            The strains e11, e22 and g12.
        confidence : float or None, default 0.95
            The confidence of the bound. If it is None, or not `supported`, only zero load is safe.

        Returns
        -------
        numpy.ndarray of str
            "safe", "uncertain" or "failed", as from `FailureCriterion.verdicts`.
        """
        return self.envelope.verdicts(X, confidence)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Tell whether each load fails, by the best estimate.

        Parameters
        ----------
        X : array-like of shape (loads, 3)
            The strains e11, e22 and g12.

        Returns
        -------
        ndarray of bool
        """
        return self.margins(X).failed

    def reserve_factor(self, X: ArrayLike, confidence: float | None = None) -> np.ndarray:
        """Give the factor by which each load can grow before it fails.

        Parameters
        ----------
        X : array-like of shape (loads, 3)
            The strains e11, e22 and g12.
        confidence : float, optional
            For the bound at this confidence, in place of the best estimate.

        Returns
        -------
        ndarray of shape (loads,)
        """
        return self.margins(X, confidence).reserve_factor

    def supported(self, confidence: float) -> float | None:
        """Check that enough load paths were held out for a bound.

        Parameters
        ----------
        confidence : float

        Returns
        -------
        float or None
            `confidence`, or None if there were too few.
        """
        return confidence if self.envelope.supports(confidence) else None


@dataclass(frozen=True, eq=False)
class ClassifierModel:
    """A fitted `KernelSVC` as a model file holds it, with one machine for each pair of classes.

    Attributes
    ----------
    features, classes : list
        The names of the columns, in order, and the labels.
    kernel_record : dict
        The `kernel` as JSON values.
    offset, factor : ndarray of shape (features,)
        The kernel sees `(X - offset) * factor`.
    points : ndarray of shape (rows, features)
        All training points, scaled, since a scheme may depend on them all.
    support, coef, intercept : ndarray
        The indices of the support vectors, and their weights and the intercept for each pair.
    row_sums : ndarray
        The training matrix's row sums, to recognise it by. Empty if new rows do not depend on it.
    provenance : dict
        The data, settings and library versions of the fit.

    Examples
    --------
    >>> from qkfail import RBF, KernelSVC
    >>> model = ClassifierModel.of(KernelSVC(RBF()).fit([[0], [1]], ["low", "high"]))
    >>> model.outside([[0.5], [9]])
    {1: "'x0' is far outside its training range of 0 to 1"}
    """

    features: list[str]
    classes: list[Any]
    kernel_record: dict[str, Any]
    offset: np.ndarray
    factor: np.ndarray
    points: np.ndarray
    support: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    row_sums: np.ndarray
    provenance: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, svc: "KernelSVC", **known: Any) -> Self:
        """Take from a fitted classifier all that prediction needs.

        Parameters
        ----------
        svc : KernelSVC
        **known
            Attributes that the estimator cannot tell, such as `offset` and `factor`.

        Returns
        -------
        ClassifierModel
        """
        from qkfail.files.models.kernel_records import storable

        if not hasattr(svc, "kernel_"):
            raise InputError("the classifier is not fitted yet")
        if svc.adaptive is not None:
            raise InputError("a model file cannot hold a matrix that was topped up adaptively")
        kernel, machine, points = svc.kernel_, svc._machine, svc._points
        record, count = known.get("kernel_record") or storable(kernel, points), points.shape[1]
        rests_on_matrix = not kernel.is_pointwise
        fields = {
            "features": list(map(str, svc._columns)) or [f"x{i}" for i in range(count)],
            "classes": machine.classes.tolist(),
            "kernel_record": record,
            "offset": np.zeros(count),
            "factor": np.ones(count),
            "row_sums": kernel(points).sum(axis=1) if rests_on_matrix else np.empty(0),
            "provenance": provenance_of(settings={"C": float(svc.C)}),
        }
        solution = {name: getattr(machine, name) for name in ("support", "coef", "intercept")}
        return cls(points=points, **solution, **fields | known)

    @cached_property
    def kernel(self) -> "Kernel":
        """The rebuilt kernel. A paid backend needs its budget and its ledger set to predict."""
        from qkfail.files.models.kernel_records import rebuild

        try:
            return rebuild(self.kernel_record)
        except Exception as error:  # including the OpenQASM parser's, which share no base class
            raise InputError(f"the model's kernel cannot be rebuilt ({error!r:.100})") from None

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of each row.

        Parameters
        ----------
        X : array of shape (rows, features)
            In the units of the training table.

        Returns
        -------
        array of shape (rows,)

        Raises
        ------
        InputError
            If a row lies far outside the training range. `outside` finds such rows.
        """
        if far := self.outside(X):
            row = min(far)
            raise InputError(
                f"{len(far):,} rows get no label, such as row {row}, where {far[row]}",
                "leave out those that model.outside(X) names, or train on data that covers them",
            )
        values = self._first_over_second(X)
        return self._machine.elect(values)

    def outside(self, X: ArrayLike) -> dict[int, str]:
        """Find the rows that lie too far from the training data to be given a class.

        A circuit's angles wrap round and an RBF fades, so a class there would be arbitrary. A
        value is too far if it passes the training range by more than a quarter of that range.

        Parameters
        ----------
        X : array of shape (rows, features)
            In the units of the training table.

        Returns
        -------
        dict
            For the index of each such row, the reason in words.
        """
        rows = self._checked(X)
        # A column that was constant in training has the factor 0, and its value as the offset.
        ends = np.array([self.points.min(axis=0), self.points.max(axis=0)])
        low, high = self.offset + ends / np.where(self.factor, self.factor, 1)
        slack = _SLACK * (high - low) + 1e-9 * np.maximum(np.abs(low), np.abs(high))
        is_far = (rows < low - slack) | (rows > high + slack)
        reasons = [
            f"{name!r} is far outside its training range of {least:.6g} to {most:.6g}"
            for name, least, most in zip(self.features, low, high, strict=True)
        ]
        far = np.flatnonzero(is_far.any(axis=1)).tolist()
        return {row: "; ".join(compress(reasons, is_far[row])) for row in far}

    def pair_values(self, X: ArrayLike) -> np.ndarray:
        """The decision value of each pair of classes, with the sign of `decision_function`.

        Parameters
        ----------
        X : array of shape (rows, features)
            In the units of the training table. The training range is not checked.

        Returns
        -------
        array of shape (rows, pairs)
            With two classes, positive for `classes[1]`. With more, positive for the first class
            of each pair, in the order (0, 1), (0, 2), ..., (1, 2), ...
        """
        values = self._first_over_second(X)
        return -values if len(self.classes) == 2 else values

    def _checked(self, X: ArrayLike) -> np.ndarray:
        if (points := as_points(X)).shape[1] != len(self.features):
            raise InputError(f"X must have the columns {self.features}, but has {points.shape[1]}")
        if (names := list(map(str, getattr(X, "columns", self.features)))) != self.features:
            raise InputError(f"X has the columns {names}, but the model's are {self.features}")
        return points

    def _first_over_second(self, X: ArrayLike) -> np.ndarray:
        points, machine = self._checked(X), self._machine
        values = by_blocks(
            lambda part: self.kernel.columns(part, self.points, machine.support) @ machine.coef.T,
            (points - self.offset) * self.factor,
            len(self.points),
        )
        return values + machine.intercept

    @cached_property
    def _machine(self) -> "Machine":
        """The training matrix is found again first, since a scheme uses it to estimate new rows."""
        from qkfail.learning.solver import Machine

        classes, size = np.array(self.classes), len(self.points)
        machine = Machine(classes, self.support, self.coef, self.intercept, 0.0, size)
        kernel: Any = self.kernel
        if not len(self.row_sums):
            return machine
        if kernel.is_paid and kernel.price(self.points).circuits:
            raise InputError(
                "the ledger does not hold this model's training matrix",
                "give the --ledger that it was fitted with",
            )
        return carried_over(machine, self.row_sums, kernel(self.points))
