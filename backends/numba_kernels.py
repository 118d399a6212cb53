"""NumPy's compiled mode: the shared step and the noise stream in Numba loops. Imported only when used."""

import functools
import math
import operator

import numba
import numpy as np

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.numba_noise import inlined, jit, noise_kernel
from alphabar.backends.plans import Form
from alphabar.backends.threads import share
from alphabar.backends.weights import Step

# What one thread must get to repay waking it.
_LEAST_BLOCKS, _LEAST_ELEMENTS = 2**15, 2**18
_THREADS = numba.config.NUMBA_NUM_THREADS


def normals(dtype: str, shape: tuple[int, ...], words: Array) -> Array:
    """Normals of shape (draws, elements), from `Source.words`."""
    size, out = math.prod(shape[1:]), np.empty((len(words), math.prod(shape)), dtype)
    share(noise_kernel(dtype), shape[0] * ((size + 1) // 2), _LEAST_BLOCKS, _THREADS, out, words, size)
    return out


@functools.cache
def step(form: Form) -> Function:
    """(weights, x, output, z, *memos) to a copy of x′ and the memo. It writes over x and the oldest memo."""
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

    def take(w: Step, x: Array, output: Array, z: Array, *memos: Array) -> tuple[Array, Array]:
        lent, flat = np.empty(x.shape, x.dtype), x.ravel()
        last, before = (memos[0].ravel(), memos[-1].ravel()) if memos else (flat, flat)
        noise = flat if z is None else z.ravel()  # what a sampler does not use is not read
        share(
            compiled,
            x.size,
            _LEAST_ELEMENTS,
            _THREADS,
            w,
            flat,
            lent.ravel(),
            output.ravel(),
            noise,
            last,
            before,
        )
        return lent, memos[-1] if memos else None

    return take
