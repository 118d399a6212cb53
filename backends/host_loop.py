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

from alphabar.backends import noise, stepping
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.plans import Form, Run, draw_of
from alphabar.backends.threads import share
from alphabar.backends.weights import Step

# Elements of noise: enough to hide the cost of a call, few enough to stay in the cache.
_AT_ONCE = {"cpu": 2**16, "gpu": 2**22}


def states(run: Run) -> Iterator[tuple[int, Array]]:
    """How many calls are done, and the state then, which the next step may write over."""
    model, plan, backend, form = run.model, run.plan, run.plan.backend, run.plan.form
    take, rows = _step(run)
    at_once = min(max(_AT_ONCE[backend.device] // math.prod(run.shape), 1), 32)
    draws = _draws(run, at_once)
    x = backend.copy(next(draws))
    yield 0, x
    lent, memos = backend.copy(x), [backend.xp.zeros_like(x) for _ in range(form.depth)]
    for i, (row, t) in enumerate(zip(rows, _labels(run), strict=True)):
        output, fraction = model(lent, t, x)
        z = next(draws)
        if fraction is not None:
            older = plan.rows[i].older if form.uses.older else None
            z = stepping.learned_noise(backend.xp, older, z, fraction)
        lent = None  # so that the next copy can take its memory
        lent, memo = take(row, x, output, z, *memos)
        del output, z
        if memos:
            memos = [memo, *memos[:-1]]
        yield i + 1, x


def _step(run: Run) -> tuple[Function, Sequence[Any]]:
    """(row, x, output, z, *memos) to a copy of x′ and the memo, and the rows in the form that it takes.

    It writes x′ over x, and may write the new memo over the oldest.
    """
    plan, backend, form = run.plan, run.plan.backend, run.plan.form
    by_element, size = form.limit.clip != "dynamic", math.prod(run.shape)
    if run.compiled and by_element:
        if backend.name != "numpy":
            return _compiled(form, run.shape), plan.device_rows
        from alphabar.backends import numba_kernels

        return numba_kernels.step(form), plan.rows
    apply = stepping.applier(form.uses, form.limit, backend.add_scaled, operator.imul)
    step = _over_oldest(apply)

    def in_one(*arguments: Any) -> tuple[Array, Array]:
        x, memo = apply(*arguments)
        return backend.copy(x), memo

    def blocks(begin: int, end: int, w: Step, lent: Array, *arrays: Array) -> None:
        """Every operation on one block before the next, so that each array passes through memory once."""
        for start in range(begin, end, backend.block):
            part = slice(start, min(start + backend.block, end))
            lent[part] = step(w, *[None if each is None else each[part] for each in arrays])

    def in_blocks(w: Step, *arrays: Array) -> tuple[Array, Array]:
        lent = backend.xp.empty_like(arrays[0])
        flat = [None if each is None else each.reshape(-1) for each in (lent, *arrays)]
        share(blocks, size, backend.block, backend.threads, w, *flat)
        return lent, arrays[-1]

    large = by_element and backend.device == "cpu" and size > 2 * backend.block
    return in_blocks if large else in_one, plan.rows


def _over_oldest(apply: Function) -> Function:
    def step(w: Step, x: Array, output: Array, z: Array, *memos: Array) -> Array:
        x, memo = apply(w, x, output, z, *memos)
        if memos:
            memos[-1][...] = memo
        return x

    return step


@functools.lru_cache(maxsize=64)
def _compiled(form: Form, shape: tuple[int, ...]) -> Function:
    step, backend = _over_oldest(stepping.applier(form.uses, form.limit)), form.limit.backend

    def traced(row: Array, x: Array, output: Array, *rest: Array) -> list[Array]:
        x[...] = step(Step(*row), x, output, *(rest if form.uses.noise else (None, *rest)))
        return [backend.copy(x)]

    kernel = backend.compile_kernel(traced)
    return lambda *arrays: (kernel(*[each for each in arrays if each is not None])[0], arrays[-1])


def _labels(run: Run) -> Iterator[Array]:
    """Each call's label, once for each row. Many are placed at once, since a copy to a GPU waits for it."""
    at_once = max(_AT_ONCE[run.plan.backend.device] // run.shape[0], 1)
    for start in range(0, run.plan.count, at_once):
        labels = run.plan.labels[start : start + at_once, None]
        yield from run.plan.backend.place(labels.repeat(run.shape[0], axis=1))


def _draws(run: Run, at_once: int) -> Iterator[Array]:
    """The start, and then each call's noise or None."""
    plan, numbers = run.plan, ([0] if run.start is None else [])
    if plan.form.uses.noise and run.noise is None:
        numbers += draw_of(plan.whole_labels, plan.labels, np.arange(plan.count)).tolist()
    if run.start is not None:
        yield run.start
    yield from _normals(run, numbers, at_once)
    yield from itertools.repeat(None) if run.noise is None else run.noise


def _normals(run: Run, numbers: list[int], at_once: int) -> Iterator[Array]:
    """These draws of the stream, or as many from the framework's generator."""
    backend, dtype = run.plan.backend, run.plan.form.dtype
    parts = (numbers[start : start + at_once] for start in range(0, len(numbers), at_once))
    if run.source is None:
        for part in parts:
            yield from backend.fresh_normals((len(part), *run.shape), dtype)
        return
    draw = noise.drawer(backend, dtype, run.shape, run.compiled, False)
    for part in parts:  # compiled, a short last part is filled up, so that one size serves
        yield from draw(run.source.words(np.resize(part, at_once) if run.compiled else part))[: len(part)]
