"""One piece of noise on a qubit or two, and what twirling makes of it."""

from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_STRINGS = {1: _PAULIS, 2: np.array([np.kron(a, b) for a in _PAULIS for b in _PAULIS])}
# The eigenvalues of Z on one qubit; and of Z on each of two, and of ZZ.
_Z_SIGNS = {1: np.array([[1, -1]]), 2: np.array([[1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])}


@dataclass(frozen=True)
class Fault:
    """Coherent phases, then depolarising noise, then relaxation, all `repeats` times over."""

    qubits: tuple[int, ...]
    lifetimes: tuple[tuple[float, float], ...]  # T1 and T2 of each qubit
    depolarizing: float = 0.0
    seconds: float = 0.0  # of relaxation
    phases: tuple[float, ...] = ()  # the angles of RZ on each qubit, and on two then that of RZZ
    is_twirled: bool = False  # which leaves only the random Pauli errors that it averages to
    repeats: int = 1

    @property
    def is_trivial(self) -> bool:
        return not (self.repeats and (self.depolarizing or self.seconds or any(self.phases)))

    @property
    def fidelity(self) -> float:
        """The chance that a twirled fault does nothing."""
        return float(self.transfer_matrix().trace()) / 4 ** len(self.qubits)

    @property
    def squared_phase(self) -> float:
        return self.repeats * sum(phase**2 for phase in self.phases)

    def transfer_matrix(self) -> np.ndarray:
        """The channel on Pauli vectors, with the first qubit as the fastest index."""
        return _transfer_matrix(self)


@lru_cache(maxsize=4096)
def _transfer_matrix(fault: Fault) -> np.ndarray:
    factors = []
    for t1, t2 in reversed(fault.lifetimes):
        coherence, population = np.exp(-fault.seconds / t2), np.exp(-fault.seconds / t1)
        factors.append(np.diag([1, coherence, coherence, population]))
        factors[-1][3, 0] = 1 - population
    matrix = reduce(np.kron, factors)
    matrix[:, 1:] *= 1 - fault.depolarizing
    if any(fault.phases):
        strings, signs = _STRINGS[len(fault.qubits)], _Z_SIGNS[len(fault.qubits)]
        turn = np.exp(-0.5j * np.array(fault.phases) @ signs)
        turned = strings * np.outer(turn, turn.conj())
        matrix = matrix @ np.einsum("pij,qji->pq", strings, turned).real / len(turn)
    if fault.is_twirled:
        matrix = np.diag(matrix.diagonal())
    return np.linalg.matrix_power(matrix, fault.repeats)
