"""Item vectors in one byte for each number, which bound one user's products with a whole tile of items at once.

One user's pass over the items waits for memory, and bytes are a quarter of it. A vector v is stored as s · q, with a
scale s and whole numbers q, and its error e = ‖v − s · q‖ is kept. Then

    x · y  ≤  sx · sy · (qx · qy)  +  ‖x‖ · ey  +  ex · (‖y‖ + ey).

`quantised` uses the same bound for groups of users, with scales that are shared between items.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskrec.kernels.jit import Array, cpu_features, inline, kernel, plain
from daskrec.kernels.quantised import in_every_lane, x86
from daskrec.kernels.simd import LANES, Typing, Vector, aligned, intrinsic

TILE = 64  # items
WORD = 4  # numbers of one vector that lie side by side
SHIFT = 128  # x86 multiplies unsigned bytes with signed ones, so an item's are stored as q + SHIFT
LARGEST_OF_ITEM = 127
LARGEST_OF_USER = 63  # so that the sum of two products fits in 16 bits
_INT32 = ir.IntType(32)
_REGISTER = ir.VectorType(_INT32, 8)


class ByteTiles(NamedTuple):
    """The items in the order of their falling norms. An item's position in that order is its place.

    items: the item in each place. places: the place of each item.
    numbers (tiles, words, TILE, WORD): q + SHIFT. scales (tiles × TILE,): s, by place.
    norms, errors (tiles,): at least the largest ‖y‖ and e in each tile.
    n_nonzero: the places from this one on have zero vectors.
    """

    items: Array
    places: Array
    numbers: Array
    scales: Array
    norms: Array
    errors: Array
    n_nonzero: int

    @classmethod
    def of(cls, vectors: Array, rank: int) -> "ByteTiles":
        """vectors (items, a multiple of 16): those after the first `rank` columns are zero."""
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        items = np.argsort(-norms).astype(np.int32)
        places = np.empty_like(items)
        places[items] = np.arange(len(items))
        count = -(-len(items) // TILE)
        words = -(-rank // WORD)
        # The numbers start on a cache line.
        numbers = aligned(count, words * TILE, np.int32).view(np.uint8).reshape(count, words, TILE, WORD)
        scales = np.zeros(count * TILE, np.float32)
        errors = np.zeros(count, np.float32)
        bounds = (norms[items[::TILE]] * 1.0001 + 1e-18).astype(np.float32)
        tiles = cls(items, places, numbers, scales, bounds, errors, int(np.count_nonzero(norms > 0)))
        _pack(plain(vectors, np.float32), tiles, np.empty(words * WORD, np.int8))
        return tiles


@kernel
def _pack(vectors: Array, tiles: ByteTiles, rounded: Array) -> None:
    """Fill in the numbers, scales and errors. The places after the last item have the scale 0, and any numbers."""
    items, _, numbers, scales, _, errors, _ = tiles
    words = numbers.view(np.int32)
    rounded_words = rounded.view(np.int32)
    for place in range(len(items)):
        tile = place // TILE
        scale, error = quantise(vectors, items[place], LARGEST_OF_ITEM, rounded)
        scales[place] = scale
        errors[tile] = max(errors[tile], error)
        for word in range(len(rounded_words)):
            words[tile, word, place % TILE, 0] = rounded_words[word] ^ np.int32(-0x7F7F7F80)  # adds SHIFT to each byte


@inline
def quantise(vectors: Array, row: int, largest: int, rounded: Array) -> tuple[np.float32, np.float32]:
    """Write q of vectors[row] into `rounded`, with numbers from −largest to largest. Returns s, and at least e."""
    size = np.int32(0)
    for j in range(len(rounded)):  # the bits of a float's size order as it does, and integers are compared in vectors
        size = max(size, np.int32(np.float32(vectors[row, j]).view(np.int32) & 0x7FFFFFFF))
    scale = max(np.int32(size).view(np.float32), np.float32(1e-30)) / np.float32(largest)
    squares = np.int32(0)
    for j in range(len(rounded)):
        exact = vectors[row, j] / scale
        whole = np.rint(exact)
        rounded[j] = np.int8(np.int32(whole))
        off = np.int32(np.int32(abs(exact - whole) * np.float32(256)) + 2)  # in 256ths, rounded up with room to spare
        squares = np.int32(squares + off * off)
    return scale, np.float32(scale * np.sqrt(np.float32(squares)) / 256)


@intrinsic
def tile_products(_: Any, user: Any, numbers: Any, tile: Any, start: Any) -> Typing:
    """start + qx · (qy + SHIFT) for each item y of a tile, as float32 lanes. user (words × WORD,) int8: qx."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        user_words = builder.bitcast(context.make_array(user)(context, builder, args[0]).data, _INT32.as_pointer())
        table = context.make_array(numbers)(context, builder, args[1])
        count, words, *_ = cgutils.unpack_tuple(builder, table.shape)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, args[2], count)
        registers = builder.bitcast(table.data, _REGISTER.as_pointer())
        columns = TILE // _REGISTER.count
        sums = [cgutils.alloca_once_value(builder, in_every_lane(builder, args[3], _REGISTER)) for _ in range(columns)]
        with cgutils.for_range(builder, words) as loop:
            word = in_every_lane(builder, builder.load(builder.gep(user_words, [loop.index]), align=1), _REGISTER)
            row = builder.mul(builder.add(builder.mul(args[2], words), loop.index), words.type(columns))
            for column, total in enumerate(sums):
                items = builder.load(builder.gep(registers, [builder.add(row, words.type(column))]), align=1)
                builder.store(builder.add(builder.load(total), _word_products(builder, items, word)), total)
        joined = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))
        halves = [builder.load(total) for total in sums]
        lines = [builder.shuffle_vector(*pair, joined) for pair in zip(halves[::2], halves[1::2], strict=True)]
        floats = ir.VectorType(ir.FloatType(), LANES)
        return cgutils.pack_array(builder, [builder.sitofp(line, floats) for line in lines])

    return Vector(TILE)(user, numbers, types.intp, types.int32), emit


def _word_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """For each lane, the sum of the products of its four bytes."""
    as_bytes = ir.VectorType(ir.IntType(8), 32)
    shorts = ir.VectorType(ir.IntType(16), 16)
    unsigned = builder.bitcast(unsigned, as_bytes)
    signed = builder.bitcast(signed, as_bytes)
    if "+avx2" in cpu_features():
        pairs = x86(builder, "avx2.pmadd.ub.sw", shorts, unsigned, signed)
        return x86(builder, "avx2.pmadd.wd", _REGISTER, pairs, shorts([1] * shorts.count))
    wide = ir.VectorType(ir.IntType(16), 32)
    pairs = _pair_sums(builder, builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide)))
    return _pair_sums(builder, builder.sext(pairs, ir.VectorType(_INT32, shorts.count)))


def _pair_sums(builder: Any, vector: Any) -> Any:
    """Half as many lanes, each the sum of two neighbours."""
    count = vector.type.count
    picks = (ir.Constant(ir.VectorType(_INT32, count // 2), list(range(first, count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
