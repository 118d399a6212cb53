"""The noise stream's formulas, compiled by Numba for one tile of blocks at a time."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, cast

import numba
import numba.extending
import numpy as np
from llvmlite import binding as llvm  # type: ignore[import-untyped, import-not-found, unused-ignore]
from numba.core.compiler_lock import global_compiler_lock

from alphabar.backends import threefry
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.threefry import QUARTER_TURN, Primitives

jit: Function = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})
inlined: Function = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})


@functools.cache
def tile_drawer(dtype: str) -> Function:
    """Fills z[0] and z[1] with the two sides of `count` blocks, from `start` in rows of `half` blocks."""
    real = np.dtype(dtype).type
    primitives = Primitives(np.int32, _shift("shl"), _shift("ashr"), real, real, _logarithm(real), np.sqrt)
    generate = inlined(threefry.generator(primitives))
    radius, cosine = map(inlined, threefry.box_muller(primitives, dtype))

    def draw(z: Array, scratch: Array, words: Array, start: int, count: int, half: int) -> None:
        key_0, key_1, first_row = words[0, 0], words[0, 1], words[0, 2]
        first, second, front, back = scratch[0], scratch[1], z[0], z[1]
        for i in range(count):
            place = np.int32(start + i)
            row = np.int32((place + 0.5) * (1 / half))  # place // half, in a form that vectorises
            first[i], second[i] = place - row * half, first_row + row
        for i in range(count):
            first[i], second[i] = generate(key_0, key_1, first[i], second[i])
        for i in range(count):
            front[i] = radius(first[i])
        for i in range(count):
            back[i] = front[i] * cosine(np.int32(second[i] - QUARTER_TURN))
            front[i] *= cosine(second[i])

    compiled, integers = jit(draw), numba.int32[:, ::1]
    with _interleaved():
        compiled.compile((numba.from_dtype(real)[:, ::1], integers, integers, *[numba.intp] * 3))
    return cast(Function, compiled)


@contextlib.contextmanager
def _interleaved() -> Iterator[None]:
    """Have LLVM work on four vectors at once, which it does not choose for long loop bodies.

    Each of the stream's operations waits for the one before, so this takes 40% off its time. The option
    is LLVM's and has no narrower scope; Numba's lock keeps other compilations out until it is undone.
    """
    with global_compiler_lock:
        llvm.set_option("", "-force-vector-interleave=4")
        try:
            yield
        finally:
            llvm.set_option("", "-force-vector-interleave=0")


def _shift(instruction: str) -> Function:
    """A shift that stays in 32 bits. Numba's own widens to 64, which halves the vectors' lanes."""

    def typer(context: Any, value: Any, bits: Any) -> tuple[Any, Function]:
        signature = numba.int32(numba.int32, numba.int32)
        return signature, lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    shift: Function = numba.extending.intrinsic(typer)
    return shift


def _logarithm(real: Any) -> Function:
    """ln u for a positive u that is exact in float32. LLVM can vectorise this, and not libm's."""
    series = tuple(real(2 / n) for n in range(21 if real is np.float64 else 9, 0, -2))
    zero, one, log_two = real(0), real(1), real(math.log(2))
    root_half = int(np.float32(math.sqrt(0.5)).view(np.int32))

    def log(u: Any) -> Any:
        bits: Any = np.float32(u).view(np.int32)
        exponent: Any = np.int32(np.int32(bits - root_half) >> 23)
        mantissa = real(np.int32(bits - (exponent << 23)).view(np.float32))  # in [√½, √2)
        s = (mantissa - one) / (mantissa + one)
        total = zero
        for coefficient in series:  # ln m = 2 artanh(s)
            total = total * (s * s) + coefficient
        return real(exponent) * log_two + total * s

    compiled: Function = inlined(log)
    return compiled
