"""A SIMD vector for Numba, so that a kernel reads as scalar code and decodes a shot a lane.

Left to itself, LLVM vectorises loops over lanes only in part. These are its own vector types,
which it lowers to whatever the processor has. Arithmetic is IEEE, with no reordering and no
fusing but `fma`, so a lane computes exactly what a GPU thread does.

A set of lanes is an integer, with bit i for lane i.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

LANES = 8
FEW = 6  # vectors that a loop can keep in registers, beside those that it works in
_ALIGNMENT = 64
_I32 = ir.IntType(32)
_NARROW = ir.VectorType(_I32, LANES)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


@njit(cache=True)
def vectors(count: int, dtype: Any) -> NDArray[Any]:
    """Zeroed (count, LANES), aligned so that no vector straddles a cache line."""
    spare = np.zeros(count * LANES + _ALIGNMENT, dtype)
    skip = (_ALIGNMENT - np.int64(spare.ctypes.data) % _ALIGNMENT) // spare.itemsize
    return spare[skip : skip + count * LANES].reshape(count, LANES)


@intrinsic
def _stack_pointer(_: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(Vector(like.dtype))
        room = cgutils.alloca_once(builder, ir.ArrayType(vector, FEW))
        return builder.bitcast(room, vector.element.as_pointer())

    return types.CPointer(like.dtype)(like), emit


@njit(inline="always")
def few_vectors(like: NDArray[Any]) -> NDArray[Any]:
    """FEW vectors on the caller's stack. If their rows are constants, they become registers."""
    return carray(_stack_pointer(like), (FEW, LANES))


def _row_pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    vector = context.get_value_type(Vector(kind.dtype))
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of an array made by `vectors`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, array, *args), align=32)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, array, *args[:2]), align=32)

    return types.none(array, types.intp, Vector(array.dtype)), emit


def _broadcast(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, LANES), None))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return Vector(value)(value), lambda c, builder, s, args: _broadcast(builder, args[0])


def _lanewise(emit: Callable[..., Any]) -> Any:
    """Make an operation on a vector and up to three more operands out of `emit(builder, ...)`.

    An operand that is a scalar is rounded to the vector's precision and put in every lane.
    """

    def typed(first: Any, *others: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                value
                if isinstance(kind, Vector)
                else _broadcast(builder, context.cast(builder, value, kind, first.dtype))
                for value, kind in zip(args, signature.args, strict=True)
            ]
            return emit(builder, *operands)

        return first(first, *others), lower

    signatures = {
        2: lambda _, a: typed(a),
        3: lambda _, a, b: typed(a, b),
        4: lambda _, a, b, c: typed(a, b, c),
        5: lambda _, a, b, c, d: typed(a, b, c, d),
    }
    return intrinsic(signatures[emit.__code__.co_argcount])


def _width(vector: Any) -> int:
    return 64 if vector.type.element == ir.DoubleType() else 32


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(_width(vector)), LANES))


def _bitwise(name: str) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        result = getattr(builder, name)(_bits(builder, a), _bits(builder, b))
        return builder.bitcast(result, a.type)

    return _lanewise(emit)


def _call(builder: Any, name: str, *args: Any) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    name = f"llvm.{name}.v{LANES}{args[0].type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _by_size(name: str) -> Any:
    """Floats that are not negative order as integers do. A float compare and select would do too,
    but LLVM makes a masked store of it, which is four times slower on AMD processors."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(_call(builder, name, _bits(builder, a), _bits(builder, b)), a.type)

    return _lanewise(emit)


def _fraction_bits(vector: Any) -> int:
    return 52 if _width(vector) == 64 else 23


def _doubled(builder: Any, value: Any, times: Any) -> Any:
    """value × 2^times, for a whole number of times, if neither that nor the value is subnormal."""
    bits = _bits(builder, value)
    step = builder.shl(_whole(builder, times, bits.type), bits.type(_fraction_bits(value)))
    return builder.bitcast(builder.add(bits, step), value.type)


def _whole(builder: Any, value: Any, kind: Any) -> Any:
    """By way of 32 bits, since AVX2 converts nothing wider."""
    return builder.sext(builder.fptosi(value, _NARROW), kind)


def _doublings_between(builder: Any, low: Any, high: Any) -> Any:
    """log2(high / low) to within 0.6, as a whole number, from the bits of two positive floats."""
    gap, shift = builder.sub(_bits(builder, high), _bits(builder, low)), _fraction_bits(low)
    rounded = builder.ashr(builder.add(gap, gap.type(1 << shift - 1)), gap.type(shift))
    return builder.sitofp(builder.trunc(rounded, _NARROW), low.type)


fma = _lanewise(lambda builder, a, b, c: _call(builder, "fma", a, b, c))
magnitude = _lanewise(lambda builder, a: _call(builder, "fabs", a))
reciprocal = _lanewise(lambda builder, a: builder.fdiv(ir.Constant(a.type, 1.0), a))
doubled = _lanewise(_doubled)
doublings_between = _lanewise(_doublings_between)
smaller = _by_size("smin")
larger = _by_size("smax")
where_equal = _lanewise(
    lambda builder, a, b, then, other: builder.select(builder.fcmp_ordered("==", a, b), then, other)
)


def _define(symbol: Any, operation: Any) -> None:
    @overload(symbol, strict=False)
    def _(a: Any, b: Any) -> Any:
        return (lambda a, b: operation(a, b)) if isinstance(a, Vector) else None


_define(operator.add, _lanewise(lambda builder, a, b: builder.fadd(a, b)))
_define(operator.sub, _lanewise(lambda builder, a, b: builder.fsub(a, b)))
_define(operator.mul, _lanewise(lambda builder, a, b: builder.fmul(a, b)))
_define(operator.xor, _bitwise("xor"))
_define(operator.and_, _bitwise("and_"))


@intrinsic
def select(_: Any, lanes: Any, chosen: Any, other: Any) -> Any:
    """`chosen` in the given set of lanes, and `other` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.trunc(args[0], ir.IntType(LANES))
        return builder.select(
            builder.bitcast(flags, ir.VectorType(ir.IntType(1), LANES)), *args[1:]
        )

    return chosen(types.int64, chosen, chosen), emit


@intrinsic
def positive_lanes(_: Any, vector: Any) -> Any:
    """The set of lanes whose sign bit is clear."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = _bits(builder, args[0])
        flags = builder.icmp_signed(">=", bits, ir.Constant(bits.type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(vector), emit


@intrinsic
def scalar_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), lambda context, builder, signature, args: builder.fma(*args)
