"""A kernel's trainable parameters as one vector."""

from collections.abc import Sequence

import numpy as np

from qkfail.checks import one_of
from qkfail.kernels.base import Trainable, Values

_SCALE_STEP = np.log(4)


class Space:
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
        self.is_scale = self._flatten(
            {name: np.full(item.value.shape, item.is_scale) for name, item in trainable.items()}
        ).astype(bool)
        self.start[self.is_scale] = np.log(self.start[self.is_scale])

    def rescaled_starts(self) -> list[np.ndarray]:
        """The start, then the start with its scale multiplied by 1/256 to 256."""
        powers = (0, -1, 1, -2, 2, -3, 3, -4, 4)
        return [self.start + power * _SCALE_STEP * self.is_scale for power in powers]

    def random_start(self, around: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Any angles, and a scale of 1/4 to 4 times that of `around`."""
        draw = rng.uniform(-1, 1, len(self.start))
        return np.where(self.is_scale, around + _SCALE_STEP * draw, np.pi * (1 + draw))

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
        return self._flatten(by_values) * np.exp(position * self.is_scale)

    def _flatten(self, values: Values) -> np.ndarray:
        return np.concatenate([[], *(values[name][self.trained[name]] for name in self._slices)])
