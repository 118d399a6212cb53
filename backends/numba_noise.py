"""The noise stream's formulas, compiled by Numba."""

import functools
import math
from typing import Any

import numba
import numba.extending
import numpy as np

from alphabar.backends import threefry
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.threefry import QUARTER_TURN, Primitives

jit: Function = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})
inlined: Function = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})
_TILE = 768  # blocks, of two elements each: a tile's arrays stay in the first-level cache


@functools.cache
def noise_kernel(dtype: str) -> Function:
    """Fills blocks `begin` to `end` of a draw for each line of `words`, in rows of `size` elements."""
    real = np.dtype(dtype).type
    primitives = Primitives(np.int32, _shift("shl"), _shift("ashr"), real, real, _logarithm(real), np.sqrt)
    generate = inlined(threefry.generator(primitives))
    radius, cosine = map(inlined, threefry.box_muller(primitives, dtype))

    def kernel(begin: int, end: int, out: Array, words: Array, size: int) -> None:
        half = (size + 1) // 2
        first, second = np.empty(_TILE, np.int32), np.empty(_TILE, np.int32)
        front, back = np.empty(_TILE, out.dtype), np.empty(_TILE, out.dtype)
        for draw in range(len(words)):
            key_0, key_1, first_row = words[draw, 0], words[draw, 1], words[draw, 2]
            for start in range(begin, end, _TILE):
                count = min(_TILE, end - start)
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
                done = 0
                while done < count:  # one row's part of the tile at a time
                    line, block = divmod(start + done, half)
                    at, length = line * size + block, min(count - done, half - block)
                    _copy(out[draw], at, front, done, length)
                    _copy(out[draw], at + half, back, done, min(length, size - half - block))
                    done += length

    compiled: Function = jit(kernel)
    return compiled


def _copy_part(target: Array, at: int, source: Array, start: int, length: int) -> None:
    # Unsigned indices need no test for wrapping, which would keep the loop from vectorising.
    for i in range(np.uintp(length)):
        target[np.uintp(at) + i] = source[np.uintp(start) + i]


_copy = inlined(_copy_part)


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
