"""NumPy's compiled mode: the shared formulas, run on scalars in Numba loops. Imported only when used."""

import functools
import math
from typing import Any

import numba
import numpy as np

from alphabar.backends import stepping, threefry
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.threefry import QUARTER_TURN, Primitives

_jit: Function = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})
_inlined: Function = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, rows, elements), from `Source.words`."""
    out = np.empty((len(words), shape[0], math.prod(shape[1:])), dtype)
    _filler(dtype)(out, words)
    return out


@functools.cache
def fused_step(dtype: str, clip: tuple[float, float] | None) -> Function:
    """(x_t, output, weights, one line of `Source.words` or None) to x_s, drawing its own noise."""
    low, high = np.array(clip or (0, 0), dtype)
    limit = _inlined(lambda x: low if x < low else high if x > high else x)
    apply = _inlined(stepping.applier(limit, _inlined(stepping.add_scaled)))
    fill_row = _row_filler(dtype)

    @_jit
    def run(out: Array, x: Array, output: Array, weights: Any, words: Array) -> None:
        for row in range(len(out)):
            target, state, given = out[row], x[row], output[row]
            if words is None:
                for i in range(len(target)):
                    target[i] = apply(state[i], given[i], None, *weights)
            else:
                fill_row(target, words, row)
                for i in range(len(target)):
                    target[i] = apply(state[i], given[i], target[i], *weights)

    def step(x: Array, output: Array, weights: Any, words: Array) -> Array:
        flat = (1 if words is None else len(x), -1)
        out = np.empty(x.shape, dtype)
        run(out.reshape(flat), x.reshape(flat), np.ascontiguousarray(output).reshape(flat), weights, words)
        return out

    return step


@functools.cache
def _filler(dtype: str) -> Function:
    fill_row = _row_filler(dtype)

    def fill(out: Array, words: Array) -> None:
        for draw in range(out.shape[0]):
            for row in range(out.shape[1]):
                fill_row(out[draw, row], words[draw], row)

    compiled: Function = _jit(fill)
    return compiled


@functools.cache
def _row_filler(dtype: str) -> Function:
    real = np.dtype(dtype).type
    primitives = Primitives(np.int32, np.left_shift, np.right_shift, real, real, _logarithm(real), np.sqrt)
    generate = _inlined(threefry.generator(primitives))
    radius, cosine = map(_inlined, threefry.box_muller(primitives, dtype))

    def fill_row(out: Array, words: Array, offset: int) -> None:
        key_0, key_1, row = words[0], words[1], np.int32(words[2] + offset)
        half = (len(out) + 1) // 2
        front, back = out[:half], out[half:]
        for block in range(len(back)):
            first, second = generate(key_0, key_1, np.int32(block), row)
            r = radius(first)
            front[block], back[block] = r * cosine(second), r * cosine(np.int32(second - QUARTER_TURN))
        if len(back) < half:
            first, second = generate(key_0, key_1, np.int32(half - 1), row)
            front[-1] = radius(first) * cosine(second)

    compiled: Function = _jit(fill_row)
    return compiled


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

    compiled: Function = _inlined(log)
    return compiled
