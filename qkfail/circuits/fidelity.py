"""The compute-uncompute circuit, whose all-zero probability is one kernel entry."""

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qkfail.circuits.custom import CircuitSource, as_embedding
from qkfail.circuits.embeddings import Embedding


def fidelity_circuit(
    embedding: Embedding | CircuitSource, n_features: int, measure: bool = True
) -> QuantumCircuit:
    """U(a), a barrier, then the inverse of U(b), with the embedding's angles bound.

    The parameters are a[0], a[1], ..., then b[0], b[1], .... The barrier stops a compiler from
    cancelling one half against the other, which would hide the noise of diagonal entries.
    """
    embedding = as_embedding(embedding)
    template = embedding.template(n_features)

    def half(name: str) -> QuantumCircuit:
        values = [*ParameterVector(name, n_features), *embedding.theta.ravel()]
        bindings = dict(zip(template.parameters, values, strict=True))
        return template.circuit.assign_parameters(bindings, strict=False)

    circuit = QuantumCircuit(template.width)
    circuit.compose(half("a"), inplace=True)
    circuit.barrier()
    circuit.compose(half("b").inverse(), inplace=True)
    if measure:
        circuit.measure_all()
    return circuit
