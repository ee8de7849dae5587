"""Qiskit's angle expressions, evaluated and differentiated for many rows of values at once.

Qiskit binds one row at a time, and its symbolic derivatives can grow without bound. So each
expression is replayed on NumPy arrays, and differentiated exactly by a complex step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.circuit.parameterexpression import op_code_to_method

from qkfail.errors import InputError

_Function = Callable[[list[np.ndarray]], Any]  # of the columns that the expression reads
_STEP = 1e-30
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "__add__": np.add,
    "__sub__": np.subtract,
    "__mul__": np.multiply,
    "__truediv__": np.divide,
    "__pow__": np.power,
    "__rsub__": lambda a, b: np.subtract(b, a),
    "__rtruediv__": lambda a, b: np.divide(b, a),
    "__rpow__": lambda a, b: np.power(b, a),
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan")},
    "exp": np.exp,
    "log": np.log,
    # Written so that a tiny imaginary part passes through as it would through an analytic function.
    "abs": lambda z: z * np.sign(np.real(z)),
    "sign": lambda z: np.sign(np.real(z)),
    "conjugate": lambda z: z,
}


class Expressions:
    """A vector function from parameter values (rows, parameters) to angles (rows, expressions)."""

    def __init__(
        self, expressions: Sequence[ParameterExpression], parameters: Sequence[Parameter]
    ) -> None:
        self._expressions = list(expressions)
        column = {parameter: i for i, parameter in enumerate(parameters)}
        self._selection = np.zeros((len(parameters), len(expressions)))  # for bare parameters
        self._formulas: list[tuple[int, list[int], _Function]] = []
        for i, expression in enumerate(expressions):
            if isinstance(expression, Parameter):
                self._selection[column[expression], i] = 1
            else:
                read = sorted(expression.parameters, key=column.__getitem__)
                self._formulas.append((i, [column[p] for p in read], _compile(expression, read)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            angles = values @ self._selection
            for i, columns, function in self._formulas:
                angles[:, i] = function([values[:, column] for column in columns])
        if not np.isfinite(angles).all():
            row, i = np.argwhere(~np.isfinite(angles))[0]
            raise InputError(
                f"the angle {self._expressions[i]} is not a finite real number at row {row}: "
                "scale the features into the range that the circuit expects"
            )
        return angles

    def pull_back(self, values: np.ndarray, angle_gradient: np.ndarray) -> np.ndarray:
        """The chain rule: a gradient by the angles becomes one by the parameters, row by row."""
        gradient = angle_gradient @ self._selection.T
        for i, columns, function in self._formulas:
            steps = 1j * _STEP * np.eye(len(columns))[..., None]
            stepped = [
                values[:, column] + step for column, step in zip(columns, steps, strict=True)
            ]
            gradient[:, columns] += (np.imag(function(stepped)) / _STEP * angle_gradient[:, i]).T
        return gradient


def _compile(expression: Any, read: list[Parameter]) -> _Function:
    if isinstance(expression, complex):
        raise InputError(f"an angle must be a real expression, but one contains {expression}")
    if not isinstance(expression, ParameterExpression):
        return lambda columns: float(expression)
    if isinstance(expression, Parameter):
        position = read.index(expression)
        return lambda columns: columns[position]
    # The stack program that Qiskit serialises. Its printed form will not do: that drops brackets.
    stack: list[_Function] = []
    for step in expression._qpy_replay:
        stack += [
            _compile(operand, read) for operand in (step.lhs, step.rhs) if operand is not None
        ]
        if (name := op_code_to_method(step.op)) in _BINARY:
            stack[-2:] = [_binary(_BINARY[name], *stack[-2:])]
        else:
            stack[-1] = _unary(_UNARY[name], stack[-1])
    return stack[-1]


def _unary(operation: Callable[[Any], Any], inner: _Function) -> _Function:
    return lambda columns: operation(inner(columns))


def _binary(operation: Callable[[Any, Any], Any], left: _Function, right: _Function) -> _Function:
    return lambda columns: operation(left(columns), right(columns))
