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
_WORTH_FUSING = 2**15  # elements: below this, a torch.compile call on a CPU costs more than it saves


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
        for label, weights in _steps(plan, start, stop, native=False):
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
    small = backend.name == "torch" and backend.device == "cpu" and math.prod(run.shape) < _WORTH_FUSING
    if small or run.given_noise is not None or c.clip == "dynamic" or c.learned:
        return stepwise(run, compiled=True)
    words = run.source.words(plan.labels[: plan.count] + 1) if plan.stochastic else None
    if backend.name == "numpy":
        from alphabar.backends import numba_kernels

        kernel = numba_kernels.fused_step(model.working, c.clip)

        def advance(x: Array, start: int, stop: int) -> Array:
            for i, (label, weights) in enumerate(_steps(plan, start, stop, native=True), start):
                output, _ = model(x, backend.full(run.shape[0], label))
                x = kernel(x, output, weights[:-1], None if words is None else words[i])
            return x

        return advance
    kernel = _compiled_step(backend, model.working, c, run.shape, plan.used)
    lines = None if words is None else backend.argument(words)

    def advance_compiled(x: Array, start: int, stop: int) -> Array:
        for i, label in enumerate(plan.labels[start:stop].tolist(), start):
            output, _ = model(x, backend.full(run.shape[0], label))
            x = kernel(x, output, plan.device_table[i], None if lines is None else lines[i : i + 1])
        return x

    return advance_compiled


def whole(run: Run, cache: dict[Any, Function]) -> Advance:
    """One XLA loop. `cache` belongs to the model, and keeps its compiled loops."""
    plan, backend, key = run.plan, run.model.backend, (run.shape, run.plan.used, run.given_noise is None)
    if key not in cache:
        cache[key] = backend.compile(_traced_loop(run.model, run.shape, plan.used))
    loop = cache[key]

    def advance(x: Array, start: int, stop: int) -> Array:
        control = backend.argument(np.array([start, stop, *run.source], np.int32))
        return loop(x, control, plan.device_labels, plan.device_table, run.given_noise)

    return advance


def _traced_loop(model: Model, shape: tuple[int, ...], used: tuple[bool, ...]) -> Function:
    backend, xp = model.backend, model.backend.xp
    step = _traced_step(backend, model.working, model.conventions, shape, used)

    def loop(x: Array, control: Array, labels: Array, table: Array, given_noise: Array) -> Array:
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
        x: Array, output: Array, row: Array, words: Array, fraction: Array = None, z: Array = None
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
def _compiled_step(backend: Backend, *signature: Any) -> Function:
    return backend.compile(_traced_step(backend, *signature))


def _steps(plan: Plan, start: int, stop: int, native: bool) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Each step's label and weights: NumPy scalars if `native`, else Python floats."""
    columns = spread(plan.used, plan.table[start:stop].T)
    values = [[None] * (stop - start) if c is None else c if native else c.tolist() for c in columns]
    return zip(plan.labels[start:stop].tolist(), zip(*values, strict=True), strict=True)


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
