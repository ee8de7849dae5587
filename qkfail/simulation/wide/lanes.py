"""A type for Numba's loops: four neighbouring amplitudes, as one vector of eight floats.

The compiler cannot vectorise a loop that works in place on eight parts of one array, since it
cannot prove that they are apart. LLVM fits these vectors to the registers of any processor.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

AMPLITUDES = 4
_FLOATS = range(2 * AMPLITUDES)
_VECTOR = ir.VectorType(ir.DoubleType(), len(_FLOATS))
_FUSED = ("contract",)  # lets a product and a sum be one instruction


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("FourAmplitudes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


_LANES = _Lanes()
_operation: Callable[[Any], Callable[..., Any]] = intrinsic  # callers leave out `typing`


@_operation
def load(typing: Any, array: Any, index: Any) -> Any:
    """The amplitudes of a contiguous array from `index` on. Bounds are not checked."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _LANES(array, types.intp), build


@_operation
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.intp, _LANES), build


@_operation
def spread(typing: Any, number: Any) -> Any:
    """A complex number, four times."""

    def build(builder: Any, parts: Any) -> Any:
        return _alternating(builder, *(builder.extract_value(parts, i) for i in (0, 1)))

    return _LANES(types.complex128), _plain(build)


@_operation
def times(typing: Any, left: Any, right: Any) -> Any:
    """The complex products."""

    def build(builder: Any, a: Any, b: Any) -> Any:
        real, imaginary = (_picked(builder, b, b, (i & ~1 | p for i in _FLOATS)) for p in (0, 1))
        straight = builder.fmul(a, real, flags=_FUSED)
        crossed = builder.fmul(_picked(builder, a, a, (i ^ 1 for i in _FLOATS)), imaginary)
        both = (join(straight, crossed, flags=_FUSED) for join in (builder.fsub, builder.fadd))
        return _picked(builder, next(both), next(both), (i + i % 2 * len(_FLOATS) for i in _FLOATS))

    return _LANES(_LANES, _LANES), _plain(build)


@_operation
def scaled(typing: Any, lanes: Any, factor: Any) -> Any:
    """The amplitudes times a real number."""

    def build(builder: Any, a: Any, t: Any) -> Any:
        return builder.fmul(a, _alternating(builder, t, t))

    return _LANES(_LANES, types.float64), _plain(build)


@_operation
def turned(typing: Any, zero: Any, one: Any, tangent: Any) -> Any:
    """(a - t b, b + t a): a real rotation of one qubit, over its cosine."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, t = values
        t = _alternating(builder, t, t)
        pair = _plus(builder, a, builder.fneg(t), b), _plus(builder, b, t, a)
        return cgutils.pack_array(builder, pair)

    return types.UniTuple(_LANES, 2)(_LANES, _LANES, types.float64), build


@_operation
def turned_within(typing: Any, lanes: Any, first: Any, second: Any) -> Any:
    """`turned` for qubits 0 and 1, whose pairs lie within the vector."""

    def build(builder: Any, a: Any, *tangents: Any) -> Any:
        for bit, t in zip((2, 4), tangents, strict=True):
            signs = _alternating(builder, builder.fneg(t), t)
            signs = _picked(builder, signs, signs, (i // bit % 2 for i in _FLOATS))
            a = _plus(builder, a, signs, _picked(builder, a, a, (i ^ bit for i in _FLOATS)))
        return a

    return _LANES(_LANES, types.float64, types.float64), _plain(build)


def _plain(build: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: build(builder, *values)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _picked(builder: Any, a: Any, b: Any, places: Iterable[int]) -> Any:
    """The floats at these places of `a` followed by `b`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(_FLOATS)), list(places))
    return builder.shuffle_vector(a, b, mask)


def _alternating(builder: Any, even: Any, odd: Any) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for place, value in enumerate((even, odd)):
        vector = builder.insert_element(vector, value, ir.IntType(32)(place))
    return _picked(builder, vector, vector, (i % 2 for i in _FLOATS))


def _plus(builder: Any, a: Any, factors: Any, b: Any) -> Any:
    return builder.fadd(a, builder.fmul(factors, b, flags=_FUSED), flags=_FUSED)
