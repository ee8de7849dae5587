"""An ordinary classifier: scaling and a `KernelSVC`, with settings chosen by cross-validation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qkfail.errors import InputError
from qkfail.experiments.data import dataset_of, fit_scaling
from qkfail.experiments.fitting.source import OtherData
from qkfail.experiments.scoring import (
    Points,
    best_penalty,
    score_folds,
    score_test,
    tested_interval,
)
from qkfail.experiments.splits import SplitSettings, make_splits
from qkfail.files import ClassifierModel
from qkfail.files.kernel_records import ACCOUNT_SETTINGS, rebuild, storable
from qkfail.files.models import provenance_of
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.laminate.selection import exact_twin
from qkfail.learning import KernelSVC
from qkfail.learning.solver import require_psd
from qkfail.learning.solver.machine import solver_bytes
from qkfail.memory import require_memory

_CS = [0.1, 1.0, 10.0, 100.0, 1e3, 1e4]
_SPREADS = (1.0, 0.5, 0.25)


@dataclass(eq=False)
class ClassifierJob:
    """Settings are chosen without the test rows. The model is then fitted to all rows."""

    data: OtherData
    kernel: Kernel

    def __post_init__(self) -> None:
        table, size = self.data.table, len(self.data.table.X)
        require_memory(24 * size**2 + solver_bytes(size), f"an SVM on {size:,} rows", "use fewer")
        self._dataset = dataset_of(self.data.origin["name"], table)
        try:
            self._split = make_splits(self._dataset, SplitSettings(), seed=0)[-1]
        except InputError as error:
            raise InputError(str(error).replace("lower splits.folds, or ", "")) from None
        self._scaling = fit_scaling(table.X, angles=isinstance(self.kernel, QuantumKernel))
        self._scaled = self._scaling(table.X)
        # What is fitted is the kernel as a file gives it back, so that even its shots repeat.
        self._record, own = storable(self.kernel, self._scaled), self.kernel.get_params()
        account = [f"backend__{name}" for name in ACCOUNT_SETTINGS]
        self.kernel = rebuild(self._record).set_params(**{k: own[k] for k in account if k in own})

    @cached_property
    def spread(self) -> float:
        """A measured kernel is paid for once, so its spread is chosen without noise."""
        if (kernel := exact_twin(self.kernel, self._scaled.shape[1])) is None:
            return _SPREADS[1]
        return max(_SPREADS, key=lambda spread: self._best(kernel(spread * self._scaled))[1])

    def points(self) -> np.ndarray:
        return (self.data.table.X - self._scaling.offset) * (self.spread * self._scaling.factor)

    def run(self) -> tuple[ClassifierModel, list[str]]:
        table, split, points = self.data.table, self._split, self.points()
        self.kernel.check_before_measuring(points)
        gram = self.kernel(points)
        C = self._best(gram)[0]
        (scores,) = score_test(
            gram[np.ix_(split.train, split.train)],
            gram[np.ix_(split.test, split.train)],
            self._part(split.train),
            self._part(split.test),
            np.arange(len(split.train)),
            [C],
        )
        del gram
        accuracy, (low, high) = scores["accuracy"], tested_interval(self._dataset, split, scores)
        held_out = {"error": 1 - accuracy, "interval": [1 - high, 1 - low], "rows": len(split.test)}
        provenance = provenance_of(
            data=self.data.origin, settings={"C": C, "spread": self.spread}, held_out=held_out
        )
        model = ClassifierModel.of(
            KernelSVC(self.kernel, C).fit(points, table.y),
            features=list(table.feature_names),
            kernel_record=self._record,
            offset=self._scaling.offset,
            factor=self.spread * self._scaling.factor,
            provenance=provenance,
        )
        whole = f", in whole groups of {table.group_name!r}" * (table.groups is not None)
        return model, [
            f"Ordinary classifier of {table.label_name!r} ({len(model.classes)} classes) from "
            f"{len(points):,} rows of {', '.join(table.feature_names)}.",
            f"Held-out error: {1 - accuracy:.1%} (95% interval {1 - high:.1%} to {1 - low:.1%}), "
            f"on {len(split.test):,} rows{whole}.",
        ]

    def _best(self, gram: np.ndarray) -> tuple[float, float]:
        require_psd(gram)
        train = self._split.train
        block = gram[np.ix_(train, train)]
        folds = score_folds(block, block, self._part(train), self._split.folds, _CS)
        place, accuracy = best_penalty(folds)
        return _CS[place], round(accuracy, 12)

    def _part(self, rows: np.ndarray) -> Points:
        data = self._dataset
        groups = None if data.groups is None else data.groups[rows]
        return Points(self._scaled[rows], data.y[rows], data.positive, groups)
