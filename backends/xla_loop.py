"""The loop of JAX and TensorFlow. XLA compiles each step with its noise, or all of them with the model."""

import functools
import math
import time
from collections.abc import Iterator

import numpy as np

from alphabar.backends import noise, stepping
from alphabar.backends.adapters.base import Array, Captured, Function
from alphabar.backends.noise import Source
from alphabar.backends.plans import Form, Run, draw_of
from alphabar.backends.weights import Step

_STRETCH = 0.25  # seconds between chances to show progress, or to be interrupted
_UNROLLED = 4  # calls in a round of the loop
_SMALL_MODEL = 64  # operations; several copies of a larger one would take long to compile
_LARGE = 2**20  # elements; queued steps of this size would each wait for fresh pages of memory


def states(run: Run) -> Iterator[tuple[int, Array]]:
    """How many calls are done, and the state then."""
    plan, backend = run.plan, run.plan.backend
    source, x = run.source or Source(0, 0, 0), run.start
    if x is None:
        x = noise.drawer(backend, plan.form.dtype, run.shape, False, True)(source.words([0]))
    yield 0, x
    memos = [x] * plan.form.depth  # their weights are 0 until they are replaced
    t = (backend.argument if run.compiled else backend.place)(np.full(run.shape[0], plan.labels[0]))
    yield from (_whole if run.compiled else _stepwise)(run, source, x, t, memos)


def _stepwise(
    run: Run, source: Source, x: Array, t: Array, memos: list[Array]
) -> Iterator[tuple[int, Array]]:
    plan, model = run.plan, run.model
    learned, given = bool(model.learned and model.needed), run.noise is not None
    kernel = _kernel(plan.form, run.shape, plan.whole_labels, learned, given)
    cursor = plan.backend.argument(np.array([0, *source], np.int32))
    waits = plan.backend.device == "cpu" and math.prod(run.shape) >= _LARGE
    for i in range(plan.count):
        output, fraction = model(x, t, x)
        extras = [fraction] * learned + ([run.noise[i]] if given else [])
        cursor, t, x, *memo = kernel(cursor, *plan.padded, x, output, *extras, *memos)
        memos = memo + memos[:-1]
        if waits:
            del output
            plan.backend.wait(x)
        yield i + 1, x


def _whole(run: Run, source: Source, x: Array, t: Array, memos: list[Array]) -> Iterator[tuple[int, Array]]:
    """The model is traced on every run, so that the loop has its present weights and settings."""
    plan, backend, given = run.plan, run.plan.backend, [] if run.noise is None else [run.noise]
    model, values = backend.capture(lambda x, t: [y for y in run.model(x, t, x) if y is not None], x, t)
    loop = _loop(model, plan.form, run.shape, plan.whole_labels, len(run.noise) if given else 0)
    done = 0
    while done < plan.count:
        stop, started = min(done + (1 if run.every_state else loop.stride), plan.count), time.perf_counter()
        control = backend.argument(np.array([done, *source, stop], np.int32))
        x, *memos = loop.kernel(control, *plan.padded, x, *memos, *given, *values)
        if stop < plan.count:
            backend.wait(x)
            loop.stride = int(_STRETCH * (stop - done) / (time.perf_counter() - started + 1e-9)) + 1
        yield (done := stop), x


def _traced_step(form: Form, shape: tuple[int, ...], whole_labels: bool) -> Function:
    """Call i's step, to the next state and the memo. `source` holds the three words of a `Source`."""
    backend, xp = form.limit.backend, form.limit.backend.xp
    apply, normals = stepping.applier(form.uses, form.limit), noise.stream(backend, form.dtype, shape, shape)

    def step(
        i: Array,
        source: Array,
        labels: Array,
        table: Array,
        x: Array,
        memos: list[Array],
        output: Array,
        fraction: Array,
        z: Array,
    ) -> tuple[Array, Array]:
        row = backend.at(table, i)
        w = Step(*[row[place] if used else None for place, used in enumerate(form.uses)])
        if form.uses.noise and z is None:
            draw = draw_of(whole_labels, backend.at(labels, i), i)
            z = normals(xp.stack([source[0], source[1] + draw, source[2]])[None])
        if fraction is not None:
            z = stepping.learned_noise(xp, w.older, z, fraction)
        found: tuple[Array, Array] = apply(w, x, output, z, *memos)
        return found

    return step


@functools.lru_cache(maxsize=64)
def _kernel(form: Form, shape: tuple[int, ...], whole_labels: bool, learned: bool, given: bool) -> Function:
    """One step. It also gives the next call its cursor and labels, which so never leave the device."""
    backend, step = form.limit.backend, _traced_step(form, shape, whole_labels)

    def kernel(
        cursor: Array, labels: Array, table: Array, x: Array, output: Array, *rest: Array
    ) -> list[Array]:
        memos = list(rest)
        fraction, z = (memos.pop(0) if present else None for present in (learned, given))
        x, memo = step(cursor[0], cursor[1:], labels, table, x, memos, output, fraction, z)
        cursor += np.array([1, 0, 0, 0], np.int32)
        t = backend.xp.broadcast_to(backend.at(labels, cursor[0]), shape[:1])
        return [cursor, t, x, memo] if memos else [cursor, t, x]

    # A fraction's shape is the model's choice, so there it must be checked on each call.
    return backend.compile(kernel) if learned else backend.compile_kernel(kernel)


class _Loop:
    """A compiled loop, and how many of its calls fit into one stretch."""

    def __init__(self, kernel: Function) -> None:
        self.kernel, self.stride = kernel, 1


@functools.lru_cache(maxsize=16)
def _loop(model: Captured, form: Form, shape: tuple[int, ...], whole_labels: bool, given: int) -> _Loop:
    """`given` is the number of draws that are handed in."""
    backend, step = form.limit.backend, _traced_step(form, shape, whole_labels)

    def loop(control: Array, labels: Array, table: Array, *rest: Array) -> list[Array]:
        carried, values = list(rest[: 1 + form.depth]), list(rest[1 + form.depth :])
        draws = values.pop(0) if given else None

        def body(i: Array, carried: list[Array]) -> list[Array]:
            x, *memos = carried
            t = backend.xp.broadcast_to(backend.at(labels, i), shape[:1])
            output, *fraction = model.call(values, x, t)
            z = backend.at(draws, i) if given else None
            x, memo = step(i, control[1:], labels, table, x, memos, output, *(fraction or [None]), z)
            return [x, *[memo, *memos][: form.depth]]

        def several(i: Array, carried: list[Array]) -> list[Array]:
            for call in range(_UNROLLED):
                carried = body(start + i * _UNROLLED + call, carried)
            return carried

        start, stop, rounds = control[0], control[4], 0
        # XLA copies the memos at the end of each round. Beside a small model, that is half of the time.
        if form.depth and not form.uses.noise and model.operations <= _SMALL_MODEL:
            rounds = (stop - start) // _UNROLLED
            carried = backend.loop(0, rounds, several, carried)
        return list(backend.loop(start + rounds * _UNROLLED, stop, body, list(carried)))

    return _Loop(backend.compile_kernel(loop))
