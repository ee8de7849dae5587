import operator
import tracemalloc

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector

from qkfail import InputError
from qkfail.circuits.expressions import Expressions

PARAMETERS = [*ParameterVector("θ", 2), Parameter("sin"), Parameter("a b-1")]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
UNARY = ["sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign", "__neg__"]


def random_expression(rng, depth):
    if depth == 0:
        return PARAMETERS[rng.integers(4)]
    inner = random_expression(rng, depth - 1)
    if rng.random() < 0.3:
        return getattr(inner, rng.choice(UNARY))()
    other = random_expression(rng, rng.integers(depth))
    if rng.random() < 0.4:
        other = [2, -3, 0.5, -1.25, 1e-3, np.pi][rng.integers(6)]
    return BINARY[rng.integers(5)](*[inner, other][:: rng.choice([1, -1])])


def test_random_expressions_match_qiskit():
    rng, compared = np.random.default_rng(0), 0
    for _ in range(1500):
        row = rng.uniform(0.1, 0.9, (1, 4))
        try:
            expression = random_expression(rng, rng.integers(1, 5))
            function = Expressions([expression], PARAMETERS)
            value = function(row).item()
        except (InputError, ZeroDivisionError):
            continue
        if abs(value) > 1e15:  # Qiskit caps whole-number powers at 2^63
            continue
        expected = expression.bind_all(dict(zip(PARAMETERS, row[0].tolist(), strict=True)))
        assert value == pytest.approx(expected, rel=1e-9), str(expression)
        compared += 1
    assert compared > 1000


def test_derivatives_match_closed_forms():
    a, b, *_ = PARAMETERS
    angles = Expressions([a, a * b, (a - b) ** 3, a.arcsin() / b, (a - b).abs(), a - a], [a, b])
    x, y = 0.3, 0.8
    expected = [
        [1, 0],
        [y, x],
        [3 * (x - y) ** 2, -3 * (x - y) ** 2],
        [1 / np.sqrt(1 - x * x) / y, -np.arcsin(x) / y**2],
        [-1, 1],
        [0, 0],
    ]
    np.testing.assert_allclose(angles.pull_back(np.tile([x, y], (6, 1)), np.eye(6)), expected)


def test_a_complex_angle_is_refused():
    with pytest.raises(InputError, match="must be a real expression"):
        Expressions([PARAMETERS[0] * 2j], PARAMETERS)


def test_memory_is_linear_in_the_number_of_parameters():
    parameters, values = list(ParameterVector("w", 3000)), np.arange(3000.0)[None]
    tracemalloc.start()
    angles = Expressions(parameters * 2, parameters)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    np.testing.assert_array_equal(angles.pull_back(values, angles(values)), 2 * values)
