"""Three ways to run a sampling plan. Each takes its steps with `stepping.applier`.

Without compilation the loop is Python's. XLA compiles the whole loop, the model included. For NumPy
and PyTorch the model stays a Python call, and the rest of the step is compiled.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import noise, stepping
from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.conventions import Conventions
from alphabar.backends.models import Model
from alphabar.backends.noise import Source
from alphabar.backends.weights import Step

Advance = Callable[[Array, int, int], Array]
"""Takes the state through the plan's steps from `start` up to `stop`."""

_NOISE_AT_ONCE = 2**17  # elements: enough to hide the cost of a call, few enough to stay in the cache


@dataclasses.dataclass(frozen=True)
class Plan:
    """The steps of a run, and their weights rounded to the working dtype."""

    count: int
    labels: NDArray[np.int32]
    table: NDArray[Any]
    """A row for each step, a column for each weight in `used`. Like `labels`, it is padded to T rows,
    so that one compiled loop serves every number of steps."""
    used: tuple[bool, ...]
    """Which of `Step`'s weights are not None."""
    device_labels: Array
    device_table: Array

    @property
    def stochastic(self) -> bool:
        return self.used[Step._fields.index("noise")]


@dataclasses.dataclass(frozen=True)
class Run:
    """One call of `sample`."""

    model: Model
    plan: Plan
    shape: tuple[int, ...]
    source: Source
    given_noise: Array


def spread(used: tuple[bool, ...], row: Any) -> Step:
    """A row of a plan's table as a `Step`."""
    return Step(*[row[sum(used[:i])] if present else None for i, present in enumerate(used)])


def stepwise(run: Run, compiled: bool) -> Advance:
    """A Python loop of array operations. Only the noise may be compiled, for several steps at once."""
    model, plan, backend = run.model, run.plan, run.model.backend
    apply = stepping.applier(stepping.Limiter(backend, model.conventions), backend.add_scaled)
    draws = _noises(run, compiled)

    def advance(x: Array, start: int, stop: int) -> Array:
        labels = plan.labels[start:stop].tolist()
        for label, weights in zip(labels, _weights(backend, plan, start, stop), strict=True):
            output, fraction = model(x, backend.full(run.shape[0], label))
            z = next(draws)
            if z is not None and fraction is not None:
                z = stepping.learned_noise(backend.xp, weights[-1], z, fraction)
            x = apply(x, output, z, *weights[:-1])
        return x

    return advance


def fused(run: Run) -> Advance:
    """A Python loop of the model and one kernel, which draws the noise and takes the step."""
    model, plan, backend, c = run.model, run.plan, run.model.backend, run.model.conventions
    if run.given_noise is not None or c.clip == "dynamic" or c.learned:
        return stepwise(run, compiled=True)
    if backend.name == "numpy":
        from alphabar.backends import numba_kernels

        kernel = numba_kernels.fused_step(model.working, c.clip if isinstance(c.clip, tuple) else None)
    else:
        kernel = _inductor_step(backend, model.working, c, run.shape, plan.used)

    def advance(x: Array, start: int, stop: int) -> Array:
        labels = plan.labels[start:stop]
        # Numba takes the weights as a tuple of scalars, and Inductor as a row of the table.
        weights = (
            _weights(backend, plan, start, stop) if backend.name == "numpy" else plan.device_table[start:stop]
        )
        words = [backend.argument(run.source.words(labels + 1)[:, None])] if plan.stochastic else []
        for label, *arguments in zip(labels.tolist(), weights, *words, strict=True):
            x = kernel(x, model(x, backend.full(run.shape[0], label))[0], *arguments)
        return x

    return advance


def whole(run: Run, cache: dict[Any, Function]) -> Advance:
    """One XLA loop. `cache` belongs to the model, and keeps its compiled loops."""
    plan, backend = run.plan, run.model.backend
    key = (run.shape, plan.used, None if run.given_noise is None else plan.count)
    if key not in cache:
        cache[key] = backend.compile_kernel(_traced_loop(run.model, run.shape, plan.used))
    loop, given = cache[key], [] if run.given_noise is None else [run.given_noise]

    def advance(x: Array, start: int, stop: int) -> Array:
        control = backend.argument(np.array([start, stop, *run.source], np.int32))
        return loop(x, control, plan.device_labels, plan.device_table, *given)

    return advance


def _traced_loop(model: Model, shape: tuple[int, ...], used: tuple[bool, ...]) -> Function:
    backend, xp = model.backend, model.backend.xp
    step = _traced_step(backend, model.working, model.conventions, shape, used)

    def loop(x: Array, control: Array, labels: Array, table: Array, given_noise: Array = None) -> Array:
        def body(i: Array, x: Array) -> Array:
            output, fraction = model(x, xp.broadcast_to(labels[i], shape[:1]))
            words = xp.stack([control[2], control[3] + labels[i] + 1, control[4]])[None]
            return step(x, output, table[i], words, fraction, None if given_noise is None else given_noise[i])

        return backend.loop(control[0], control[1], body, x)

    return loop


def _traced_step(
    backend: Backend, dtype: str, c: Conventions, shape: tuple[int, ...], used: tuple[bool, ...]
) -> Function:
    apply, normals = (
        stepping.applier(stepping.Limiter(backend, c)),
        noise.stream(backend, dtype, shape, shape),
    )

    def step(
        x: Array, output: Array, row: Array, words: Array = None, fraction: Array = None, z: Array = None
    ) -> Array:
        weights = spread(used, row)
        if weights.noise is None:
            return apply(x, output, None, *weights[:-1])
        z = normals(words) if z is None else z
        if fraction is not None:
            z = stepping.learned_noise(backend.xp, weights.older, z, fraction)
        return apply(x, output, z, *weights[:-1])

    return step


@functools.lru_cache(maxsize=64)
def _inductor_step(
    backend: Backend, dtype: str, c: Conventions, shape: tuple[int, ...], used: tuple[bool, ...]
) -> Function:
    # With more axes than the stream has, Inductor would gather the noise element by element.
    flat = (shape[0], math.prod(shape[1:]))
    step = _traced_step(backend, dtype, c, flat, used)
    return backend.compile_kernel(
        lambda x, output, *rest: step(x.reshape(flat), output.reshape(flat), *rest).reshape(shape)
    )


def _weights(backend: Backend, plan: Plan, start: int, stop: int) -> Iterator[tuple[Array, ...]]:
    """Each step's weights, in the order of `Step`."""
    columns = spread(plan.used, plan.table[start:stop].T)
    return zip(*[[None] * (stop - start) if c is None else backend.scalars(c) for c in columns], strict=True)


def _noises(run: Run, compiled: bool) -> Iterator[Array]:
    """Each step's noise in turn, or None where there is none."""
    plan, model = run.plan, run.model
    if not plan.stochastic:
        yield from (None for _ in range(plan.count))
    elif run.given_noise is not None:
        yield from (run.given_noise[i] for i in range(plan.count))
    else:
        draw = noise.drawer(model.backend, model.working, run.shape, compiled, False)
        at_once = min(max(_NOISE_AT_ONCE // math.prod(run.shape), 1), 32)
        for start in range(0, plan.count, at_once):
            labels = plan.labels[start : min(start + at_once, plan.count)]
            if compiled or model.backend.uses_xla:  # one size of batch, so one compilation
                labels = np.resize(labels, at_once)
            yield from draw(run.source.words(labels + 1))
