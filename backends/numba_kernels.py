"""NumPy's compiled mode: the shared step, run on scalars in Numba loops. Imported only when used."""

import functools
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numba
import numba.extending
import numpy as np

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.numba_noise import inlined, jit, tile_drawer

_TILE = 768  # blocks, of two elements each: a tile's arrays stay in the first-level cache
_STRETCH = 8 * _TILE
_CLAIMED, _FINISHED = 0, 1
_LEAST_FOR_A_THREAD = 2**16  # elements; fewer take less time than waking it
_WORTH_A_SLEEP = 2**19  # elements


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, elements), from `Source.words`."""
    out = np.empty((len(words), math.prod(shape)), dtype)
    for target, line in zip(out, words[:, None], strict=True):
        _share(_kernel(dtype, None), shape[0], target, None, None, (), line)
    return out


def fused_step(dtype: str, clip: tuple[float, float] | None) -> Function:
    """(x_t, output, a `Step`'s weights, one line of `Source.words` if it draws noise) to x_s. For one run."""
    kernel, buffers = _kernel(dtype, clip), [np.empty(0), np.empty(0)]
    unshared = sys.getrefcount(buffers[0])

    def step(x: Array, output: Array, weights: Any, words: Array = None) -> Array:
        # Fresh pages would cost as much as the step. So, as NumPy does with its temporaries, the state
        # before last is written over, unless anything else still refers to it.
        buffers.reverse()
        if buffers[0].shape != x.shape or sys.getrefcount(buffers[0]) > unshared:
            buffers[0] = np.empty(x.shape, dtype)
        out = buffers[0]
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
    arguments = (np.zeros(2, np.int64), len(out) // rows, out, x, output, weights, words)
    threads = len(out) // _LEAST_FOR_A_THREAD
    if threads < 2 or words is None:  # without noise, memory sets the pace, and sharing it costs more
        kernel(True, *arguments)
        return
    others = range(min(threads, numba.config.NUMBA_NUM_THREADS) - 1)
    helpers = [_pool(os.getpid()).submit(kernel, False, *arguments) for _ in others]
    kernel(True, *arguments)
    if len(out) > _WORTH_A_SLEEP:  # until they return they hold arrays that could be reused
        wait(helpers)


def _fetch_and_add(typing: Any, counters: Any, index: Any, amount: Any) -> tuple[Any, Function]:
    """counters[index] += amount, atomically. It gives the value before."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "seq_cst")

    return numba.int64(counters, numba.intp, numba.int64), generate


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. Numba's own pools abort after one."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, "alphabar")


@functools.cache
def _kernel(dtype: str, clip: tuple[float, float] | None) -> Function:
    """Takes the step: without noise if `words` is None, and noise alone if `x` is."""
    low, high = np.array(clip or (0, 0), dtype)
    limit = inlined(lambda x: low if x < low else high if x > high else x)
    apply = inlined(stepping.applier(limit, inlined(stepping.add_scaled)))
    draw = tile_drawer(dtype)

    add = numba.extending.intrinsic(_fetch_and_add)

    def kernel(
        waits: bool,
        counters: Array,
        size: int,
        out: Array,
        x: Array,
        output: Array,
        weights: Any,
        words: Array,
    ) -> None:
        """Threads claim stretches until none is left, so one that starts late delays nothing."""
        half = (size + 1) // 2
        blocks = len(out) // size * half
        z, scratch = np.empty((2, _TILE), out.dtype), np.empty((2, _TILE), np.int32)
        while True:
            begin = add(counters, _CLAIMED, _STRETCH)
            if begin >= blocks:
                break
            start, end = begin, min(begin + _STRETCH, blocks)
            while start < end:  # one row's part of a tile at a time
                row, block = divmod(start, half)
                done = (start - begin) % _TILE
                if words is not None:  # noqa: SIM102  (Numba prunes only a plain test for None)
                    if done == 0:
                        draw(z, scratch, words, start, min(_TILE, end - start), half)
                length = min(_TILE - done, end - start, half - block)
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
                start += length
            add(counters, _FINISHED, _STRETCH)
        while waits and add(counters, _FINISHED, 0) < blocks:  # for less time than sleeping would take
            pass

    compiled: Function = jit(kernel)
    return compiled
