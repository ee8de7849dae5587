"""The fastest ways known to wide overlaps through Aer's matrix product states and quimb.

Each peer is two functions: one gives the states of some points, and one the overlap of two states.
"""

from functools import cache

import cotengra
import numpy as np
import quimb.tensor as qtn
from layered import gates_of, layers_of
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator

_AER = AerSimulator(method="matrix_product_state", max_parallel_threads=1)


def aer_states(embedding, X):
    """Aer has no rings. Folded flat, a ring's neighbours are two sites apart at most."""
    width, layers = embedding.width, layers_of(embedding, X)
    site = [min(2 * qubit, 2 * (width - qubit) - 1) for qubit in range(width)]
    circuits = [QuantumCircuit(width) for _ in X]
    for point, circuit in enumerate(circuits):
        for qubits, gate in gates_of(layers, point):
            sites = [site[qubit] for qubit in qubits]
            if len(qubits) == 1:
                circuit.unitary(gate, sites)
            else:
                circuit.p(gate[2], sites[0])
                circuit.cp(gate[3] - gate[2], *sites)
        circuit.save_matrix_product_state()
    result = _AER.run(circuits, shots=1).result()
    saved = (result.data(point)["matrix_product_state"] for point in range(len(X)))
    return [
        [np.stack(pair, axis=1) * weights for pair, weights in zip(sites, [*cuts, 1], strict=True)]
        for sites, cuts in saved
    ]


def aer_overlap(ket, bra):
    """Aer has no overlap of two saved states, so this is the plain sweep in NumPy."""
    left = np.ones((1, 1))
    for a, b in zip(ket, bra, strict=True):
        half = (left @ a.reshape(len(a), -1)).reshape(-1, a.shape[2])
        left = b.reshape(-1, b.shape[2]).conj().T @ half
    return left[0, 0]


def quimb_states(embedding, X):
    """A ring of tensors, which is several times faster than quimb's `CircuitMPS`."""
    width, layers, states = embedding.width, layers_of(embedding, X), []
    for point in range(len(X)):
        ring = qtn.MPS_computational_state("0" * width, cyclic=True, dtype=complex)
        for qubits, gate in gates_of(layers, point):
            if len(qubits) == 1:
                ring.gate_(gate, qubits, contract=True)
            else:
                ring.gate_(np.diag(np.exp(1j * gate)), qubits, "reduce-split", cutoff=1e-20)
        bonds = [ring.bond((j - 1) % width, j) for j in range(width)]
        legs = zip(bonds, ring.site_inds, [*bonds[1:], bonds[0]], strict=True)
        states.append([ring[j].transpose(*three).data for j, three in enumerate(legs)])
    return states


def quimb_overlap(ket, bra):
    """By quimb's contractor, with one path that is found once for all pairs."""
    return _contraction(tuple(a.shape for a in ket + bra))(*ket, *(b.conj() for b in bra))


@cache
def _contraction(shapes):
    width = len(shapes) // 2
    legs = [((s, j), ("qubit", j), (s, (j + 1) % width)) for s in "ab" for j in range(width)]
    return cotengra.array_contract_expression(legs, (), shapes=shapes, optimize="greedy")


PEERS = {"Aer's MPS": (aer_states, aer_overlap), "quimb": (quimb_states, quimb_overlap)}
