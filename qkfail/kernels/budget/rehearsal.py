"""A wide run in small: a few points on the emulator, against the same kernel without noise."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from qkfail.backends import Backend
from qkfail.backends.requests import distinct_rows
from qkfail.errors import SchemeError, TooLargeError
from qkfail.kernels.quantum import QuantumKernel
from qkfail.kernels.schemes.all_pairs import AllPairs

POINTS = 8
_MOST_COUPLINGS = 2  # two-qubit gates of a half, for each qubit; more take minutes to emulate
_MOST_SPREADS = 2
_LEAST_CORRELATION = 0.5  # chance gives as much once in 300 rehearsals


@dataclass(frozen=True)
class Rehearsal:
    """How the entries off the diagonal compare with the noiseless ones."""

    error: float  # root mean square
    correlation: float

    def __str__(self) -> str:
        return f"an error of {self.error:.2g} and a correlation of {self.correlation:.2f}"


def rehearse_on_emulator(kernel: QuantumKernel, X: np.ndarray, shots: int) -> Rehearsal | None:
    """As `rehearse`, under the noise of the kernel's device. None if that is slow or unknown."""
    half = kernel.half(X.shape[1])
    if sum(len(gate.qubits) == 2 for gate in half.gates) > _MOST_COUPLINGS * half.width:
        return None
    emulator = kernel.active_backend.emulated(shots)
    return None if emulator is None else rehearse(kernel, X, emulator)


def rehearse(kernel: QuantumKernel, X: np.ndarray, backend: Backend) -> Rehearsal | None:
    """Measure a few points on a simulator, and raise `InputError` if no signal is left.

    All pairs stand in for a scheme that needs many points. None says that the circuit is too
    entangled, or that the points are too few.
    """
    points = np.random.default_rng(0).permutation(distinct_rows(X)[0])[:POINTS]
    if len(points) < POINTS or (exact := kernel.exact_twin(X.shape[1])) is None:
        return None
    scheme = kernel.active_scheme
    if scheme.estimates_fidelity and scheme.is_modelled:
        scheme = AllPairs()
    try:
        estimate = QuantumKernel(kernel.embedding, backend, scheme, kernel.bandwidth).estimate(
            points
        )
    except TooLargeError:
        return None
    if not scheme.estimates_fidelity:
        exact = clone(exact).set_params(scheme=clone(scheme).set_params(**estimate.chosen))
    pairs = np.triu_indices(POINTS, 1)
    measured, truth = estimate.measured[pairs], exact(points)[pairs]
    scale = measured.std() * truth.std()
    correlation = float(np.cov(measured, truth, bias=True)[0, 1] / scale) if scale else 0.0
    if correlation < _LEAST_CORRELATION:
        raise SchemeError(
            f"no signal is left: the entries have a correlation of {correlation:z.2f} with the "
            "noiseless ones"
        )
    error = float(np.sqrt(np.mean((measured - truth) ** 2)))
    # Noise rescales another kernel, which an SVM does not mind. A fidelity is corrected for that.
    if scheme.estimates_fidelity and error > _MOST_SPREADS * truth.std():
        raise SchemeError(
            f"no signal is left: an error of {error:.2g} drowns the entries' spread of "
            f"{truth.std():.2g}"
        )
    return Rehearsal(error, correlation)
