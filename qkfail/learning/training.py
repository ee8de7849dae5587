"""Train a kernel's parameters by mini-batch Adam on its target alignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import as_points, one_of, positive_number, require_contrast, whole_number
from qkfail.kernels import Kernel
from qkfail.kernels.base import Linearizer, Trainable, Values
from qkfail.learning.alignment import class_codes, require_kernel, score
from qkfail.learning.batches import BatchAscent

_CHECKPOINTS = 10
_RESTART_SPREAD = np.log(4)  # a restart multiplies a scale by 1/4 to 4


@dataclass(frozen=True)
class Aligned:
    """The outcome of `align`."""

    kernel: Kernel
    initial: float  # alignment on all rows, before
    alignment: float  # and after
    steps: np.ndarray  # the checkpoints
    history: np.ndarray  # the best run's alignment on the monitored rows, at each checkpoint
    trained: dict[str, np.ndarray]  # for each parameter asked for, which entries have an effect


def align(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    steps: int = 500,
    batch_size: int = 5,
    seed: int | None = 0,
    *,
    learning_rate: float = 0.05,
    restarts: int = 0,
    centered: bool = False,
    parameters: Sequence[str] | None = None,
    method: str | None = None,
    monitor_size: int = 256,
) -> Aligned:
    """A copy of `kernel` with a target alignment on (X, y) at least as high.

    `parameters` chooses among "theta", "bandwidth" and "gamma"; by default all that the kernel has.
    Entries that cannot affect the kernel keep their values. The first run starts from the kernel's
    own values and each of `restarts` more from random ones; the best on all rows wins.
    """
    points = as_points(X)
    codes = class_codes(y, len(points))
    whole_number(steps, "steps", minimum=0)
    whole_number(restarts, "restarts", minimum=0)
    positive_number(learning_rate, "learning_rate")
    batch_size = min(whole_number(batch_size, "batch_size", minimum=2), len(points))
    rng = np.random.default_rng(seed if seed is None else whole_number(seed, "seed", minimum=0))
    space = _Space(require_kernel(kernel).trainable(points.shape[1]), parameters)
    linearize = kernel.linearizer(points.shape[1], list(space.trained), method)
    monitored = _monitored_rows(codes, whole_number(monitor_size, "monitor_size", minimum=2))

    def alignment_at(position: np.ndarray, rows: np.ndarray | slice) -> float:
        gram = kernel.with_values(space.changes(position))(points[rows])
        return score(gram, codes[rows], centered)

    gram = kernel(points)
    require_contrast(gram)
    initial = score(gram, codes, centered)
    del gram

    checkpoints = sorted({steps * i // _CHECKPOINTS for i in range(_CHECKPOINTS + 1)})
    runs = []
    for run in range(1 + restarts if len(space.start) and steps else 0):
        ascent = BatchAscent(codes, batch_size, centered)
        start = space.random_start(rng) if run else space.start
        batches = (rng.choice(len(points), batch_size, replace=False) for _ in range(steps))
        path = _adam(linearize, ascent, space, start, points, batches, _rates(learning_rate, steps))
        visited = [position for step, position in enumerate(path) if step in checkpoints]
        runs.append((alignment_at(visited[-1], slice(None)), visited))

    reached, visited = max(runs, key=lambda run: run[0], default=(initial, [space.start]))
    return Aligned(
        kernel.with_values(space.changes(visited[-1]) if reached > initial else {}),
        initial,
        max(reached, initial),
        np.array(checkpoints[: len(visited)]),
        np.array([alignment_at(position, monitored) for position in visited]),
        space.trained,
    )


class _Space:
    """The entries being trained, as one vector of angles and logarithms of scales."""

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
        self._is_scale = self._flatten(
            {name: np.full(item.value.shape, item.is_scale) for name, item in trainable.items()}
        ).astype(bool)
        self.start[self._is_scale] = np.log(self.start[self._is_scale])

    def random_start(self, rng: np.random.Generator) -> np.ndarray:
        draw = rng.uniform(-1, 1, len(self.start))
        return np.where(self._is_scale, self.start + _RESTART_SPREAD * draw, np.pi * (1 + draw))

    def changes(self, position: np.ndarray) -> Values:
        changed = {}
        for name, part in self._slices.items():
            item = self._all[name]
            changed[name] = item.value.copy()
            changed[name][item.effective] = (np.exp if item.is_scale else np.array)(position[part])
        return changed

    def values(self, position: np.ndarray) -> Values:
        return {name: item.value for name, item in self._all.items()} | self.changes(position)

    def gradient(self, position: np.ndarray, by_values: Values) -> np.ndarray:
        return self._flatten(by_values) * np.exp(position * self._is_scale)

    def _flatten(self, values: Values) -> np.ndarray:
        return np.concatenate([[], *(values[name][self.trained[name]] for name in self._slices)])


def _adam(
    linearize: Linearizer,
    ascent: BatchAscent,
    space: _Space,
    position: np.ndarray,
    points: np.ndarray,
    batches: Iterator[np.ndarray],
    rates: np.ndarray,
) -> Iterator[np.ndarray]:
    """The start, then the position after each step."""
    yield position
    mean = square = np.zeros_like(position)
    for step, (rows, rate) in enumerate(zip(batches, rates, strict=True), start=1):
        gram, pull_back = linearize(points[rows], space.values(position))
        gradient = space.gradient(position, pull_back(ascent.gram_gradient(gram, rows)))
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        position = position + rate / (1 - 0.9**step) * mean / spread
        yield position


def _rates(learning_rate: float, steps: int) -> np.ndarray:
    """Constant for half the run, then falling to zero, so that the batches' noise dies down."""
    return learning_rate * np.minimum(1, 2 * (1 - np.arange(steps) / steps))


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
