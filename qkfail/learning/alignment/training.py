"""Train a kernel's parameters by mini-batch Adam on its target alignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qkfail.backends import Price
from qkfail.checks import as_points, positive_number, require_contrast, whole_number
from qkfail.kernels import Kernel, QuantumKernel
from qkfail.kernels.base import Linearizer
from qkfail.learning.alignment.score import require_kernel, score
from qkfail.learning.alignment.setup import AlignmentSetup, BatchGradient
from qkfail.memory import require_memory


@dataclass(frozen=True)
class Aligned:
    """The outcome of `align`.

    Attributes
    ----------
    kernel : Kernel
        The trained copy, or a copy of the given kernel if no run beat it.
    initial, alignment : float
        The alignment before and after.
    steps, history : ndarray
        The checkpoints, and the best run's alignment on the monitored rows at each.
    trained : dict of str to ndarray
        For each parameter, a mask of the entries that can affect the kernel. Others are left alone.
    """

    kernel: Kernel
    initial: float
    alignment: float
    steps: np.ndarray
    history: np.ndarray
    trained: dict[str, np.ndarray]


def align(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    steps: int = 500,
    batch_size: int | None = None,
    seed: int | None = 0,
    *,
    learning_rate: float = 0.05,
    restarts: int = 0,
    centered: bool = False,
    parameters: Sequence[str] | None = None,
    method: str | None = None,
    monitor_size: int = 256,
    on_device: bool = False,
) -> Aligned:
    """Train a copy of a kernel to raise its target alignment.

    Parameters
    ----------
    kernel : Kernel
    X, y, centered
        As for `target_alignment`.
    steps : int
        Adam steps in each run.
    batch_size : int, optional
        The rows drawn in each step: by default 64, or 5 where every pair must be measured.
    seed : int or None
        Fixes the batches and the restarts.
    learning_rate : float
        Constant for half the run, then falling to zero.
    restarts : int
        Further runs from random values. The best run wins.
    parameters : sequence of str, optional
        Among "theta", "bandwidth" and "gamma". By default, all that the kernel has.
    method : str, optional
        As for `alignment_gradient`.
    monitor_size : int
        The most rows behind the history. A measured kernel is also judged on these alone.
    on_device : bool
        Whether a kernel that costs QPU time trains on its device, not on the exact simulator.

    Returns
    -------
    Aligned

    Examples
    --------
    >>> from qkfail import RBF
    >>> result = align(RBF(50), [[0], [1], [4], [5]], [0, 0, 1, 1], steps=20)
    >>> result.alignment > result.initial
    True
    """
    trainee = require_kernel(kernel)
    if isinstance(kernel, QuantumKernel):
        trainee = kernel.for_training(on_device)
        trainee.require_room()
    setup = AlignmentSetup(
        trainee, X, y, steps, batch_size, restarts, parameters, monitor_size, centered
    )
    positive_number(learning_rate, "learning_rate")
    rng = np.random.default_rng(seed if seed is None else whole_number(seed, "seed", minimum=0))
    space, points = setup.space, setup.points
    linearize = trainee.linearizer(points.shape[1], list(space.trained), method, rng)
    trainee.check_before_measuring(points)
    setup.require_affordable(method, rng)

    gram = setup.gram_at(None, setup.judged)
    require_contrast(gram, points)
    if not space.is_scale.any():
        trainee.warn_if_concentrated(points, gram)
    initial = score(gram, setup.codes[setup.judged], centered)
    del gram

    first, runs = setup.first_start(), []
    for run in range(setup.runs):
        start = space.random_start(first, rng) if run else first
        path = _adam(setup, linearize, start, learning_rate, rng)
        visited = [position for step, position in enumerate(path) if step in setup.checkpoints]
        visited[0] = start if run else space.start
        runs.append((setup.alignment_at(visited[-1], setup.judged), visited))

    reached, visited = max(runs, key=lambda run: run[0], default=(initial, [space.start]))
    history = [initial, reached][: len(visited)]
    if trainee.is_exact:
        history = [setup.alignment_at(position, setup.monitored) for position in visited]
    return Aligned(
        kernel.with_values(space.changes(visited[-1]) if reached > initial else {}),
        initial,
        max(reached, initial),
        np.array(setup.checkpoints[: len(visited)]),
        np.array(history),
        space.trained,
    )


def alignment_price(
    kernel: QuantumKernel,
    X: ArrayLike,
    steps: int = 500,
    batch_size: int | None = None,
    *,
    restarts: int = 0,
    parameters: Sequence[str] | None = None,
    method: str | None = None,
    monitor_size: int = 256,
) -> Price:
    """Count what `align(..., on_device=True)` costs from its start, and run nothing.

    Parameters
    ----------
    kernel, X, steps, batch_size, restarts, parameters, method, monitor_size
        As for `align`.

    Returns
    -------
    Price
        Repeated points can make the real run a little cheaper.

    Examples
    --------
    >>> from qkfail import HE2
    >>> from qkfail.backends import Shots
    >>> X = np.linspace(0, 3, 40).reshape(20, 2)
    >>> alignment_price(QuantumKernel(HE2(2, 2), Shots()), X, steps=10, method="spsa").circuits
    572
    """
    kernel, y = kernel.for_training(True), np.arange(len(as_points(X))) % 2  # any labels will do
    setup = AlignmentSetup(kernel, X, y, steps, batch_size, restarts, parameters, monitor_size)
    return setup.price(method)


def _adam(
    setup: AlignmentSetup,
    linearize: Linearizer,
    position: np.ndarray,
    learning_rate: float,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Climb by Adam, with its usual constants. Yields the start, then each step's position."""
    yield position
    space, estimate = setup.space, BatchGradient(setup.codes, setup.batch_size, setup.centered)
    mean = square = np.zeros_like(position)
    require_memory(24 * setup.steps, f"a run of {setup.steps:,} steps", "use fewer")
    # Constant for half the run, then falling to zero, so that the batches' noise dies down.
    rates = learning_rate * np.minimum(1, 2 * (1 - np.arange(setup.steps) / setup.steps))
    for step, rate in enumerate(rates, start=1):
        rows = setup.draw_batch(rng)
        gram, pull_back = linearize(setup.points[rows], space.values(position))
        gradient = space.gradient(position, pull_back(estimate.gram_gradient(gram, rows)))
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        position = position + rate / (1 - 0.9**step) * mean / spread
        yield position
