"""The fidelity kernel of an embedding."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.providers import BackendV2
from sklearn.base import clone

from qkfail.backends import Backend, Request, Side, Statevector
from qkfail.backends.protocol import Differentiable
from qkfail.checks import as_points, one_of, positive_number
from qkfail.circuits import Embedding, Template, as_embedding
from qkfail.circuits.custom import CircuitSource
from qkfail.circuits.template import without_cancelling_gates
from qkfail.errors import InputError
from qkfail.kernels.base import Kernel, Linearization, Linearizer, Trainable, Values
from qkfail.kernels.influence import influential
from qkfail.kernels.shift import linearize_by_shifts
from qkfail.simulation.states import simulate


class QuantumKernel(Kernel):
    """k(x, y) = |<psi(b x)|psi(b y)>|^2, where b is the bandwidth.

    The features are used as angles, with no other scaling. `embedding` may also be a Qiskit circuit
    or the path of an OpenQASM 3 file. The default backend is `Statevector()`.
    """

    def __init__(
        self,
        embedding: Embedding | CircuitSource,
        backend: Backend | None = None,
        *,
        bandwidth: float = 1.0,
    ) -> None:
        self.embedding = embedding
        self.backend = backend
        self.bandwidth = bandwidth

    @property
    def embedding(self) -> Embedding:
        return self._embedding

    @embedding.setter
    def embedding(self, embedding: Embedding | CircuitSource) -> None:
        self._embedding = as_embedding(embedding)

    def states(self, X: ArrayLike) -> np.ndarray:
        """Each point's exact state, up to a phase: (points, 2^width), in Qiskit's order."""
        points = as_points(X)
        side = _side(self.embedding.template(points.shape[1]), points, self._values())
        return simulate(side.circuit, side.values)

    def _matrix(self, X: np.ndarray, Y: np.ndarray | None) -> np.ndarray:
        template, values = self._template(X.shape[1]), self._values()
        left = _side(template, X, values)
        right = left if Y is None else _side(template, Y, values)
        return self._backend().run([Request(left, right)])[0].mean

    def trainable(self, n_features: int) -> dict[str, Trainable]:
        effective = influential(self._template(n_features))[n_features:]
        theta, bandwidth = self._values().values()
        return {
            "theta": Trainable(theta, effective.reshape(theta.shape)),
            "bandwidth": Trainable.scale(float(bandwidth)),
        }

    def with_values(self, values: Values) -> Self:
        kernel = clone(self)
        if "theta" in values:
            kernel.set_params(embedding__theta=values["theta"].copy())
        if "bandwidth" in values:
            kernel.set_params(bandwidth=float(values["bandwidth"]))
        return kernel

    def linearizer(self, n_features: int, names: list[str], method: str | None) -> Linearizer:
        template, backend = self._template(n_features), self._backend()
        wanted = influential(template).copy()
        wanted[:n_features] &= "bandwidth" in names
        wanted[n_features:] &= "theta" in names
        one_of(method, "method", ("adjoint", "parameter-shift", None))
        if method != "parameter-shift" and isinstance(backend, Differentiable):
            linearize_side = backend.linearize
        elif method == "adjoint":
            raise InputError(f"adjoint gradients need the Statevector backend, not {backend!r}")
        else:
            linearize_side = partial(linearize_by_shifts, backend, wanted)

        def linearize(X: np.ndarray, values: Values) -> Linearization:
            gram, by_values = linearize_side(_side(template, X, values))

            def pull_back(gram_gradient: np.ndarray) -> Values:
                gradient = by_values(gram_gradient) * wanted
                return {
                    "theta": gradient[:, n_features:].sum(axis=0).reshape(values["theta"].shape),
                    "bandwidth": np.array(np.vdot(gradient[:, :n_features], X)),
                }

            return gram, pull_back

        return linearize

    def _template(self, n_features: int) -> Template:
        template = without_cancelling_gates(self.embedding.template(n_features))
        if len(unused := np.flatnonzero(~influential(template)[:n_features])):
            raise InputError(
                f"the feature {template.features[unused[0]]} (column {unused[0]}) is unused: "
                "its gates change only a global phase, as RZ does on a qubit still in |0>"
            )
        return template

    def _values(self) -> Values:
        bandwidth = positive_number(self.bandwidth, "bandwidth")
        return {"theta": self.embedding.theta, "bandwidth": np.array(bandwidth)}

    def _backend(self) -> Backend:
        backend = Statevector() if self.backend is None else self.backend
        if not isinstance(backend, Backend) or isinstance(backend, type | BackendV2):
            raise InputError(f"backend must come from qkfail.backends, not be {backend!r}")
        return backend


def _side(template: Template, X: np.ndarray, values: Values) -> Side:
    rows = np.empty((len(X), len(template.parameters)))
    rows[:, : X.shape[1]] = X * values["bandwidth"]
    rows[:, X.shape[1] :] = values["theta"].ravel()
    return Side(template, rows)
