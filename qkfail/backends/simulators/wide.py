"""The expectations of `factorised` for wide circuits, from truncated networks.

Nothing here has an entry for each bit string, so what is read must be a product over the qubits.
Each value comes with the error that truncating and unrolling may have left in it.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from qkfail.backends.devices.compilation import Compiled
from qkfail.backends.devices.noise import Noise
from qkfail.backends.mitigation.readout import confusion
from qkfail.backends.requests import Pairs
from qkfail.backends.simulators.factorised import channels_of
from qkfail.bits import PARITIES
from qkfail.errors import TooLargeError
from qkfail.memory import available_memory, blocks
from qkfail.simulation.arrays import CPU
from qkfail.simulation.overlaps import renumbered
from qkfail.simulation.paulis.layout import Layout
from qkfail.simulation.paulis.network import Accuracy, Network, evolved
from qkfail.simulation.paulis.traces import pairs_at_once, traces

ALWAYS_DENSE, NEVER_DENSE = 8, 14  # qubits, up to which and from which no cost is weighed
_FINEST, _WITH_SHOTS, _MANY_SHOTS = Accuracy(3e-7, 128), Accuracy(1e-4, 64), 10**6
_BREAK_EVEN_BOND = 40  # at 10 qubits, where a network then takes as long as 4^10 numbers
_BATCH_NUMBERS, _BATCH_ROWS = 2**23, 64  # of the rows that are evolved together
_HELD_NUMBERS, _REMEMBERED_NUMBERS = 2**27, 2**26
_UNROLLING = 0.2  # may add this share to the error of truncating
_ROUGHER = 30  # times the cut, which moves a variance by about 0.1%
_SPARSE = 0.4  # the share of a tile below which its pairs are taken one by one
_LEAST_CHANCE = 1e-7
_ROUGH_CUTS = 1e-5, 1e-4, 1e-3, 1e-2
# A diagonal and its matrix need the same networks.
_latest: dict[tuple[object, ...], Network] = {}
_Places = tuple[np.ndarray, np.ndarray] | None
_Tile = tuple[np.ndarray, Network, Network, _Places]


def accuracy_for(shots: int | None) -> Accuracy:
    """One whose error is far below the noise of so many shots."""
    return _FINEST if shots is None or shots > _MANY_SHOTS else _WITH_SHOTS


class WidePatch:
    """Both halves of a wide circuit on some qubits of a device, with their noise and readout."""

    def __init__(self, patch: Compiled, noise: Noise, accuracy: Accuracy) -> None:
        self._halves, self._accuracy = channels_of(patch, noise, CPU), accuracy
        couplers = (coupler for half in self._halves for coupler in half.couplers)
        self._layout = Layout(len(patch.qubits), couplers)
        self.rates, self._source = noise.readout_rates(patch.qubits), (patch, noise)

    def products(self, pairs: Pairs, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(weights, pairs): the mean product of `weights[w, qubit, bit read]`; and its error.

        The error is the first weights'. The others serve only its variance, so they are rougher.
        """
        means, errors = np.empty((2, len(weights), len(pairs)))
        rough = replace(self._accuracy, cut=_ROUGHER * self._accuracy.cut)
        for number, own in enumerate(weights):
            accuracy = rough if number else self._accuracy
            for which, states, effects, places in self._tiles(pairs, own[..., None], accuracy):
                norms = _outer(np.multiply, effects.norm, states.norm, places)
                truncated = norms * _outer(np.add, effects.distance, states.distance, places)
                tolerance = accuracy.cut * norms + _UNROLLING * truncated
                mean, error = traces(states, effects, tolerance, places is None)
                error += truncated
                means[number, which], errors[number, which] = _at(mean, places), _at(error, places)
        return means, errors[0]

    def flips(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """(pairs, ones): the chance of reading each number of ones; and each pair's error.

        They are the Fourier coefficients of the mean of t^ones on the unit circle. The effects
        keep their bits open, so that one evolution serves every t.
        """
        width = len(self.rates)
        chances, errors = np.zeros((len(pairs), width + 1)), np.empty(len(pairs))
        each_bit = np.tile(np.eye(2), (width, 1, 1))
        for which, states, effects, places in self._tiles(pairs, each_bit, self._accuracy):
            # By Chernoff's bound, `size` ones or more are too rare to need their own values of t.
            tail = _at(traces(states, effects.scored(2), np.inf, places is None)[0], places)
            size = min(math.ceil(math.log2(max(tail.max(), 1) / _LEAST_CHANCE)), width + 1)
            circle = np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)
            means, errors[which] = _around(circle, states, effects, places, self._accuracy.cut)
            chances[which, :size] = np.fft.irfft(means, size)
        return chances, errors

    def marginals(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """(halves, qubits): the chance that each qubit reads 1; and each half's error."""
        width = len(self.rates)
        weights = np.ones((width + 1, width, 2, 1))  # the last gives the trace
        weights[range(width), range(width), 0] = 0
        effects = Network.product(self._layout, self._read(weights))
        chances, errors = np.empty((len(pairs), width)), np.empty(len(pairs))
        for part, batch in self._batches(pairs.rows[pairs.first], None, self._accuracy):
            for rows in blocks(len(batch), pairs_at_once(batch, effects) // 16):
                tolerance = self._accuracy.cut + _UNROLLING * batch.distance[rows]
                mean, error = traces(batch.part(rows), effects, tolerance)
                chances[part][rows] = (mean[:-1] / mean[-1]).T
                errors[part][rows] = np.abs(mean[-1] - 1) + error.max(axis=0) + batch.distance[rows]
        return chances, errors

    def is_within(self, bond: int) -> bool:
        """Whether a point with unremarkable angles needs no larger bond for full accuracy."""
        row = np.random.default_rng(0).uniform(
            0, np.pi, (1, len(self._source[0].compute.parameters))
        )
        return self._network(row, None, replace(_FINEST, most_bond=bond + 1)).bond <= bond

    def _tiles(self, pairs: Pairs, weights: np.ndarray, accuracy: Accuracy) -> Iterator[_Tile]:
        """Some of the pairs, their states and effects, and their places in the matrix of those.

        Without places, each effect has its own state.
        """
        (firsts, first), (seconds, second) = renumbered(pairs.first), renumbered(pairs.second)
        for held in self._held_states(pairs.rows[firsts], accuracy):
            is_held = (held[0][0].start <= first) & (first < held[-1][0].stop)
            needed, local = renumbered(second[is_held])
            members = np.flatnonzero(is_held)
            for rows, effects in self._batches(pairs.rows[seconds[needed]], weights, accuracy):
                span = slice(*np.searchsorted(local, [rows.start, rows.stop]))
                which, row, column = members[span], local[span] - rows.start, first[members[span]]
                for columns, states in held:
                    inside = (columns.start <= column) & (column < columns.stop)
                    if inside.any():
                        places = row[inside], column[inside] - columns.start
                        yield from _cut_up(which[inside], states, effects, *places)

    def _held_states(
        self, rows: np.ndarray, accuracy: Accuracy
    ) -> Iterator[list[tuple[slice, Network]]]:
        """As many batches of states at a time as memory allows."""
        held, room = [], _room(_HELD_NUMBERS)
        for part, states in self._batches(rows, None, self._accuracy):
            if accuracy != self._accuracy:
                states = states.part(slice(None), accuracy.cut)
            held.append((part, states))
            if part.stop == len(rows) or sum(len(s) * s.row_size for _, s in held) > room:
                yield held
                held = []

    def _batches(
        self, rows: np.ndarray, weights: np.ndarray | None, accuracy: Accuracy
    ) -> Iterator[tuple[slice, Network]]:
        """One row goes ahead, to size the batches, and so that any refusal comes quickly."""
        size = self._network(rows[:1], weights, accuracy).row_size
        for part in blocks(len(rows), min(_BATCH_NUMBERS // size, _BATCH_ROWS)):
            yield part, self._network(rows[part], weights, accuracy)

    def _network(self, rows: np.ndarray, weights: np.ndarray | None, accuracy: Accuracy) -> Network:
        """The rows' states, or else their effects for `weights[qubit, bit read, open bit]`."""
        is_effect = weights is not None
        key = self._source, accuracy, rows.tobytes(), weights is not None and weights.tobytes()
        if (network := _latest.pop(key, None)) is None:
            ground = np.tile([[1], [0], [0], [1]], (len(self.rates), 1, 1)) / math.sqrt(2)
            start = ground if weights is None else self._read(weights)
            steps = self._halves[is_effect].blocks(rows, backwards=is_effect)
            network = evolved(self._layout, start, steps, len(rows), accuracy)
        _latest[key] = network
        room = _room(_REMEMBERED_NUMBERS)
        while sum(len(each) * each.row_size for each in [*_latest.values()]) > room:
            _latest.pop(next(iter(_latest)), None)
        return network

    def _read(self, weights: np.ndarray) -> np.ndarray:
        """The Pauli coefficients of each qubit's effect, from weights on the bit that it reads."""
        factors = np.zeros((*weights.shape[:-2], 4, weights.shape[-1]))
        factors[..., [0, 3], :] = PARITIES @ confusion(self.rates).mT @ weights / math.sqrt(2)
        return factors


wide_patch = lru_cache(maxsize=16)(WidePatch)


@lru_cache(maxsize=64)
def is_cheaper_wide(patch: Compiled, noise: Noise) -> bool:
    """Whether networks beat whole Pauli vectors. It never depends on the points or the shots."""
    if (width := len(patch.qubits)) <= ALWAYS_DENSE or width >= NEVER_DENSE:
        return width > ALWAYS_DENSE
    with suppress(TooLargeError):  # a network's time goes with the cube of its bond
        bond = round(_BREAK_EVEN_BOND * 4 ** ((width - 10) / 3))
        return wide_patch(patch, noise, _FINEST).is_within(min(bond, _FINEST.most_bond))
    return False


def _around(
    circle: np.ndarray, states: Network, effects: Network, places: _Places, cut: float
) -> tuple[np.ndarray, np.ndarray]:
    """(pairs, circle): the mean of t^ones at each t, from 1 on; and each pair's error.

    On many qubits it soon falls by orders of magnitude, and rougher networks then do.
    """

    @cache
    def rougher(level: float) -> tuple[Network, Network]:
        return states.part(slice(None), level), effects.part(slice(None), level)

    def level_for(mean: np.ndarray) -> float:
        fitting = (c for c in _ROUGH_CUTS if cut < c and c * np.abs(mean).max() < cut / 10)
        return max(fitting, default=0.0)

    truncated = _outer(np.add, effects.distance, states.distance, places)
    means, unrolled, level = list[np.ndarray](), np.zeros(truncated.shape), 0.0
    while len(means) < len(circle):
        own, open_bits = rougher(level)
        scored = open_bits.scored(circle[len(means)])
        mean, error = traces(own, scored, cut + _UNROLLING * truncated, places is None)
        if level_for(mean) >= level:  # or else it has grown again, and is done over
            means.append(_at(mean, places))
            unrolled = np.maximum(unrolled, error)
        level = level_for(mean)
    return np.stack(means, axis=1), np.abs(means[0] - 1) + _at(truncated + unrolled, places) + cut


def _room(numbers: int) -> int:
    """So many numbers, or fewer if they would take over a quarter of the free memory."""
    return min(numbers, available_memory() // 32)


def _cut_up(
    which: np.ndarray, states: Network, effects: Network, row: np.ndarray, column: np.ndarray
) -> Iterator[_Tile]:
    """Square tiles that fit in the cache. The pairs of nearly empty ones are taken singly."""
    most = pairs_at_once(states, effects)
    side = max(math.isqrt(most), 1)
    tiles, singles = row // side * len(states) + column // side, []
    for tile in np.unique(tiles):
        own = np.flatnonzero(tiles == tile)
        (rows, down), (columns, across) = renumbered(row[own]), renumbered(column[own])
        if len(own) < _SPARSE * len(rows) * len(columns):
            singles += own.tolist()
        else:
            yield which[own], states.part(columns), effects.part(rows), (down, across)
    for part in blocks(len(singles), min(most, _BATCH_ROWS)):
        own = np.array(singles[part])
        yield which[own], states.part(column[own]), effects.part(row[own]), None


def _outer(join: np.ufunc, effects: np.ndarray, states: np.ndarray, places: _Places) -> np.ndarray:
    return join(effects[:, None], states[:, None] if places is None else states)


def _at(values: np.ndarray, places: _Places) -> np.ndarray:
    return values[:, 0] if places is None else values[places]
