"""NumPy's compiled mode: the shared step and the noise stream in Numba loops. Imported only when used."""

import functools
import math
import operator
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.numba_noise import inlined, jit, noise_kernel
from alphabar.backends.plans import Form
from alphabar.backends.weights import Step

# What one thread must get to repay waking it.
_LEAST_BLOCKS, _LEAST_ELEMENTS = 2**15, 2**18


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, elements), from `Source.words`."""
    size, out = math.prod(shape[1:]), np.empty((len(words), math.prod(shape)), dtype)
    _share(noise_kernel(dtype), shape[0] * ((size + 1) // 2), _LEAST_BLOCKS, out, words, size)
    return out


@functools.cache
def step(form: Form) -> Function:
    """(weights, x, output, z, *memos) to (x′, a copy of x′, memo), over x and the oldest memo."""
    uses, (low, high) = form.uses, np.array(form.limit.clip or (0, 0), form.dtype)
    limit = inlined(lambda x: low if x < low else high if x > high else x)
    apply = inlined(stepping.applier(uses, limit, inlined(stepping.add_scaled), operator.mul))

    def kernel(
        begin: int,
        end: int,
        w: Step,
        x: Array,
        lent: Array,
        output: Array,
        z: Array,
        last: Array,
        before: Array,
    ) -> None:
        # Unsigned indices need no test for wrapping, which would keep the loop from vectorising.
        for i in range(np.uintp(begin), np.uintp(end)):
            state, memo = apply(w, x[i], output[i], z[i], last[i], before[i])
            x[i] = lent[i] = state
            if uses.before:
                before[i] = memo
            elif uses.last:
                last[i] = memo

    compiled = jit(kernel)

    def take(w: Step, x: Array, output: Array, z: Array, *memos: Array) -> tuple[Array, Array, Array]:
        lent, flat = np.empty(x.shape, x.dtype), x.ravel()
        last, before = (memos[0].ravel(), memos[-1].ravel()) if memos else (flat, flat)
        noise = flat if z is None else z.ravel()  # what a sampler does not use is not read
        _share(compiled, x.size, _LEAST_ELEMENTS, w, flat, lent.ravel(), output.ravel(), noise, last, before)
        return x, lent, memos[-1] if memos else None

    return take


def _share(kernel: Function, count: int, least: int, *arguments: Any) -> None:
    """kernel(begin, end, *arguments) over range(count), in equal parts on as many threads as pay."""
    if count < 2 * least:
        kernel(0, count, *arguments)
        return
    threads = min(count // least, numba.config.NUMBA_NUM_THREADS)
    edges = [count * i // threads for i in range(threads + 1)]
    others = [_pool(os.getpid()).submit(kernel, *edges[i : i + 2], *arguments) for i in range(1, threads)]
    kernel(0, edges[1], *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. Numba's own pools abort after one."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, "alphabar")
