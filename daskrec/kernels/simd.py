"""A whole row of factors as one Numba value, with +, − and ×.

It is an array of cache lines, which LLVM splits into the registers that the CPU has. (One LLVM vector of 48 or 80
floats would cross each branch as that many scalars.) Its width is part of its type, and comes from a `lanes(width)`
argument, so a kernel is compiled, and cached, once for each multiple of 16 that it meets.
Arrays are contiguous, and hold float32 or HALF. Offsets count their elements, and are checked only under
NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from daskrec.kernels.halves import narrow, widen
from daskrec.kernels.jit import Array, cpu_features

LANES = 16  # float32s in a cache line
HALF = np.uint16
ZERO = np.float32(0)
AHEAD = 24  # rows between the prefetch of one and its use
Lanes = tuple[int, ...]
Typing = tuple[Any, Callable[..., Any]]

intrinsic: Any = extending.intrinsic  # its own annotations describe the definition, not the call
_FLOAT = ir.FloatType()
_INT32 = ir.IntType(32)
_LINE = ir.VectorType(_FLOAT, LANES)
_HALF_LINE = ir.VectorType(ir.IntType(16), LANES)


def padded(rank: int) -> int:
    """The width of a row of `rank` factors: the next multiple of 16."""
    return -(-rank // LANES) * LANES


def lanes(width: int) -> Lanes:
    """A value whose Numba type carries `width`, a multiple of 16."""
    return (0,) * (width // LANES)


def aligned(rows: int, width: int, dtype: Any = np.float32) -> Array:
    """An uninitialised table that starts on a cache line."""
    flat = np.empty(rows * width + 2 * LANES, dtype)
    skip = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skip : skip + rows * width].reshape(rows, width)


def register_floats() -> int:
    """How many float32s all of the CPU's vector registers hold."""
    return 32 * 16 if "+avx512f" in cpu_features() else 16 * 8


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{LANES}x{width // LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(_LINE, vector.width // LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, width: int) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck and width:
        for element in offset, builder.add(offset, offset.type(width - 1)):
            cgutils.do_boundscheck(context, builder, element, array.nitems)
    pointee = (_HALF_LINE if _is_half(array_type) else _LINE) if width else ir.IntType(8)
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, args: list[Any], **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, **options)


def _lines(builder: Any, value: Any, width: int) -> list[Any]:
    """Split a vector into LLVM vectors of one cache line each. A float32 is repeated in every lane."""
    if isinstance(value.type, ir.ArrayType):
        return [builder.extract_value(value, line) for line in range(width // LANES)]
    first = builder.insert_element(ir.Constant(_LINE, ir.Undefined), value, _INT32(0))
    return [builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, LANES), None))] * (width // LANES)


def _by_line(builder: Any, args: Any, width: int) -> Any:
    return zip(*(_lines(builder, arg, width) for arg in args), strict=True)


def _is_half(array: Any) -> bool:
    return array.dtype == types.uint16


def _is_table(array: Any) -> bool:
    return (array.dtype == types.float32 or _is_half(array)) and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Typing | None:
    """The vector of `width` elements from this offset into the flat array. Half floats are widened to float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _address(context, builder, array, args[0], args[1], len(width) * LANES)
        lines = [builder.load(builder.gep(first, [_INT32(line)]), align=2) for line in range(len(width))]
        return cgutils.pack_array(builder, [widen(builder, line) for line in lines] if _is_half(array) else lines)

    return (Vector(len(width) * LANES)(array, types.intp, width), emit) if _is_table(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Typing | None:
    """Write a vector at this offset into the flat array, rounded if the array holds half floats."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _address(context, builder, array, args[0], args[1], vector.width)
        for line, values in enumerate(_lines(builder, args[2], vector.width)):
            stored = narrow(builder, values) if _is_half(array) else values
            builder.store(stored, builder.gep(first, [_INT32(line)]), align=2)

    return (types.void(array, types.intp, vector), emit) if _is_table(array) else None


@intrinsic
def splat(_: Any, scalar: Any, width: Any) -> Typing:
    """A vector with the same float32 in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _lines(builder, args[0], len(width) * LANES))

    return Vector(len(width) * LANES)(types.float32, width), emit


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Typing:
    """One chain of multiply-adds over cache lines, then a single sum of 16 lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = None
        for lines in _by_line(builder, args, left.width):
            product = builder.fmul(*lines, flags=("contract",))
            result = product if result is None else builder.fadd(result, product, flags=("contract",))
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(-0.0), result], fastmath=("reassoc", "nsz"))

    return types.float32(left, right), emit


@intrinsic
def above(_: Any, vector: Any, bound: Any) -> Typing:
    """A bit for each of up to 64 lanes, set where the lane is at least `bound`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(64)(0)
        for line, lines in enumerate(_by_line(builder, args, vector.width)):
            some = builder.zext(builder.bitcast(builder.fcmp_ordered(">=", *lines), ir.IntType(LANES)), bits.type)
            bits = builder.or_(bits, builder.shl(some, bits.type(line * LANES)))
        return bits

    return types.int64(vector, types.float32), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Typing:
    """The position of the lowest bit that is set. `bits` must not be 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any, width: Any) -> Typing:
    """Ask for the cache lines of `width` elements. An address out of range is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for_reading = _INT32(0)
        keep_cached = _INT32(3)
        data_cache = _INT32(1)
        for skip in range(0, len(width) * LANES, 2 * LANES if _is_half(array) else LANES):
            address = _address(context, builder, array, args[0], builder.add(args[1], args[1].type(skip)), 0)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, keep_cached, data_cache])

    return types.void(array, types.intp, width), emit


@intrinsic
def maximum(_: Any, vector: Any, bound: Any) -> Typing:
    """Each lane, or `bound` where that is larger."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = _by_line(builder, args, vector.width)
        return cgutils.pack_array(builder, [builder.select(builder.fcmp_ordered(">", *two), *two) for two in pairs])

    return vector(vector, types.float32), emit


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    """Give an operator its lane-wise meaning, between two vectors or a vector and a float32."""

    @type_callable(symbol)
    def typing(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Vector)), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = _by_line(builder, args, signature.return_type.width)
        return cgutils.pack_array(builder, [getattr(builder, instruction)(*two, flags=("contract",)) for two in pairs])

    for sides in (Vector, Vector), (Vector, types.float32), (types.float32, Vector):
        lower_builtin(symbol, *sides)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
