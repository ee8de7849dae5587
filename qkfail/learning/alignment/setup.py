"""What one alignment trains, the rows and batches that it looks at, and what it costs."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qkfail.backends import Price, Request
from qkfail.checks import as_points, one_of, whole_number
from qkfail.errors import InputError
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.kernels.base import Trainable, Values
from qkfail.learning.alignment.score import class_codes, score, score_with_gradient

# A bandwidth or gamma is scanned at these powers of 4 times its value, on this many rows.
_SCALE_STEP, _SCANNED_POWERS, _SCANNED_ROWS = np.log(4), (0, -1, 1, -2, 2, -3, 3, -4, 4), 256
_MEMORY = 0.98  # the decay of the running means over batches
# Default rows in a step. A simulation's cost grows with the rows, and a measurement's with their
# pairs. Beyond 64 rows the alignment gains little more.
EXACT_BATCH, _MEASURED_BATCH = 64, 5
_CHECKPOINTS = 10
_UNUSED_DRAW = 999  # so that nothing in a ledger makes a typical step look cheaper


class AlignmentSetup:
    """The checked inputs of one alignment.

    The history is recorded on the `monitored` rows, and the best run chosen on the `judged` ones.
    """

    def __init__(
        self,
        kernel: Kernel,
        X: ArrayLike,
        y: ArrayLike,
        steps: int,
        batch_size: int | None,
        restarts: int,
        parameters: Sequence[str] | None,
        monitor_size: int,
        centered: bool = False,
    ) -> None:
        self._kernel, self.centered, self.points = kernel, centered, as_points(X)
        self.codes = class_codes(y, len(self.points))
        self.steps = whole_number(steps, "steps", minimum=0)
        if batch_size is None:
            batch_size = EXACT_BATCH if kernel.is_exact else _MEASURED_BATCH
        self.batch_size = min(whole_number(batch_size, "batch_size", minimum=2), len(self.points))
        self.space = SearchSpace(kernel.trainable(self.points.shape[1]), parameters)
        self.runs = 1 + whole_number(restarts, "restarts", minimum=0)
        self.runs *= bool(steps and len(self.space.start))  # none, if there is nothing to train
        size, intervals = whole_number(monitor_size, "monitor_size", minimum=2), _CHECKPOINTS
        if not kernel.is_exact:  # watching must not cost more circuits than training does
            size, intervals = min(size, round(self.batch_size * max(steps, 1) ** 0.5)), 1
        self.monitored = _monitored_rows(self.codes, size)
        self.judged = np.arange(len(self.points)) if kernel.is_exact else self.monitored
        self.checkpoints = sorted({steps * i // intervals for i in range(intervals + 1)})

    def draw_batch(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.points), self.batch_size, replace=False)

    def gram_at(self, position: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        changes = {} if position is None else self.space.changes(position)
        return self._kernel.with_values(changes)(self.points[rows])

    def alignment_at(self, position: np.ndarray, rows: np.ndarray) -> float:
        return score(self.gram_at(position, rows), self.codes[rows], self.centered)

    def first_start(self) -> np.ndarray:
        """Where the first run starts. A lone bandwidth or gamma is scanned for its best value.

        Far from that value, a small batch would see no slope. Nor has a concentrated kernel any, so
        a wide circuit's bandwidth is lowered first.
        """
        first = self.space.start
        if self.space.is_scale.any():
            first = first + self.space.is_scale * np.log(self._kernel.default_spread(self.points))
        if not (self._kernel.is_exact and self.runs and self.space.is_scale.tolist() == [True]):
            return first
        rows = _monitored_rows(self.codes, _SCANNED_ROWS)
        starts = [first + power * _SCALE_STEP for power in _SCANNED_POWERS]
        grams = (self.gram_at(start, rows) for start in starts)
        scores = [_sample_score(gram, self.codes, rows, self.centered) for gram in grams]
        return starts[scores.index(max(scores))]

    def price(self, method: str | None) -> Price:
        kernel = self._kernel
        assert isinstance(kernel, QuantumKernel)
        batch = np.unique(self.points, axis=0)[: self.batch_size]
        names, rng = list(self.space.trained), np.random.default_rng(0)

        def price_of(requests: Sequence[Request]) -> Price:
            return kernel.active_backend.price([replace(r, draw=_UNUSED_DRAW) for r in requests])

        step = price_of(kernel.step_requests(batch, names, method, rng))
        judging = price_of(kernel.requests(self.points[self.judged]))
        return step * (self.steps * self.runs) + judging * (1 + self.runs)

    def require_affordable(self, method: str | None, rng: np.random.Generator) -> None:
        """Check the whole run's price before its first job, unless the run is being resumed."""
        kernel = self._kernel
        if isinstance(kernel, QuantumKernel) and (backend := kernel.active_backend).is_paid:
            rng = copy.deepcopy(rng)  # to see the first step without using up its draws
            batch, names = self.points[self.draw_batch(rng)], list(self.space.trained)
            if backend.price(kernel.step_requests(batch, names, method, rng)).jobs:
                backend.require_affordable(self.price(method))


class SearchSpace:
    """The trained entries as one vector, a "position", of angles and of logarithms of scales.

    A scale is a positive parameter, such as a bandwidth or gamma.
    """

    def __init__(self, trainable: dict[str, Trainable], names: Sequence[str] | None) -> None:
        names = list(trainable) if names is None else [names] if isinstance(names, str) else names
        self._all = trainable
        self.trained = {
            name: trainable[name].effective
            for name in (one_of(name, "a trained parameter", trainable) for name in names)
        }
        self._slices, count = {}, 0
        for name, mask in self.trained.items():
            if mask.any():
                self._slices[name] = slice(count, count := count + int(mask.sum()))
        self.start = self._flatten({name: item.value for name, item in trainable.items()})
        self.is_scale = self._flatten(
            {name: np.full(item.value.shape, item.is_scale) for name, item in trainable.items()}
        ).astype(bool)
        self.start[self.is_scale] = np.log(self.start[self.is_scale])

    def random_start(self, around: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Any angles, and a scale of 1/4 to 4 times that of `around`."""
        draw = rng.uniform(-1, 1, len(self.start))
        return np.where(self.is_scale, around + _SCALE_STEP * draw, np.pi * (1 + draw))

    def changes(self, position: np.ndarray) -> Values:
        """The trained parameters at `position`, each in its own shape."""
        changed = {}
        for name, part in self._slices.items():
            item = self._all[name]
            changed[name] = item.value.copy()
            changed[name][item.effective] = (np.exp if item.is_scale else np.array)(position[part])
        return changed

    def values(self, position: np.ndarray) -> Values:
        return {name: item.value for name, item in self._all.items()} | self.changes(position)

    def gradient(self, position: np.ndarray, by_values: Values) -> np.ndarray:
        """Turn a gradient by the parameters into one by the position."""
        return self._flatten(by_values) * np.exp(position * self.is_scale)

    def _flatten(self, values: Values) -> np.ndarray:
        return np.concatenate([[], *(values[name][self.trained[name]] for name in self._slices)])


class BatchGradient:
    """Estimates the gradient of the whole set's alignment, by the entries of a batch's matrix.

    A batch's own alignment is the wrong target: the diagonal is a fifth of a 5 x 5 matrix, so
    climbing it drives the kernel towards the identity. With K the whole Gram matrix, T the ideal
    one and <,> the sum of entrywise products, the true gradient is proportional to
    T - K <T, K> / <K, K>. Here each entry is weighted by the share of the whole matrix that it
    stands for, and the two sums are running means over the batches.
    """

    def __init__(self, codes: np.ndarray, batch_size: int, centered: bool) -> None:
        self._is_whole = batch_size == len(codes)
        if centered and batch_size < 4 and not self._is_whole:
            raise InputError(
                f"centred alignment needs a batch_size of at least 4, not {batch_size}"
            )
        self._codes = codes - codes.mean(axis=0) if centered else codes
        self._centered = centered
        self._pair_weight = (len(codes) - 1) / (batch_size - 1)
        self._overlap = self._square = 0.0

    def gram_gradient(self, gram: np.ndarray, rows: np.ndarray) -> np.ndarray:
        codes = self._codes[rows]
        if self._is_whole:
            return score_with_gradient(gram, codes, self._centered)[1]
        target = self._weighted(codes @ codes.T)
        own = self._weighted(_unbiased_centring(gram) if self._centered else gram.copy())
        self._overlap = _MEMORY * self._overlap + np.vdot(target, gram)
        self._square = _MEMORY * self._square + np.vdot(own, gram)
        ratio = self._overlap / self._square if min(self._overlap, self._square) > 0 else 0.0
        return target - ratio * own

    def _weighted(self, matrix: np.ndarray) -> np.ndarray:
        matrix.flat[:: len(matrix) + 1] /= self._pair_weight
        return matrix


def _sample_score(gram: np.ndarray, codes: np.ndarray, rows: np.ndarray, centered: bool) -> float:
    """Estimate the whole set's alignment from a large sample, up to a constant factor.

    The diagonal earns nothing here, or few or noisy labels would favour a kernel that memorises.
    """
    weighted = gram.copy()
    if centered:
        codes, weighted = codes - codes.mean(axis=0), gram - gram.mean(axis=0)
        weighted -= weighted.mean(axis=1, keepdims=True)
    diagonal = weighted.diagonal().copy()
    np.fill_diagonal(weighted, 0)
    square = np.vdot(weighted, weighted) + diagonal @ diagonal * (len(rows) - 1) / (len(codes) - 1)
    return float(np.vdot(codes[rows], weighted @ codes[rows]) / np.sqrt(square or 1))


def _unbiased_centring(gram: np.ndarray) -> np.ndarray:
    """Centre by means that leave the diagonal out (U-centring), as plain ones are biased by it."""
    size = len(gram)
    sums = gram.sum(axis=0) - gram.diagonal()
    total = sums.sum() / (size - 1)
    centred = (gram - (sums[:, None] + sums - total) / (size - 2)) * (size - 1) / (size - 3)
    np.fill_diagonal(centred, gram.diagonal() - 2 * sums / (size - 1) + total / size)
    return centred


def _monitored_rows(codes: np.ndarray, size: int) -> np.ndarray:
    """About `size` rows, spread evenly within each class, so that every class is among them."""
    classes = codes.argmax(axis=1)
    members = [np.flatnonzero(classes == label) for label in range(codes.shape[1])]
    share = min(size / len(codes), 1)
    picks = [
        rows[np.linspace(0, len(rows) - 1, int(np.ceil(share * len(rows)))).round().astype(int)]
        for rows in members
    ]
    return np.sort(np.concatenate(picks))
