"""A Numba type for LLVM's portable vectors, which LLVM splits into this processor's registers.

In compiled code a vector takes + − * /, abs, min and max, with another vector or with a number.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kernelpipe.compiled import jit_brief

# A line fills 8 AVX2 registers, which is enough to hide a multiply-add's latency.
LINE_BYTES = 256
# A short vector suits loops that keep several running values.
SHORT_BYTES = 64
# dots.py keeps six such vectors in three quarters of the registers of AVX-512, AVX2 or NEON.
STRIP_BYTES = 256 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 64

_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """Broadcast a number to every lane. A vector is returned as it is."""
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, vector.dtype), _INT(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *p, signature.return_type) for p in pairs))

    return generate


def _define(function: Any, emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b: next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(_lanewise(emit))


def _pick(comparison: str) -> Callable[..., Any]:
    """max or min. Where either side is NaN, the result is the second."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _arithmetic(name: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum fuse. Nothing else is reordered.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


_add, _subtract, _multiply = map(_arithmetic, ("fadd", "fsub", "fmul"))
_define(operator.add, _add)
_define(operator.sub, _subtract)
_define(operator.mul, _multiply)
_define(operator.truediv, _arithmetic("fdiv"))
_define(max, _pick(">"))
_define(min, _pick("<"))
type_callable(abs)(lambda context: lambda a: a if isinstance(a, Vector) else None)
lower_builtin(abs, Vector)(_lanewise(lambda builder, a: _pick(">")(builder, a, builder.fneg(a))))


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """Where a vector starts, given a C-ordered array and a flat position in it."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    start = builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])
    return builder.bitcast(start, context.get_value_type(vector).as_pointer())


def _loader(size: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, position: Any) -> Any:
        vector = Vector(array.dtype, size * 8 // array.dtype.bitwidth)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, vector), align=4)

        return vector(array, position), generate

    return load


load, load_half, load_short = map(_loader, (LINE_BYTES, LINE_BYTES // 2, SHORT_BYTES))
load_strip = _loader(STRIP_BYTES)


@jit_brief
def empty_lines(count: int, width: int, like: np.ndarray) -> np.ndarray:
    """An empty matrix, starting on a cache line."""
    flat = np.empty(count * width + 16, like.dtype)
    start = (64 - np.int64(flat.ctypes.data) % 64) % 64 // like.itemsize
    return flat[start : start + count * width].reshape(count, width)


@intrinsic
def store(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=4)

    return (types.none(array, position, vector), generate) if array.dtype == vector.dtype else None


@intrinsic
def add_to_float64(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        doubles = Vector(types.float64, vector.lanes)
        address = _address(context, builder, signature, values, doubles)
        value = builder.fpext(values[2], context.get_value_type(doubles))
        builder.store(builder.fadd(builder.load(address, align=8), value), address, align=8)

    return types.none(array, position, vector), generate


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start loading the memory at that position into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, Vector(types.uint8, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.none(array, position), generate


@intrinsic
def lanes(typing: Any, vector: Any) -> Any:
    """How many numbers a vector holds, as a constant."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def splat(typing: Any, number: Any, like: Any) -> Any:
    return like(number, like), _lanewise(lambda builder, value, _: value)


@intrinsic
def lane_numbers(typing: Any, like: Any) -> Any:
    """0, 1, 2, ..."""
    numbers = [float(lane) for lane in range(like.lanes)]
    return like(like), _lanewise(lambda builder, value: ir.Constant(value.type, numbers))


@intrinsic
def where_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    vector = a if isinstance(a, Vector) else b
    return vector(a, b, then, otherwise), _lanewise(emit)


@intrinsic
def differing(typing: Any, a: Any, b: Any) -> Any:
    """A bit for each lane, set where the two vectors differ and neither is NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("!=", *values), ir.IntType(a.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(a, b), generate


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value, half = values[0], vector.lanes
            while half := half // 2:
                halves = (_shuffle(builder, value, range(at, at + half)) for at in (0, half))
                value = combine(builder, *halves)
            return builder.extract_element(value, _INT(0))

        return vector.dtype(vector), generate

    return reduce


largest, total_of = _reduction(_pick(">")), _reduction(_add)


def _power_series(degree: int) -> list[float]:
    """The polynomial nearest to 2^x on [−½, ½] that is exactly 1 at 0, highest power first."""
    # (2^x − 1) / x = Σ ln2^(n+1) xⁿ / (n+1)!, cut short as a Chebyshev series.
    taylor = [math.log(2) ** (n + 1) / math.factorial(n + 1) for n in range(24)]
    series = np.polynomial.Polynomial(taylor).convert([-0.5, 0.5], np.polynomial.Chebyshev)
    return [*series.truncate(degree).convert(kind=np.polynomial.Polynomial).coef[::-1], 1.0]


# exp2's relative error, in units of rounding, with the series below. A test checks it.
EXP2_ERROR = 7.5


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """2^x for x ≤ 0. Below the smallest normal number, and for NaN, it is 0."""
    bits = vector.dtype.bitwidth
    fraction_bits, bias, degree = (23, 127, 5) if bits == 32 else (52, 1023, 10)

    def emit(builder: Any, x: Any) -> Any:
        def constant(number: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [number] * vector.lanes)

        # Adding this rounds x to a whole number n, and leaves n + bias in the lowest bits.
        magic = constant(1.5 * 2**fraction_bits + bias)
        x = _pick(">")(builder, x, constant(float(-bias)))
        rounded = builder.fadd(x, magic)
        fraction = builder.fsub(x, builder.fsub(rounded, magic))
        whole = ir.VectorType(ir.IntType(bits), vector.lanes)
        power = builder.shl(builder.bitcast(rounded, whole), constant(fraction_bits, whole))
        value, *rest = (constant(float(term)) for term in _power_series(degree))
        for term in rest:
            value = _add(builder, _multiply(builder, value, fraction), term)
        return builder.fmul(value, builder.bitcast(power, x.type))

    return vector(vector), _lanewise(emit)
