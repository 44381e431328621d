"""Scores in 8 bits, with a bound on their error, to rule out most items before any exact score is taken.

A vector v is stored as s · q, with a scale s and a signed byte q for each number, and e = ‖v − s · q‖ is kept. Then

    x · y  ≤  sx · sy · (qx · qy)  +  ‖x‖ · ey  +  ex · (‖y‖ + ey).

A CPU with VNNI adds the products of four bytes to a 32-bit sum in one instruction. One with only AVX2 is nearly as fast
with 16-bit sums, so there the scale is chosen to keep qx · qy within 16 bits. Others take exact scores throughout.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskrec.kernels.dense import GROUP
from daskrec.kernels.jit import Array, cpu_features, inline
from daskrec.kernels.simd import LANES, Typing, intrinsic

RUN = 8  # tiles that share a scale, so that one bound serves them all
_FEATURES = frozenset(cpu_features().split(","))
SHORT_SUMS = "+avx2" in _FEATURES and not {"+avx512f", "+avxvnni"} & _FEATURES
# The instructions take one side unsigned, so items are stored as q + SHIFT. With 16-bit sums, two products of
# LARGEST and LARGEST + SHIFT must fit in one, and so must the product of two vectors of the LONGEST norm.
LARGEST = 90 if SHORT_SUMS else 127
SHIFT = 90 if SHORT_SUMS else 128
LONGEST = 181 if SHORT_SUMS else np.inf
FAR = float((1 << 15) - 1 if SHORT_SUMS else 1 << 30)  # beyond any sum of products
_INT32 = ir.IntType(32)


def register_lanes() -> int:
    """The int32 lanes of the instruction, or 0 where the CPU lacks it."""
    return 16 if "+avx512vnni" in _FEATURES else 8 if "+avxvnni" in _FEATURES or SHORT_SUMS else 0


class QuantisedUsers(NamedTuple):
    """words (m, rank / 4): int32, each of four signed bytes. The others are (m,); `offsets` is what SHIFT adds."""

    words: Array
    scales: Array
    errors: Array
    offsets: Array

    @classmethod
    def of(cls, users: Array) -> "QuantisedUsers":
        scales = _scales(users)
        numbers, errors = _rounded(users, scales[:, None])
        return cls(numbers.view(np.int32), scales, errors * scales, SHIFT * numbers.sum(axis=1, dtype=np.float64))


class QuantisedTiles(NamedTuple):
    """words (tiles, rank / 4, items): int32, each of four unsigned bytes. Each RUN has a scale and its largest e."""

    words: Array
    scales: Array
    errors: Array

    @classmethod
    def of(cls, tiles: Array) -> "QuantisedTiles":
        """From (tiles, rank, items)."""
        count, rank, items = tiles.shape
        words = np.empty((count, -(-rank // 4), items), np.int32)
        scales, errors = np.empty((2, -(-count // RUN)))
        for run, first in enumerate(range(0, count, RUN)):
            vectors = tiles[first : first + RUN].swapaxes(1, 2)
            scales[run] = _scales(vectors).max()
            numbers, each = _rounded(vectors, scales[run])
            errors[run] = each.max() * scales[run]
            words[first : first + RUN] = (numbers.view(np.uint8) + SHIFT).view(np.int32).swapaxes(1, 2)
        return cls(words, scales, errors)


def _scales(vectors: Array) -> Array:
    """The finest scale for each of the vectors (..., rank), as a float64 that float32 holds exactly."""
    for_bytes = np.maximum(np.abs(vectors).max(axis=-1), np.float32(1e-30)) / np.float32(LARGEST)
    room = LONGEST - 0.51 * vectors.shape[-1] ** 0.5  # rounding adds up to a half to each number
    for_sums = np.sqrt(np.vecdot(vectors, vectors, dtype=np.float64)) / room
    return np.maximum(for_bytes, for_sums.astype(np.float32)).astype(np.float64)


def _rounded(vectors: Array, scales: Any) -> tuple[Array, Array]:
    """For vectors (..., rank): q as int8, padded to a multiple of 4, and e / s."""
    *shape, rank = vectors.shape
    exact = vectors / np.float32(scales)
    whole = np.rint(exact)
    numbers = np.zeros((*shape, -(-rank // 4) * 4), np.int8)
    numbers[..., :rank] = whole
    exact -= whole
    # The division is off by less than 10⁻⁵ in each place, and the sum of squares by less than a thousandth.
    return numbers, 1.001 * np.sqrt(np.vecdot(exact, exact), dtype=np.float64) + 1e-5 * rank**0.5


@inline
def least_sum(
    users: QuantisedUsers, user: int, length: float, tiles: QuantisedTiles, run: int, norm: float, bar: float
) -> np.int32:
    """A sum of products that any item of the run reaches if its score in float32 reaches `bar`.

    `length` is at least the user's norm, and `norm` at least the item's. With SHORT_SUMS the upper 16 bits hold
    that sum without the user's offset, and the lower 16 what takes the offset away.
    """
    rounding = 1e-6 * tiles.words.shape[1] * length * norm + 1e-37
    error = length * tiles.errors[run] + users.errors[user] * (norm + tiles.errors[run]) + rounding
    least = (bar - error) / (users.scales[user] * tiles.scales[run]) - 1
    if not SHORT_SUMS:
        least += users.offsets[user]
    clipped = np.int32(min(least, FAR) if least > -FAR else -FAR)
    if SHORT_SUMS:
        return np.int32(clipped << 16 | -np.int32(users.offsets[user]) & 0xFFFF)
    return clipped


@intrinsic
def reaching(_: Any, users: Any, some: Any, least: Any, tiles: Any, start: Any, width: Any) -> Typing:
    """A bit for each of `some` six users, set if one of `width` items reaches that user's `least` sum of products.

    `users` and `tiles` are the words, and `start` is the offset of the first item's first word.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        user_words = context.make_array(users)(context, builder, args[0])
        tile_words = context.make_array(tiles)(context, builder, args[3])
        _, depth, stride = cgutils.unpack_tuple(builder, tile_words.shape)
        rows = [context.cast(builder, row, some.dtype, types.intp) for row in cgutils.unpack_tuple(builder, args[1])]
        vector = ir.VectorType(_INT32, register_lanes())
        columns = range(0, len(width) * LANES, vector.count)

        limits = cgutils.unpack_tuple(builder, args[2])
        starts = [in_every_lane(builder, _first_sum(builder, limit), vector) for limit in limits]
        sums = [[cgutils.alloca_once_value(builder, first) for _ in columns] for first in starts]
        with cgutils.for_range(builder, depth) as loop:
            first = builder.gep(tile_words.data, [builder.add(args[4], builder.mul(loop.index, stride))])
            addresses = [builder.bitcast(builder.gep(first, [_INT32(at)]), vector.as_pointer()) for at in columns]
            items = [builder.load(address, align=4) for address in addresses]
            for row, totals in zip(rows, sums, strict=True):
                word = builder.load(builder.gep(user_words.data, [builder.add(builder.mul(row, depth), loop.index)]))
                user = in_every_lane(builder, word, vector)
                for total, item in zip(totals, items, strict=True):
                    builder.store(_add_products(builder, builder.load(total), item, user), total)

        bits = ir.IntType(64)(0)
        for member, (totals, limit) in enumerate(zip(sums, limits, strict=True)):
            flags = _reached(builder, [builder.load(total) for total in totals], limit)
            lanes = builder.bitcast(flags, ir.IntType(vector.count))
            reached = builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), bits.type)
            bits = builder.or_(bits, builder.shl(reached, bits.type(member)))
        return bits

    assert len(some) == len(least) == GROUP
    return types.int64(users, some, least, tiles, types.intp, width), emit


def in_every_lane(builder: Any, word: Any, vector: Any) -> Any:
    """An LLVM vector of this type, with an int32 in every lane."""
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), word, _INT32(0))
    return builder.shuffle_vector(first, first, vector(None))


def x86(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call one of LLVM's intrinsics for x86, which returns the type `result`."""
    signature = ir.FunctionType(result, [argument.type for argument in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}"), args)


def _first_sum(builder: Any, limit: Any) -> Any:
    """Where a user's sums start: at minus the offset if they are short, and otherwise at minus the limit."""
    return builder.and_(limit, _INT32(0xFFFF)) if SHORT_SUMS else builder.neg(limit)


def _add_products(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the four products of its bytes. With SHORT_SUMS, two go to each half of the lane."""
    if not SHORT_SUMS:
        name = f"avx512.vpdpbusd.{32 * total.type.count}"  # LLVM upgrades this where it has a newer spelling
        return x86(builder, name, total.type, total, unsigned, signed)
    as_bytes = ir.VectorType(ir.IntType(8), 32)
    as_shorts = ir.VectorType(ir.IntType(16), 16)
    operands = (builder.bitcast(operand, as_bytes) for operand in (unsigned, signed))
    pairs = x86(builder, "avx2.pmadd.ub.sw", as_shorts, *operands)
    return builder.bitcast(builder.add(builder.bitcast(total, as_shorts), pairs), total.type)


def _reached(builder: Any, totals: list[Any], limit: Any) -> Any:
    """A flag for each lane, set if that lane has reached the limit in any of the `totals`."""
    vector = totals[0].type
    if not SHORT_SUMS:
        return builder.icmp_signed(">=", reduce(builder.and_, totals), vector(None))
    # The halves may have wrapped around, but their sum, which this puts in the upper half, is right.
    joined = [builder.add(total, builder.shl(total, vector(16))) for total in totals]
    largest = reduce(lambda a, b: builder.select(builder.icmp_signed(">", a, b), a, b), joined)
    return builder.icmp_signed(">=", largest, in_every_lane(builder, builder.and_(limit, _INT32(-1 << 16)), vector))
