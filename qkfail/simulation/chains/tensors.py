"""Each site's tensor for many points, and the chain rule from the tensors back to the angles.

A site's qubit is run alone through its gates, once for each value of the bits that it meets. Sites
with the same pattern of gates run together, on arrays of shape (2, *bits, sites, points).
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from qkfail.circuits import Template
from qkfail.simulation.chains.layout import Action, Layout, layout_of
from qkfail.simulation.steps import angles_of

_X, _Y, _Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_ONE, _NOTHING = np.diag([0, 1]), np.zeros((2, 2))
# Up to a global phase, a gate is exp(-i angle G), where one without an angle turns by pi. A
# two-qubit gate has a G on its second qubit for each value of its first.
_GENERATORS = {
    "h": [(_X + _Z) / 8**0.5],
    "x": [_X / 2],
    "rx": [_X / 2],
    "ry": [_Y / 2],
    "rz": [_Z / 2],
    "p": [_Z / 2],
    "cx": [_NOTHING, (_X - np.eye(2)) / 2],
    "cz": [_NOTHING, -_ONE],
    "cp": [_NOTHING, -_ONE],
    "crz": [_NOTHING, _Z / 2],
    "rzz": [_Z / 2, -_Z / 2],
}


@dataclass(frozen=True, eq=False)
class _Step:
    """One action on every site of a group."""

    generator: np.ndarray | None  # (2, 2, *bits, 1, 1); None copies the qubit to a bit
    shape: tuple[int, ...]  # of a state that depends on this step's bit alone
    rows: np.ndarray  # each site's angle, as a row of `Angles`
    scales: np.ndarray  # (sites, 1): the factor on that row

    def matrix(self, angles: np.ndarray, varies: np.ndarray) -> np.ndarray:
        """(2, 2, *bits, sites, points), or only its diagonal if that is all of it."""
        if self.generator is None:
            return np.eye(2).reshape(self.shape)
        points = slice(None if varies[self.rows].any() else 1)
        angle = angles[self.rows, points] * self.scales
        if self.is_diagonal:
            levels = np.stack([self.generator[0, 0], self.generator[1, 1]]).real
            return np.exp(-1j * (levels * angle))
        # Each of these generators is a multiple of the identity, plus 0 or half a Pauli operator.
        identity = np.eye(2).reshape(2, 2, *[1] * (len(self.shape) - 1))
        mean = (self.generator[0, 0] + self.generator[1, 1]).real / 2
        half_axis = self.generator - mean * identity
        turn = np.sqrt(np.square(np.abs(half_axis[0])).sum(axis=0)) * angle
        rotation = np.cos(turn) * identity - 2j * np.sin(turn) * half_axis
        return rotation * np.exp(-1j * mean * angle) if mean.any() else rotation

    @cached_property
    def is_diagonal(self) -> bool:
        return self.generator is None or not self.generator[0, 1].any()

    def apply(self, matrix: np.ndarray, state: np.ndarray, undo: bool = False) -> np.ndarray:
        if self.is_diagonal:
            return (matrix.conj() if undo else matrix) * state
        return _times(matrix.conj().swapaxes(0, 1) if undo else matrix, state)


@dataclass(frozen=True, eq=False)
class _Group:
    """Sites with the same pattern of gates and bits."""

    steps: list[_Step]
    bits: int
    sources: np.ndarray  # for each entry of a tensor that is not always 0, its place in the state
    places: np.ndarray  # (those entries, sites): its place among a point's numbers

    def run(self, angles: np.ndarray, varies: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """The state at the start, and then after each step, with that step's matrix."""
        yield (state := np.array([1, 0j]).reshape(2, *[1] * (self.bits + 2)),)
        for step in self.steps:
            matrix = step.matrix(angles, varies)
            yield (state := step.apply(matrix, state)), matrix

    def shape(self, points: int) -> tuple[int, ...]:
        return *[2] * (1 + self.bits), self.places.shape[1], points


def tensors_of(template: Template, values: np.ndarray) -> np.ndarray:
    """(numbers, points): every site's tensor [left bond, qubit, right bond], one after another."""
    angles, varies = angles_of(template).rows(values)
    tensors = np.zeros((layout_of(template).offsets[-1], len(values)), complex)
    for group in _groups(template):
        *_, (state, *_) = group.run(angles, varies)
        state = np.broadcast_to(state, shape := group.shape(len(values)))
        tensors[group.places] = state.reshape(-1, *shape[-2:])[group.sources]
    return tensors


def pull_back(template: Template, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The gradient of Re sum(slopes * tensors) by each row of the values."""
    angles, varies = (known := angles_of(template)).rows(values)
    gradient = np.zeros_like(angles)
    for group in _groups(template):
        shape = group.shape(len(values))
        costate = np.zeros((2 << group.bits, *shape[-2:]), complex)
        np.add.at(costate, group.sources, slopes[group.places].conj())
        costate, (_, *history) = costate.reshape(shape), group.run(angles, varies)
        for step, (state, matrix) in zip(group.steps[::-1], history[::-1], strict=True):
            if step.generator is not None and step.rows.any():
                slope = (costate.conj() * _times(step.generator, state)).imag
                np.add.at(gradient, step.rows, step.scales * slope.reshape(-1, *shape[-2:]).sum(0))
            costate = step.apply(matrix, costate, undo=True)
    return known.expressions.pull_back(values, gradient[1:].T)


def _times(matrix: np.ndarray, state: np.ndarray) -> np.ndarray:
    return matrix[:, 0] * state[0] + matrix[:, 1] * state[1]


@lru_cache(maxsize=64)
def _groups(template: Template) -> list[_Group]:
    layout, alike = layout_of(template), defaultdict(list)
    for site in range(template.width):
        alike[_pattern(layout, site)].append(site)
    return [_group(template, layout, sites, *pattern) for pattern, sites in alike.items()]


def _pattern(layout: Layout, site: int) -> tuple[tuple, tuple[int, ...], tuple[int, ...]]:
    """A site's actions and its two cuts, with its bits numbered as it first meets them."""
    numbers: dict[int, int] = {}

    def number(bit: int) -> int:
        return numbers.setdefault(bit, len(numbers))

    actions = tuple(
        (gate and gate.name, None if bit is None else number(bit), is_first)
        for gate, bit, is_first in layout.actions[site]
    )
    left, right = layout.cuts[site], layout.cuts[(site + 1) % len(layout.cuts)]
    return actions, tuple(map(number, left)), tuple(map(number, right))


def _group(
    template: Template,
    layout: Layout,
    sites: list[int],
    actions: tuple,
    left: tuple[int, ...],
    right: tuple[int, ...],
) -> _Group:
    met = len({bit for _, bit, _ in actions} - {None})
    columns = zip(*(layout.actions[site] for site in sites), strict=True)
    steps = [
        _step(template, column, bit, met)
        for column, (_, bit, _) in zip(columns, actions, strict=True)
    ]
    # Any other bit of the two cuts passes through unchanged.
    qubit, *bits = np.indices([2] * (1 + len({*left, *right}))).reshape(
        -1, 2 << len({*left, *right})
    )

    def number(digits: list[np.ndarray]) -> np.ndarray:
        return np.ravel_multi_index(digits, [2] * len(digits))

    entries = number([*(bits[bit] for bit in left), qubit, *(bits[bit] for bit in right)])
    return _Group(
        steps, met, number([qubit, *bits[:met]]), entries[:, None] + layout.offsets[sites]
    )


def _step(template: Template, column: tuple[Action, ...], bit: int | None, bits: int) -> _Step:
    shape = 2, *(2 if each == bit else 1 for each in range(bits)), 1, 1
    gate, _, is_first = column[0]
    if gate is None:
        return _Step(None, shape, np.zeros(0, int), np.zeros(0))
    generator = np.array(_GENERATORS[gate.name], complex)
    if is_first:  # the gate is diagonal, and its qubits change roles
        generator = np.array([np.diag(levels) for levels in generator.diagonal(0, 1, 2).T])
    rows, scales = zip(*(angles_of(template).of(each.gate or gate) for each in column), strict=True)
    generator = generator.transpose(1, 2, 0).reshape(2, *shape)
    return _Step(generator, shape, np.array(rows), np.array(scales)[:, None])
