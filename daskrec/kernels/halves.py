"""Half floats: 11 significant bits in two bytes. Numba has no such type, so arrays hold them as uint16."""

from functools import cache
from typing import Any

from llvmlite import binding, ir

from daskrec.kernels.jit import cpu_features

REBIAS = 2.0**112  # between the exponents of a float32 and of a half


@cache
def _in_hardware() -> bool:
    """Elsewhere LLVM would call a runtime library that Numba does not link."""
    return "+f16c" in cpu_features() or binding.get_process_triple().startswith(("aarch64", "arm64"))


def _like(vector: Any, element: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def widen(builder: Any, halves: Any) -> Any:
    """An LLVM vector of uint16 as float32."""
    floats = _like(halves, ir.FloatType())
    words = _like(halves, ir.IntType(32))
    if _in_hardware():
        return builder.fpext(builder.bitcast(halves, _like(halves, ir.HalfType())), floats)
    bits = builder.shl(builder.sext(halves, words), words(13))
    return builder.fmul(builder.bitcast(builder.and_(bits, words(0x8FFFFFFF)), floats), floats(REBIAS))


def narrow(builder: Any, floats: Any) -> Any:
    """An LLVM vector of float32, each below 65,504 in size, as the nearest halves."""
    halves = _like(floats, ir.IntType(16))
    words = _like(floats, ir.IntType(32))
    if _in_hardware():
        return builder.bitcast(builder.fptrunc(floats, _like(floats, ir.HalfType())), halves)
    bits = builder.bitcast(builder.fmul(floats, floats.type(1 / REBIAS)), words)
    to_even = builder.add(builder.and_(builder.lshr(bits, words(13)), words(1)), words(0xFFF))
    size = builder.and_(builder.lshr(builder.add(bits, to_even), words(13)), words(0x7FFF))
    return builder.trunc(builder.or_(size, builder.and_(builder.lshr(bits, words(16)), words(0x8000))), halves)
