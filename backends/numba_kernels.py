"""NumPy's compiled mode: the shared step, run on scalars in Numba loops. Imported only when used."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.numba_noise import inlined, jit, tile_drawer

_TILE = 768  # blocks, of two elements each: a tile's arrays stay in the first-level cache
# Elements for each thread, with noise and without. Fewer take less time than waking the thread.
_LEAST_DRAWN, _LEAST_PLAIN = 2**16, 2**19


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, elements), from `Source.words`."""
    out = np.empty((len(words), math.prod(shape)), dtype)
    for target, line in zip(out, words[:, None], strict=True):
        _share(_kernel(dtype, None), shape[0], target, None, None, (), line)
    return out


def fused_step(dtype: str, clip: tuple[float, float] | None) -> Function:
    """(x_t, output, a `Step`'s weights, one line of `Source.words` if it draws noise) to x_s."""
    kernel = _kernel(dtype, clip)

    def step(x: Array, output: Array, weights: Any, words: Array = None) -> Array:
        out = np.empty(x.shape, dtype)
        _share(
            kernel,
            1 if words is None else len(x),
            out.ravel(),
            x.ravel(),
            output.ravel(),
            weights[:-1],
            words,
        )
        return out

    return step


def _share(
    kernel: Function, rows: int, out: Array, x: Array, output: Array, weights: Any, words: Array
) -> None:
    """Run a kernel on every block of a flat array, on several threads if it is large."""
    size = len(out) // rows
    blocks, threads = rows * ((size + 1) // 2), len(out) // (_LEAST_PLAIN if words is None else _LEAST_DRAWN)
    if threads < 2:
        kernel(0, blocks, size, out, x, output, weights, words)
        return
    threads, rest = min(threads, numba.config.NUMBA_NUM_THREADS), (size, out, x, output, weights, words)
    edges = [blocks * i // threads for i in range(threads + 1)]
    others = [_pool(os.getpid()).submit(kernel, *span, *rest) for span in pairwise(edges[1:])]
    kernel(0, edges[1], *rest)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. Numba's own pools abort after one."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, "alphabar")


@functools.cache
def _kernel(dtype: str, clip: tuple[float, float] | None) -> Function:
    """Takes the step on a range of blocks: without noise if `words` is None, and noise alone if `x` is."""
    low, high = np.array(clip or (0, 0), dtype)
    limit = inlined(lambda x: low if x < low else high if x > high else x)
    apply = inlined(stepping.applier(limit, inlined(stepping.add_scaled)))
    draw = tile_drawer(dtype)

    def kernel(
        begin: int, end: int, size: int, out: Array, x: Array, output: Array, weights: Any, words: Array
    ) -> None:
        half = (size + 1) // 2
        z, scratch = np.empty((2, _TILE), out.dtype), np.empty((2, _TILE), np.int32)
        row, block = divmod(begin, half)
        for start in range(begin, end, _TILE):
            count, done = min(_TILE, end - start), 0
            if words is not None:
                draw(z, scratch, words, start, count, half)
            while done < count:  # one row's part of the tile at a time
                length = min(count - done, half - block)
                for side in range(2):
                    column = side * half + block
                    # Unsigned indices need no test for wrapping, which would keep the loop from vectorising.
                    at, drawn = np.uintp(row * size + column), np.uintp(done)
                    for i in range(np.uintp(min(length, size - column))):
                        if x is None:
                            out[at + i] = z[side, drawn + i]
                        elif words is None:
                            out[at + i] = apply(x[at + i], output[at + i], None, *weights)
                        else:
                            out[at + i] = apply(x[at + i], output[at + i], z[side, drawn + i], *weights)
                done, block = done + length, block + length
                if block == half:
                    row, block = row + 1, 0

    compiled: Function = jit(kernel)
    return compiled
