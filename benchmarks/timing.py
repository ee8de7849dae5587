"""Time routes to the same answer side by side, on one thread. Import this before NumPy."""

import os
import time
from collections.abc import Callable
from functools import partial

os.environ.update(
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    RAYON_NUM_THREADS="1",
    XLA_FLAGS="--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    JAX_PLATFORMS="cpu",
)
if hasattr(os, "sched_setaffinity"):  # XLA keeps threads of its own whatever its flags say
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def measure(
    route: Callable[[], object],
    repeats: int = 300,
    patience: float = 2.0,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[float, float, object]:
    """Seconds for the first call and for the best later one, and the route's answer.

    The repeats end once they have taken `patience` seconds.
    """
    seconds = []
    while len(seconds) <= repeats and sum(seconds[1:]) < patience:
        answer = None  # so that its memory can be used again
        start = clock()
        answer = route()
        seconds.append(clock() - start)
    return seconds[0], min(seconds[1:], default=seconds[0]), answer


measure_cpu = partial(measure, clock=time.process_time)  # which a busy machine disturbs less


def in_rounds(routes: list[Callable[[], object]], rounds: int = 5) -> list[float]:
    """Each route's best CPU time. They take turns, so that a busy spell slows them all alike."""
    seconds = [[] for _ in routes]
    for finished in range(rounds):
        for route, own in zip(routes, seconds, strict=True):
            if finished < 2 or sum(own) < 3:
                first = measure_cpu(route, repeats=0)[0]
                own.append(first if first > 0.05 else measure_cpu(route, patience=0.03)[1])
    return list(map(min, seconds))


def in_units(seconds: float) -> str:
    amount, unit = (1e3 * seconds, "ms") if seconds < 0.1 else (seconds, "s")
    return f"{float(f'{amount:.2g}'):,g} {unit}"


def as_lead(ratio: float, target: float) -> str:
    """A peer's time over ours, in bold where it misses the target."""
    digits = 3 if target * 0.95 < ratio < target else 2  # so that no miss is rounded up to a hit
    text = f"{float(f'{ratio:.{digits}g}'):,g}x"
    return text if ratio >= target else f"**{text}**"
