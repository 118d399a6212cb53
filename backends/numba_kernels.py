"""NumPy's compiled mode: the shared formulas, run on scalars in Numba loops. Imported only when used."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numba.extending
import numpy as np

from alphabar.backends import stepping, threefry
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.threefry import QUARTER_TURN, Primitives

_TILE = 768  # blocks, of two elements each: a tile's arrays stay in the first-level cache
_DRAWN_PER_THREAD, _PLAIN_PER_THREAD = 40, 400  # tiles; fewer take less time than waking a thread
_jit: Function = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})
_inlined: Function = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"})


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, rows, elements), from `Source.words`."""
    out = np.empty((len(words), shape[0], math.prod(shape[1:])), dtype)
    for target, line in zip(out, words[:, None], strict=True):
        _share(_kernel(dtype, None), _DRAWN_PER_THREAD, target, None, None, (), line)
    return out


def fused_step(dtype: str, clip: tuple[float, float] | None) -> Function:
    """(x_t, output, weights, one line of `Source.words` or None) to x_s, drawing its own noise."""
    kernel = _kernel(dtype, clip)

    def step(x: Array, output: Array, weights: Any, words: Array = None) -> Array:
        out, flat = np.empty(x.shape, dtype), (len(x), -1)
        least = _PLAIN_PER_THREAD if words is None else _DRAWN_PER_THREAD
        x, output = np.ascontiguousarray(x), np.ascontiguousarray(output)
        _share(kernel, least, out.reshape(flat), x.reshape(flat), output.reshape(flat), weights[:-1], words)
        return out

    return step


def _share(kernel: Function, least: int, out: Array, *arguments: Any) -> None:
    """Run a kernel on every tile of `out`, on several threads if each gets `least` full tiles."""
    tiles = len(out) * -(-out.shape[1] // (2 * _TILE))
    threads = min(out.size // (2 * _TILE * least), numba.config.NUMBA_NUM_THREADS)
    if threads < 2:
        kernel(0, tiles, out, *arguments)
        return
    edges = [tiles * i // threads for i in range(threads + 1)]
    others = [_pool(os.getpid()).submit(kernel, *span, out, *arguments) for span in pairwise(edges[1:])]
    kernel(0, edges[1], out, *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. Nor do Numba's own, which abort."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, "alphabar")


@functools.cache
def _kernel(dtype: str, clip: tuple[float, float] | None) -> Function:
    """Fills tiles with noise unless `words` is None, and then takes the step unless `x` is None."""
    low, high = np.array(clip or (0, 0), dtype)
    limit = _inlined(lambda x: low if x < low else high if x > high else x)
    apply = _inlined(stepping.applier(limit, _inlined(stepping.add_scaled)))
    draw = _tile_of_noise(dtype)

    @_inlined
    def step(out: Array, x: Array, output: Array, weights: Any, words: Array) -> None:
        for i in range(len(out)):
            if words is None:
                out[i] = apply(x[i], output[i], None, *weights)
            else:
                out[i] = apply(x[i], output[i], out[i], *weights)

    def kernel(begin: int, end: int, out: Array, x: Array, output: Array, weights: Any, words: Array) -> None:
        size = out.shape[1]
        half = (size + 1) // 2
        scratch = np.empty((2, _TILE), np.int32)
        for tile in range(begin, end):
            row, place = divmod(tile, (half + _TILE - 1) // _TILE)
            start, stop = place * _TILE, min((place + 1) * _TILE, half)
            if words is not None:
                draw(out[row][start:stop], out[row][half + start : half + stop], words, start, row, scratch)
            if x is not None:
                for a, b in ((start, stop), (half + start, half + stop)):
                    step(out[row][a:b], x[row][a:b], output[row][a:b], weights, words)

    compiled: Function = _jit(kernel)
    return compiled


@functools.cache
def _tile_of_noise(dtype: str) -> Function:
    real = np.dtype(dtype).type
    primitives = Primitives(np.int32, _shift("shl"), _shift("ashr"), real, real, _logarithm(real), np.sqrt)
    generate = _inlined(threefry.generator(primitives))
    radius, cosine = map(_inlined, threefry.box_muller(primitives, dtype))

    def draw(front: Array, back: Array, words: Array, start: int, offset: int, scratch: Array) -> None:
        key_0, key_1, row = words[0, 0], words[0, 1], np.int32(words[0, 2] + offset)
        first, second = scratch[0], scratch[1]
        for i in range(len(front)):
            first[i], second[i] = generate(key_0, key_1, np.int32(start + i), row)
        for i in range(len(front)):
            front[i] = radius(first[i])
        for i in range(len(back)):  # one shorter than `front` at the end of an odd row
            back[i] = front[i] * cosine(np.int32(second[i] - QUARTER_TURN))
        for i in range(len(front)):
            front[i] *= cosine(second[i])

    compiled: Function = _jit(draw)
    return compiled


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

    compiled: Function = _inlined(log)
    return compiled
