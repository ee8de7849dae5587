"""Qiskit's angle expressions, evaluated and differentiated for many rows of values at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qkfail.errors import InputError

Angle = ParameterExpression | float
_Polynomial = dict[tuple[Parameter, ...], float]
_MAX_DEGREE = 3


class Expressions:
    """A vector function from parameter values (rows, parameters) to angles (rows, expressions).

    Polynomials, which nearly all embeddings use, become one matrix product. Qiskit evaluates
    anything else row by row.
    """

    def __init__(self, expressions: Sequence[Angle], parameters: Sequence[Parameter]) -> None:
        self._expressions = list(expressions)
        self._column = {parameter: i for i, parameter in enumerate(parameters)}
        polynomials = [_polynomial(expression, _MAX_DEGREE) for expression in expressions]
        self._general = [i for i, polynomial in enumerate(polynomials) if polynomial is None]

        monomials = {m: None for polynomial in polynomials for m in polynomial or ()}
        row_of = {monomial: i for i, monomial in enumerate(monomials)}
        ones = len(parameters)  # short monomials are padded with a column of ones
        self._factors = np.full((max([1, *map(len, monomials)]), len(monomials)), ones)
        for monomial, row in row_of.items():
            self._factors[: len(monomial), row] = [self._column[p] for p in monomial]
        self._coefficients = np.zeros((len(monomials), len(expressions)))
        for i, polynomial in enumerate(polynomials):
            for monomial, coefficient in (polynomial or {}).items():
                self._coefficients[row_of[monomial], i] = coefficient

    def __call__(self, values: np.ndarray) -> np.ndarray:
        padded = np.ones((len(values), values.shape[1] + 1))
        padded[:, :-1] = values
        with np.errstate(over="ignore", invalid="ignore"):
            angles = padded[:, self._factors].prod(axis=1) @ self._coefficients
        for i in self._general:
            angles[:, i] = self._row_by_row(self._expressions[i], values)
        if not np.isfinite(angles).all():
            row, i = np.argwhere(~np.isfinite(angles))[0]
            raise InputError(
                f"the angle {self._expressions[i]} is not a finite real number at row {row}: "
                "scale the features into the range that the circuit expects"
            )
        return angles

    def pull_back(self, values: np.ndarray, angle_gradient: np.ndarray) -> np.ndarray:
        """The chain rule: a gradient by the angles becomes one by the parameters, row by row."""
        sources, derivatives, targets = self._jacobian
        return (angle_gradient[:, sources] * derivatives(values)) @ targets

    @cached_property
    def _jacobian(self) -> tuple[np.ndarray, "Expressions", np.ndarray]:
        entries = [
            (i, parameter)
            for i, expression in enumerate(self._expressions)
            for parameter in _parameters(expression)
        ]
        derivatives = [_derivative(self._expressions[i], parameter) for i, parameter in entries]
        if None in derivatives:
            culprit = self._expressions[entries[derivatives.index(None)][0]]
            raise InputError(f"the angle {culprit} has no derivative")
        targets = np.eye(len(self._column))[[self._column[parameter] for _, parameter in entries]]
        sources = np.array([i for i, _ in entries], dtype=int)
        return sources, Expressions(derivatives, list(self._column)), targets

    def _row_by_row(self, expression: ParameterExpression, values: np.ndarray) -> np.ndarray:
        used = _parameters(expression)
        rows = values[:, [self._column[parameter] for parameter in used]].tolist()
        angles = np.array([expression.bind_all(dict(zip(used, row, strict=True))) for row in rows])
        return np.where(angles.imag == 0, angles.real, np.nan)


def _parameters(expression: Angle) -> list[Parameter]:
    if isinstance(expression, ParameterExpression):
        return sorted(expression.parameters, key=str)
    return []


def _derivative(expression: ParameterExpression, parameter: Parameter) -> Angle | None:
    try:
        return expression.gradient(parameter)
    except RuntimeError:  # sign()
        return None


def _polynomial(expression: Angle, degree: int) -> _Polynomial | None:
    """The expression's coefficients, if differentiating it `degree` times leaves only numbers."""
    polynomial: _Polynomial = {}
    while remaining := _parameters(expression):
        parameter = remaining[0]
        slope = _derivative(expression, parameter) if degree else None
        if slope is None or (terms := _polynomial(slope, degree - 1)) is None:
            return None
        for monomial, value in terms.items():  # integrate the slope from zero
            polynomial[parameter, *monomial] = value / (1 + monomial.count(parameter))
        expression = expression.bind({parameter: 0.0})  # type: ignore[union-attr]
    constant = complex(expression)
    if constant.imag:
        return None
    return polynomial | ({(): constant.real} if constant else {})
