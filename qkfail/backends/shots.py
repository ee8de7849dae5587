"""Shot noise alone."""

import numpy as np

from qkfail.backends.randomness import binomial
from qkfail.backends.readout import pooled_shots
from qkfail.backends.sampling import Job, Sampler
from qkfail.simulation.overlaps import pair_fidelities
from qkfail.simulation.states import simulate


class Shots(Sampler):
    """A perfect device: each entry is a binomial draw from the exact fidelity."""

    def __init__(self, shots: int = 1024, seed: int | None = None) -> None:
        super().__init__(shots, seed)

    def _measure(self, job: Job) -> tuple[np.ndarray, np.ndarray]:
        assert job.shots
        states = simulate(job.pairs.circuit, job.pairs.rows)
        exact = pair_fidelities(states, job.pairs.first, job.pairs.second)
        hits = binomial(job.keys, job.shots, exact)
        return pooled_shots(hits, hits, job.shots)
