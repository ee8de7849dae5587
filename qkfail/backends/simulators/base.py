"""What the simulators that take shots share."""

import copy
import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qkfail.backends.base import Backend, grouped
from qkfail.backends.mitigation import tallies
from qkfail.backends.mitigation.readout import Readout
from qkfail.backends.randomness import key_of, pair_keys
from qkfail.backends.requests import Pairs, Price, Request, Result, distinct_pairs, spread
from qkfail.checks import whole_number
from qkfail.limits import require_shots

# For each pair, the mean and the variance, and the bias if there is any.
Answers = Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class Draw:
    """One measurement of distinct circuits, each with a random key. No shots gives expectations."""

    pairs: Pairs
    keys: np.ndarray
    shots: int | None
    key: int  # for what all circuits of this draw share
    outcome: str

    def part(self, which: np.ndarray) -> "Draw":
        pairs = replace(self.pairs, first=self.pairs.first[which], second=self.pairs.second[which])
        return replace(self, pairs=pairs, keys=self.keys[which])

    def drawn(
        self, chances: Iterable[tuple[slice, np.ndarray]], readout: Readout
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, from blocks of the chances of the outcome's classes."""
        blocks = [
            tallies.draw(self.outcome, block, self.keys[part], self.shots, readout)
            for part, block in chances
        ]
        mean, variance = map(np.concatenate, zip(*blocks, strict=True))
        return mean, variance


class ShotSimulator(Backend):
    """One circuit, pair of rows and draw always gives one answer, in this object and its clones.

    Without a seed, each new object has its own randomness.
    """

    def __init__(self, shots: int | None, seed: int | None) -> None:
        self.shots = shots
        self.seed = seed
        self._entropy = secrets.randbits(128)
        self._answers: dict[str, dict[int, Any]] = {}

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    @property
    def is_perfect(self) -> bool:
        return self.calibration is None

    @property
    def identity(self) -> str:
        return repr((self._conditions(), self._shots()))

    def price(self, requests: Sequence[Request]) -> Price:
        self._shots()  # which refuses a bad number
        return super().price(requests)

    def run(self, requests: Sequence[Request]) -> list[Result]:
        results = {}
        for (_, outcome, draw, repeats), group in grouped(requests).items():
            shots = (each := self._shots()) and each * repeats
            context = (*self._conditions(), outcome, draw, shots)
            pairs, indices = distinct_pairs(group)
            job = Draw(pairs, pair_keys(pairs, *context), shots, key_of(*context), outcome)
            answers = self._measure(job) if len(pairs) else np.empty((2, 0, *group[0].outputs))
            for request, index in zip(group, indices, strict=True):
                mean, variance, *bias = (spread(part, index) for part in answers)
                taken = np.array(shots or 0) * (1 if request.order is None else index.T >= 0)
                taken = np.broadcast_to(taken, mean.T.shape).T
                results[request] = Result(mean, variance, taken, *bias)
        return [results[request] for request in requests]

    @abstractmethod
    def _measure(self, job: Draw) -> Answers:
        """Answer for each pair."""

    def _remembered(self, job: Draw, measure: Callable[[Draw], Answers]) -> Answers:
        """Measure only the pairs that neither this object nor a clone has."""
        known, keys = self._answers.setdefault(self.identity, {}), job.keys.tolist()
        if missing := [pair for pair, key in enumerate(keys) if key not in known]:
            answers = np.stack(measure(job.part(np.array(missing))), axis=1)
            known.update(zip((keys[pair] for pair in missing), answers, strict=True))
        return list(np.array([known[key] for key in keys]).swapaxes(0, 1))

    def _conditions(self) -> tuple[Any, ...]:
        """Everything but the shots that the raw outcomes depend on."""
        seed = self._entropy if self.seed is None else whole_number(self.seed, "seed", minimum=0)
        return type(self).__name__, seed

    def _shots(self) -> int | None:
        require_shots(shots := whole_number(self.shots, "shots"))
        return shots
