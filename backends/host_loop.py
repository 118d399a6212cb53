"""The loop of NumPy and PyTorch. Python calls the model, and the state changes in place.

The model gets a copy of the state, which each step makes while the state is still in the cache.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import noise, stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.plans import Form, Run, draw_of
from alphabar.backends.weights import Step

_AT_ONCE = 2**16  # elements of noise: enough to hide the cost of a call, few enough to stay in the cache


def states(run: Run) -> Iterator[tuple[int, Array]]:
    """How many calls are done, and the state then, which the next step may write over."""
    model, plan, backend, form = run.model, run.plan, run.plan.backend, run.plan.form
    take, rows = _step(run)
    at_once = min(max(_AT_ONCE // math.prod(run.shape), 1), 32)
    draws = _draws(run, at_once)
    x = backend.copy(next(draws))
    yield 0, x
    lent, memos = backend.copy(x), [backend.xp.zeros_like(x) for _ in range(form.depth)]
    for i, (row, t) in enumerate(zip(rows, _labels(run, at_once), strict=True)):
        output, fraction = model(lent, t, x)
        z = next(draws)
        if fraction is not None:
            z = stepping.learned_noise(
                backend.xp, plan.rows[i].older if form.uses.older else None, z, fraction
            )
        lent = None  # so that the next copy can take its memory
        x, lent, memo = take(row, x, output, z, *memos)
        del output, z
        if memos:
            memos = [memo, *memos[:-1]]
        yield i + 1, x


def _step(run: Run) -> tuple[Function, Sequence[Any]]:
    """(row, x, output, z, *memos) to (x′, a copy of x′, memo), and the rows in the form that it takes."""
    plan, backend, form = run.plan, run.plan.backend, run.plan.form
    by_element = form.limit.clip != "dynamic"
    if run.compiled and by_element:
        if backend.name != "numpy":
            return _compiled(form, run.shape), plan.device_rows
        from alphabar.backends import numba_kernels

        return numba_kernels.step(form), plan.rows
    apply = stepping.applier(form.uses, form.limit, backend.add_scaled, operator.imul)
    if by_element and backend.device == "cpu" and math.prod(run.shape) > 2 * backend.block:
        return functools.partial(_in_blocks, apply, backend.xp, backend.block), plan.rows

    def take(*arguments: Any) -> tuple[Array, Array, Array]:
        x, memo = apply(*arguments)
        return x, backend.copy(x), memo

    return take, plan.rows


def _in_blocks(apply: Function, xp: Any, size: int, w: Step, *arrays: Array) -> tuple[Array, Array, Array]:
    """Every operation on one block before the next, so that each array passes through memory once."""
    x, _, _, *memos = arrays
    lent = xp.empty_like(x)
    flat = [None if each is None else each.reshape(-1) for each in (lent, *arrays)]
    for start in range(0, math.prod(x.shape), size):
        copy, *parts = [None if each is None else each[start : start + size] for each in flat]
        copy[...], memo = apply(w, *parts)
        if memos:
            parts[-1][...] = memo
    return x, lent, arrays[-1]


@functools.lru_cache(maxsize=64)
def _compiled(form: Form, shape: tuple[int, ...]) -> Function:
    apply, backend = stepping.applier(form.uses, form.limit), form.limit.backend

    def step(row: Array, x: Array, output: Array, *rest: Array) -> tuple[Array, ...]:
        z, *memos = rest if form.uses.noise else (None, *rest)
        x, memo = apply(Step(*row), x, output, z, *memos)
        return (x, backend.copy(x), memo) if memos else (x, backend.copy(x))

    kernel = backend.compile_kernel(step)

    def take(row: Array, x: Array, output: Array, z: Array, *memos: Array) -> tuple[Array, Array, Array]:
        found = kernel(row, x, output, *memos) if z is None else kernel(row, x, output, z, *memos)
        return found[0], found[1], found[-1]

    return take


def _labels(run: Run, at_once: int) -> Iterator[Array]:
    """Each call's label, once for each row."""
    for start in range(0, run.plan.count, at_once):
        labels = run.plan.labels[start : start + at_once, None]
        yield from run.plan.backend.place(labels.repeat(run.shape[0], axis=1))


def _draws(run: Run, at_once: int) -> Iterator[Array]:
    """The start, and then each call's noise or None."""
    plan, backend = run.plan, run.plan.backend
    if run.start is None:
        yield from _normals(run, np.zeros(1, int), 1)
    else:
        yield run.start
    if not plan.form.uses.noise:
        yield from itertools.repeat(None)
    elif run.noise is not None:
        yield from run.noise
    else:
        yield from _normals(run, draw_of(plan.whole_labels, plan.labels, np.arange(plan.count)), at_once)


def _normals(run: Run, numbers: NDArray[Any], at_once: int) -> Iterator[Array]:
    """These draws of the stream, or as many from the framework's generator."""
    backend, dtype = run.plan.backend, run.plan.form.dtype
    parts = (numbers[start : start + at_once] for start in range(0, len(numbers), at_once))
    if run.source is None:
        generate = backend.generator(dtype)
        for part in parts:
            yield from generate((len(part), *run.shape))
        return
    draw = noise.drawer(backend, dtype, run.shape, run.compiled, False)
    for part in parts:  # compiled, a short last part is filled up, so that one size serves
        yield from draw(run.source.words(np.resize(part, at_once) if run.compiled else part))
