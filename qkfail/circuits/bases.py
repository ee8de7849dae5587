"""A change of measurement basis after a circuit."""

from functools import lru_cache

import numpy as np
from qiskit.circuit import ParameterVector

from qkfail.circuits.gates import Gate, to_circuit
from qkfail.circuits.template import Template

# The RZ and then the RY angle that turn X, Y and Z into Z.
PAULI_ANGLES = np.array([[0, -np.pi / 2], [-np.pi / 2, -np.pi / 2], [0, 0]])


@lru_cache(maxsize=16)
def with_basis_change(template: Template) -> Template:
    """Two more weights for each qubit, so that one compiled circuit serves every basis."""
    angles = ParameterVector("_basis", 2 * template.width)
    turns = [Gate(("rz", "ry")[i % 2], (i // 2,), angle) for i, angle in enumerate(angles)]
    circuit = to_circuit(template.width, [*template.gates, *turns])
    return Template(circuit, template.features, (*template.weights, *angles))
