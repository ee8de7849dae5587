"""Try a scheme on a sample of the points, and compare it with the exact kernel."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from qkfail.backends import Emulator, Shots, Side
from qkfail.backends.device import Device
from qkfail.backends.noisy import DeviceSimulator
from qkfail.backends.pairs import distinct_rows
from qkfail.errors import SchemeError
from qkfail.kernels.all_pairs import AllPairs
from qkfail.kernels.anchors import Anchors
from qkfail.kernels.centres import features_of
from qkfail.kernels.landmarks import Landmarks
from qkfail.kernels.pricing import MAX_SHOTS
from qkfail.kernels.schemes import Scheme
from qkfail.simulation.overlaps import fidelities
from qkfail.simulation.states import simulate

_COMPARED, _HELD_OUT, _POOL = 400, 200, 2500  # points, at most
_FOLDS = 5
_MARGIN = 0.85  # of a scheme's own limit, since the real run has other noise


class Trials:
    """Schemes choose their centres from a pool, and are judged on part of it and on unseen rows."""

    def __init__(self, points: Side, new: Side | None) -> None:
        self._new = new
        rows = np.random.default_rng(0).permutation(distinct_rows(points.values)[0])
        self._points, self._held = replace(points, values=rows), _held_out(len(rows))
        states = simulate(points.circuit, rows[: self._held + _COMPARED])
        self._exact = fidelities(states, states[self._held :])
        self._spread = float(self._exact.std())

    def error(self, scheme: Scheme, backend: Shots | Emulator) -> float:
        """The root mean square error. Raises `InputError` where the scheme would not serve."""
        unseen, pool = self._fold(0)
        training = pool if isinstance(scheme, Anchors) else _rows(pool, slice(_COMPARED))
        if isinstance(scheme, Landmarks):  # their place and their own block's shots follow the pool
            scheme = copy.copy(scheme).set_params(landmarks=features_of(scheme.centres(pool)))
            requests = [scheme.plan(pool)[0], *scheme.plan(training)[1:]]
        else:
            requests = scheme.plan(training)
        if isinstance(scheme, AllPairs):
            # The noise floor averages along rows, so fewer points need more shots to do as well.
            shots = round((backend.shots or 0) * len(self._points) / len(training))
            backend = copy.copy(backend).set_params(shots=min(shots, MAX_SHOTS))
        results = backend.run(requests + scheme.plan_rows(training, unseen))
        fitted = scheme.fit(training, results[: len(requests)])
        rows = fitted.transform(unseen, results[len(requests) :]).values
        measured = np.vstack([rows, fitted.entries.values[:_COMPARED]])[:, :_COMPARED]
        error = float(np.sqrt(np.mean((measured - self._exact) ** 2)))
        if (limit := getattr(scheme, "max_error", None)) and fitted.error > _MARGIN * limit:
            raise SchemeError(
                f"its error of {fitted.error:.3f} is so near its limit of {limit} that a run "
                "could be refused"
            )
        if error > self._spread / 2:
            raise SchemeError(
                f"its error of {error:.2g} is over half the entries' spread of {self._spread:.2g}"
            )
        return error

    def require_reach(self, scheme: Anchors, backend: Shots) -> None:
        """A few unseen rows prove little, so small sets take turns at being held out."""
        folds = map(self._fold, range(1, min(-(-_HELD_OUT // self._held), _FOLDS)))
        for unseen, pool in [*folds, *([(self._new, self._points)] if self._new else [])]:
            scheme.fit(pool, backend.run(scheme.plan(pool))).transform(unseen, [])

    def _fold(self, number: int) -> tuple[Side, Side]:
        order = np.roll(np.arange(len(self._points)), -number * self._held)
        unseen, pool = order[: self._held], order[self._held :][:_POOL]
        return _rows(self._points, unseen), _rows(self._points, pool)


def emulator_like(backend: Any, device: Device, shots: int) -> Emulator:
    """The backend's device and mitigation, packed as a real run would be."""
    readout = backend.readout and "exact"  # M3 agrees with it, and is far slower
    emulator = Emulator(device, shots, 0, readout, packed=getattr(backend, "equalize", True))
    if isinstance(backend, DeviceSimulator):
        noise = "noise_scale", "gate_noise", "relaxation", "readout_noise"
        emulator.set_params(**{name: getattr(backend, name) for name in noise})
    return emulator


def _held_out(count: int) -> int:
    return int(np.clip(count // _FOLDS, 1, _HELD_OUT))


def _rows(side: Side, which: slice | np.ndarray) -> Side:
    return replace(side, values=side.values[which])
