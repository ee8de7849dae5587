"""The compiled loops for wide states, where their blocks and their divisions could go wrong."""

import subprocess
import sys

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Statevector

from qkfail import IQP
from qkfail.circuits import Template
from qkfail.simulation.states import simulate


def assert_matches_qiskit(template, rows):
    for row, state in zip(rows, simulate(template, np.array(rows)), strict=True):
        expected = Statevector(template.circuit.assign_parameters(row)).data
        np.testing.assert_allclose(state * np.vdot(state, expected), expected, atol=1e-13)


@pytest.mark.parametrize("width", range(11, 17))
def test_every_pair_of_qubits_has_its_own_phase_at_every_remainder_of_the_width(width):
    rows = np.random.default_rng(width).uniform(-2, 2, (2, width))
    assert_matches_qiskit(IQP(width, 2).template(width), rows)


def test_turns_by_nothing_and_by_half_a_circle_stay_exact():
    x, circuit = ParameterVector("x", 1), QuantumCircuit(12)
    circuit.ry(0.4, range(0, 12, 2))
    for _ in range(3):
        circuit.cz(range(11), range(1, 12))
        circuit.rx(x[0], range(12))
        circuit.cx(range(11), range(1, 12))
        circuit.ry(x[0], range(12))
    angles = 0.0, 1e-200, 1e-20, np.pi, np.pi - 1e-9, 2 * np.pi, 1.0
    assert_matches_qiskit(Template(circuit, tuple(x)), [[angle] for angle in angles])


def test_the_loops_load_late_and_need_no_folder_to_write_to():
    script = """
import sys
from qkfail import IQP, QuantumKernel
QuantumKernel(IQP(10, 2))([[0.1], [0.2]])
assert "numba" not in sys.modules
from numba.core.caching import CacheImpl
from qkfail.simulation.compiled import compiled
CacheImpl._locator_classes.clear()
import colorsys
assert compiled(colorsys.rgb_to_yiq)(0.0, 1.0, 0.0)[0] == 0.59
"""
    subprocess.run([sys.executable, "-c", script], check=True)
