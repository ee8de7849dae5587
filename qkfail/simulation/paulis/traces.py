"""Tr[E rho] for networks of effects and of states, by passing messages from the leaves inwards.

A message is (effects, states, the state's bond, the effect's bond). A ring has no leaf, but a
message forgets its start within a few qubits. So one lap multiplies a warmed-up message by the
trace. Where a check shows that it has not forgotten, it gets a whole lap to warm up, and failing
that every start is summed.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from qkfail.memory import blocks
from qkfail.simulation.paulis.network import Network

_WARM_UP = 12  # qubits
_TILE = 2**18  # numbers, which stay in a core's cache
_MOST_WORK = 5e8  # of an exact trace, in cubed bonds: about a quarter of a second
_TINY = 1e-300


def traces(
    states: Network, effects: Network, tolerance: np.ndarray | float, paired: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each effect on each state, or only on its own, and the error of unrolling the rings.

    Both are (effects, states), or (effects, 1) if `paired`. An error exceeds its `tolerance` only
    where the exact sum would take too long.
    """
    value, error = _Sweep(states, effects, paired).unrolled(_WARM_UP)
    longest = max(map(len, states.layout.rings), default=0)

    def doubtful(at_once: int) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], _Sweep]]:
        rows, columns = np.nonzero(error > tolerance)
        for part in blocks(len(rows), at_once):
            own = states.part((rows if paired else columns)[part]), effects.part(rows[part])
            yield (rows[part], columns[part]), _Sweep(*own, paired=True)

    for places, sweep in doubtful(pairs_at_once(states, effects)) if longest > _WARM_UP else ():
        value[places], error[places] = (each[:, 0] for each in sweep.unrolled(longest))
    for places, sweep in doubtful(1):
        if (exact := sweep.closed()) is not None:
            value[places], error[places] = exact, 0
    return value, error


def pairs_at_once(states: Network, effects: Network) -> int:
    """How many pairs' messages stay in the cache."""
    sizes = (
        max(a[0].size, b[0].size) for a, b in zip(states.tensors, effects.tensors, strict=True)
    )
    return max(_TILE * len(states.tensors) // sum(sizes), 1)


class _Sweep:
    """Starts by summing all that is off the rings: `_trees` is the product of the whole trees."""

    def __init__(self, states: Network, effects: Network, paired: bool) -> None:
        self._states, self._effects, self._paired = states, effects, paired
        self._messages: dict[int, np.ndarray] = {}
        for qubit in states.layout.inward:
            self._messages[qubit] = self._through(qubit)
            for child in states.layout.children[qubit]:
                del self._messages[child]
        self._trees = np.ones((len(effects), 1 if paired else len(states)))
        for root in states.layout.roots:
            self._trees = self._trees * self._messages[root][..., 0, 0]

    def unrolled(self, warm_up: int) -> tuple[np.ndarray, np.ndarray]:
        value, error = self._trees, np.zeros(self._trees.shape)
        for ring in self._states.layout.rings:
            lap, doubt = self._lap(ring[:warm_up], ring[warm_up:])
            value, error = value * lap, error * np.abs(lap) + np.abs(value) * doubt
        return value, error

    def closed(self) -> complex | None:
        """The exact trace of one pair, unless it is too slow. Its starts stand in for states."""
        value = self._trees.item()
        for ring in self._states.layout.rings:
            sizes = [math.prod(self._bonds(qubit)) for qubit in ring]
            if (count := min(sizes)) * sum(size**1.5 for size in sizes) > _MOST_WORK:
                return None
            last, trace = sizes.index(count), 0.0
            for part in blocks(count, pairs_at_once(self._states, self._effects)):
                units = np.eye(part.stop - part.start, count, part.start)
                starts = units.reshape(1, -1, *self._bonds(ring[last]))
                trace += (self._along(ring[last + 1 :] + ring[: last + 1], starts) * starts).sum()
            value *= trace
        return value

    def _through(self, qubit: int, along_ring: np.ndarray | None = None) -> np.ndarray:
        """The message that leaves a qubit."""
        state, effect = self._states.tensors[qubit], self._effects.tensors[qubit]
        children, bond = self._states.layout.children[qubit], state.shape[1]
        incoming = [] if along_ring is None else [along_ring]
        incoming += [self._messages[child] for child in children[len(incoming) :]]
        state = state[:, None] if self._paired else state[None]
        for message in reversed(incoming):
            state = state.reshape(*state.shape[:2], -1, message.shape[2])
            if np.iscomplexobj(state) or not np.iscomplexobj(message):
                state = state @ message
            else:  # half the work of a complex product
                state = (state @ message.view(float)).view(complex)
            if len(incoming) > 1:  # the next child's bond comes last
                state = state.reshape(*state.shape[:2], 4 * bond, -1, message.shape[3]).mT
        effect = effect.reshape(*effect.shape[:2], -1)
        message = state.reshape(len(state), -1, effect.shape[2]) @ effect.mT
        return message.reshape(len(message), -1, bond, effect.shape[1])

    def _along(self, qubits: Sequence[int], message: np.ndarray) -> np.ndarray:
        for qubit in qubits:
            message = self._through(qubit, message)
        return message

    def _lap(self, first: list[int], rest: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The trace, and its error: what a message keeps of its start, or gains from a lap."""
        starts = np.zeros((2, 1, 1, *self._bonds((first + rest)[-1])))
        starts[0, ..., 0, 0] = 1
        starts[1] = _generic(*starts.shape[-2:])
        warm, other = (self._along(first, start) for start in starts)
        lapped = self._along(rest + first, warm)
        warm, other, lapped = (m.reshape(*m.shape[:2], -1) for m in (warm, other, lapped))
        size = np.linalg.norm(warm, axis=-1, keepdims=True) + _TINY
        warm, other, lapped = warm / size, other / size, lapped / size
        trace = np.vecdot(warm, lapped)
        gained = np.linalg.norm(lapped - trace[..., None] * warm, axis=-1)
        kept = np.linalg.norm(other - np.vecdot(warm, other)[..., None] * warm, axis=-1)
        return trace, gained + np.abs(trace) * kept

    def _bonds(self, qubit: int) -> tuple[int, int]:
        return self._states.tensors[qubit].shape[1], self._effects.tensors[qubit].shape[1]


def _generic(rows: int, columns: int) -> np.ndarray:
    """A start without any symmetry, of about unit norm. More padding leaves its entries alone."""
    row, column = np.ogrid[1 : rows + 1, 1 : columns + 1]
    return np.cos(row**2 + 2.0 * column**2 + row * column) / (row * column)
