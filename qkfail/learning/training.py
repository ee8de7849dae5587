"""Train a kernel's parameters by mini-batch Adam on its target alignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qkfail.checks import as_points, positive_number, require_contrast, whole_number
from qkfail.kernels import Kernel
from qkfail.kernels.base import Linearizer
from qkfail.learning.alignment import class_codes, require_kernel, score
from qkfail.learning.batches import BatchAscent, sample_score
from qkfail.learning.space import Space

_CHECKPOINTS = 10
_SCANNED_ROWS = 256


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
    A measured kernel is judged on the monitored rows instead, at the start and the end only.
    """
    points = as_points(X)
    codes = class_codes(y, len(points))
    whole_number(steps, "steps", minimum=0)
    whole_number(restarts, "restarts", minimum=0)
    positive_number(learning_rate, "learning_rate")
    batch_size = min(whole_number(batch_size, "batch_size", minimum=2), len(points))
    rng = np.random.default_rng(seed if seed is None else whole_number(seed, "seed", minimum=0))
    space = Space(require_kernel(kernel).trainable(points.shape[1]), parameters)
    linearize = kernel.linearizer(points.shape[1], list(space.trained), method, rng)
    monitor_size, intervals = whole_number(monitor_size, "monitor_size", minimum=2), _CHECKPOINTS
    if not kernel.is_exact:  # watching must not cost more circuits than training does
        monitor_size, intervals = min(monitor_size, round(batch_size * max(steps, 1) ** 0.5)), 1
    monitored = _monitored_rows(codes, monitor_size)
    judged = np.arange(len(points)) if kernel.is_exact else monitored
    checkpoints = sorted({steps * i // intervals for i in range(intervals + 1)})

    def gram_at(position: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return kernel.with_values(space.changes(position))(points[rows])

    def alignment_at(position: np.ndarray, rows: np.ndarray) -> float:
        return score(gram_at(position, rows), codes[rows], centered)

    kernel.check_before_measuring(points)
    gram = kernel.with_values({})(points[judged])
    require_contrast(gram)
    initial = score(gram, codes[judged], centered)
    del gram

    # Far from the best scale, a small batch sees no slope, so a lone scale is scanned first.
    first = space.start
    if kernel.is_exact and steps and space.is_scale.tolist() == [True]:
        rows = _monitored_rows(codes, _SCANNED_ROWS)
        first = max(
            space.rescaled_starts(),
            key=lambda start: sample_score(gram_at(start, rows), codes, rows, centered),
        )
    runs = []
    for run in range(1 + restarts if len(space.start) and steps else 0):
        ascent = BatchAscent(codes, batch_size, centered)
        start = space.random_start(first, rng) if run else first
        batches = (rng.choice(len(points), batch_size, replace=False) for _ in range(steps))
        path = _adam(linearize, ascent, space, start, points, batches, _rates(learning_rate, steps))
        visited = [position for step, position in enumerate(path) if step in checkpoints]
        runs.append(
            (
                alignment_at(visited[-1], judged),
                [space.start, *visited[1:]] if run == 0 else visited,
            )
        )

    reached, visited = max(runs, key=lambda run: run[0], default=(initial, [space.start]))
    history = (
        [alignment_at(p, monitored) for p in visited] if kernel.is_exact else [initial, reached]
    )
    return Aligned(
        kernel.with_values(space.changes(visited[-1]) if reached > initial else {}),
        initial,
        max(reached, initial),
        np.array(checkpoints[: len(visited)]),
        np.array(history[: len(visited)]),
        space.trained,
    )


def _adam(
    linearize: Linearizer,
    ascent: BatchAscent,
    space: Space,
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
