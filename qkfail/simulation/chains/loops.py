"""The compiled loops that sweep along two states. Each sweeps one bra against `LANES` kets.

An array of shape (numbers, 2, LANES) holds complex numbers side by side, real parts first. The
"environment" at a cut is the overlap of the sites so far, as a matrix [ket's bond, bra's bond].

A ring's overlap is a trace, which takes a sweep for each entry of an environment. But a stretch of
the ring usually forgets its start. Two random environments are swept until they are parallel to
within `TOLERANCE`, and one more sweep round the ring then only scales them, by the overlap.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, void
from numba.core import cgutils
from numba.extending import intrinsic

from qkfail.simulation.chains.layout import SHORTEST_UNROLLED

LANES = 16
TOLERANCE = 1e-12
_CHECKED_EVERY = 4  # sites
_LARGEST_TRACED = 16  # bond; the trace of a larger ring would take seconds for each pair
_TINY = 1e-300
_ONE = np.int64(1)  # Numba would compile a function again for each place of a literal 1
# No loop allocates memory. Without reference counts and wrappers, they compile sooner.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_inner = njit(**_OPTIONS | {"no_cpython_wrapper": True})
_compiled = njit(cache=True, nogil=True, **_OPTIONS)


@intrinsic
def _dot(_: Any, out: Any, x: Any, x_step: Any, y: Any, y_step: Any, count: Any) -> Any:
    """Sum x[k * x_step] * y[k * y_step] in vector registers, twice as fast as Numba's own loop."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        lanes, two, one = ir.VectorType(ir.DoubleType(), LANES), *map(ir.IntType(64), (2, 1))
        arrays = (
            context.make_array(signature.args[i])(context, code, arguments[i]) for i in (0, 1, 3)
        )
        out, x, y = (code.bitcast(array.data, lanes.as_pointer()) for array in arrays)
        real, imag = (cgutils.alloca_once_value(code, lanes(None)) for _ in range(2))

        def load(start: Any, index: Any) -> list[Any]:
            pointer = code.gep(start, [code.mul(index, two)])
            return [code.load(part, align=8) for part in (pointer, code.gep(pointer, [one]))]

        def update(total: Any, operation: Any, a: Any, b: Any) -> None:
            product = code.fmul(a, b, flags=["contract"])
            code.store(operation(code.load(total), product, flags=["contract"]), total)

        with cgutils.for_range(code, arguments[5]) as loop:
            a, b = load(x, code.mul(loop.index, arguments[2]))
            c, d = load(y, code.mul(loop.index, arguments[4]))
            update(real, code.fadd, a, c)
            update(real, code.fsub, b, d)
            update(imag, code.fadd, a, d)
            update(imag, code.fadd, b, c)
        code.store(code.load(real), out, align=8)
        code.store(code.load(imag), code.gep(out, [one]), align=8)

    return void(out, x, x_step, y, y_step, count), generate


@_inner
def _multiply(
    out: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    height: int,
    width: int,
    count: int,
    x_i: int,
    x_k: int,
    y_j: int,
    y_k: int,
) -> None:
    """out[i, j] = the sum over k of x[i, k] y[j, k]. The last four are each index's stride."""
    for i in range(height):
        for j in range(width):
            _dot(out[i * width + j], x[i * x_i], x_k, y[j * y_j], y_k, count)  # type: ignore[call-arg]


@_inner
def _load_bra(out: np.ndarray, bra: np.ndarray, start: int, stop: int) -> None:
    for i in range(start, stop):
        real, imag = bra[i].real, -bra[i].imag
        for lane in range(LANES):
            out[i - start, 0, lane] = real
            out[i - start, 1, lane] = imag


@_inner
def _copy(out: np.ndarray, source: np.ndarray, count: int, sign: float) -> None:
    """A `sign` of -1 conjugates."""
    for i in range(count):
        for lane in range(LANES):
            out[i, 0, lane] = source[i, 0, lane]
            out[i, 1, lane] = sign * source[i, 1, lane]


@_inner
def _advance(environments: np.ndarray, pair: Any, site: int, scratch: np.ndarray) -> None:
    """Move environments from the cut before a site to the cut after it."""
    kets, bra, bonds, offsets = pair
    left, right, ket, conjugate, half = (
        bonds[site],
        bonds[site + 1],
        kets[offsets[site] :],
        scratch[0],
        scratch[1],
    )
    _load_bra(conjugate, bra, offsets[site], offsets[site + 1])
    for each in environments:
        _multiply(half, each, ket, left, 2 * right, left, _ONE, left, _ONE, 2 * right)
        _multiply(each, half, conjugate, right, right, 2 * left, _ONE, right, _ONE, right)


@_inner
def _retreat(environment: np.ndarray, pair: Any, site: int, scratch: np.ndarray) -> None:
    """The reverse of `_advance`. It leaves the site without its ket in `scratch[1]`."""
    kets, bra, bonds, offsets = pair
    left, right, ket, conjugate, half = (
        bonds[site],
        bonds[site + 1],
        kets[offsets[site] :],
        scratch[0],
        scratch[1],
    )
    _load_bra(conjugate, bra, offsets[site], offsets[site + 1])
    _multiply(half, conjugate, environment, 2 * left, right, right, right, _ONE, right, _ONE)
    _multiply(environment, ket, half, left, left, 2 * right, 2 * right, _ONE, 2 * right, _ONE)


@_inner
def _share(first: np.ndarray, second: np.ndarray, size: int, lane: int) -> tuple[complex, float]:
    """The multiple of `first` that is nearest to `second`, and the squared norm of `first`."""
    product, square = 0j, _TINY
    for i in range(size):
        real, imag = first[i, 0, lane], first[i, 1, lane]
        product += complex(real, -imag) * complex(second[i, 0, lane], second[i, 1, lane])
        square += real**2 + imag**2
    return product * (1 / square), square


@_inner
def _are_parallel(first: np.ndarray, second: np.ndarray, size: int) -> bool:
    for lane in range(LANES):
        share, rest = _share(first, second, size, lane)[0], 0.0
        for i in range(size):
            gap = complex(second[i, 0, lane], second[i, 1, lane])
            gap -= share * complex(first[i, 0, lane], first[i, 1, lane])
            rest += gap.real**2 + gap.imag**2
        if rest > TOLERANCE**2:
            return False
    return True


@_inner
def _set_unit(environment: np.ndarray, size: int, entry: int) -> None:
    for i in range(size):
        for lane in range(LANES):
            environment[i, 0, lane] = i == entry
            environment[i, 1, lane] = 0


@_inner
def _overlap(
    out: np.ndarray, pair: Any, random: np.ndarray, both: np.ndarray, scratch: np.ndarray
) -> int:
    """Write each lane's overlap to `out`, or NaN if only too large a trace would give it.

    Returns the sites after which a ring forgot its start, with the environment there in `both[1]`,
    or else 0.
    """
    bonds = pair[2]
    sites, size = len(bonds) - 1, bonds[0] ** 2
    if size > 1 and sites >= SHORTEST_UNROLLED:
        _copy(both[0], random[0], size, 1.0)
        _copy(both[1], random[1], size, 1.0)
        for cut in range(1, sites + 1):
            _advance(both, pair, cut - 1, scratch)
            if cut % _CHECKED_EVERY == 0 and _are_parallel(both[0], both[1], bonds[cut] ** 2):
                _copy(both[1], both[0], bonds[cut] ** 2, 1.0)
                for site in range(cut, cut + sites):
                    _advance(both[:1], pair, site % sites, scratch)
                for lane in range(LANES):
                    out[lane] = _share(both[1], both[0], bonds[cut] ** 2, lane)[0]
                return cut
    is_traced = bonds[0] <= _LARGEST_TRACED
    for lane in range(LANES):
        out[lane] = 0 if is_traced else np.nan
    for entry in range(0, size * is_traced, 2):  # two at a time, which share the loading of the bra
        own = both[: min(2, size)]
        for i in range(len(own)):
            _set_unit(own[i], size, entry + i)
        for site in range(sites):
            _advance(own, pair, site, scratch)
        for i in range(len(own)):
            for lane in range(LANES):
                out[lane] += complex(own[i, entry + i, 0, lane], own[i, entry + i, 1, lane])
    return 0


@_compiled
def overlaps(
    out: np.ndarray,
    kets: np.ndarray,
    bras: np.ndarray,
    chosen: np.ndarray,
    bonds: np.ndarray,
    offsets: np.ndarray,
    random: np.ndarray,
    space: np.ndarray,
) -> bool:
    """Write the overlaps with the `chosen` bras to (bras, lanes). Says if a ring was cut short."""
    is_unrolled = False
    for row in range(len(chosen)):
        pair = kets, bras[chosen[row]], bonds, offsets
        is_unrolled |= _overlap(out[row], pair, random, space[:2], space[2:]) > 0
    return is_unrolled


@_compiled
def add_slopes(
    out: np.ndarray,
    found: np.ndarray,
    weights: np.ndarray,
    kets: np.ndarray,
    bras: np.ndarray,
    bonds: np.ndarray,
    offsets: np.ndarray,
    random: np.ndarray,
    space: np.ndarray,
) -> None:
    """Add to `out` the sum over bras of weight * conj(overlap) * its derivative by the kets."""
    sites = len(bonds) - 1
    left, right, scratch, earlier = space[0], space[1], space[2:4], space[4:]
    for row in range(len(bras)):
        pair = kets, bras[row], bonds, offsets
        cut = _overlap(found, pair, random, space[:2], scratch)
        size = bonds[cut] ** 2
        # An unrolled ring is one term, between its own two eigenvectors. A trace has one an entry.
        for entry in range(1 if cut else size):
            if cut:
                _copy(left, right, size, 1.0)
                _copy(right, left, size, -1.0)
                for site in range(cut + sites - 1, cut - 1, -1):
                    _retreat(right, pair, site % sites, scratch)
            else:
                _set_unit(left, size, entry)
                _set_unit(right, size, entry)
            for lane in range(LANES):
                factor = weights[row, lane] * found[lane].conjugate()
                if cut:  # the eigenvectors' product is the overlap times the left one's square
                    inverse = found[lane].conjugate() * (1 / (abs(found[lane]) ** 2 + _TINY))
                    factor *= inverse * (1 / _share(left, left, size, lane)[1])
                for i in range(size):
                    scaled = factor * complex(right[i, 0, lane], right[i, 1, lane])
                    right[i, 0, lane], right[i, 1, lane] = scaled.real, scaled.imag
            for site in range(cut, cut + sites):
                _copy(earlier[site % sites], left, bonds[site % sites] ** 2, 1.0)
                _advance(space[:1], pair, site % sites, scratch)
            for later in range(cut + sites - 1, cut - 1, -1):
                site = later % sites
                _retreat(right, pair, site, scratch)
                rows, columns = bonds[site], 2 * bonds[site + 1]
                _multiply(
                    scratch[0],
                    earlier[site],
                    scratch[1],
                    rows,
                    columns,
                    rows,
                    rows,
                    _ONE,
                    _ONE,
                    columns,
                )
                for i in range(rows * columns):
                    for lane in range(LANES):
                        slope = complex(scratch[0, i, 0, lane], scratch[0, i, 1, lane])
                        out[offsets[site] + i, lane] += slope
