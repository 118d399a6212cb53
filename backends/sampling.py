"""The sampling loop."""

import dataclasses
import time
from typing import Any

import numpy as np

from alphabar.backends import loops, noise
from alphabar.backends.adapters import require
from alphabar.backends.adapters.base import Array, Function
from alphabar.backends.loops import Advance, Plan, Run
from alphabar.backends.models import Model
from alphabar.backends.noise import Source, checked_shape
from alphabar.backends.progress import Progress
from alphabar.backends.reverse import Reverse, checked_eta
from alphabar.backends.validation import integer

_KEPT = 8  # plans, and models with compiled loops
_STRETCH = 0.25  # seconds between chances to show progress, or to be interrupted
_LONGEST_STRETCH = 1024  # steps


@dataclasses.dataclass
class _Memory:
    """What is kept of a model between calls."""

    model: Model
    compiled: dict[Any, Function] = dataclasses.field(default_factory=dict)
    strides: dict[Any, int] = dataclasses.field(default_factory=dict)
    """How many steps fit into one stretch, by shape and mode."""


class Sampling(Reverse):
    """Adds the noise stream and the loop."""

    def normals(self, shape: Any, seed: int, draw: int, first_row: int = 0) -> Array:
        """One draw of the noise stream (spec/noise.md). Row i is the stream's row first_row + i."""
        shape = checked_shape(shape)
        source, draw = Source.of(seed, first_row, shape[0]), integer("draw", draw, 0, 2**32 - 1)
        with self.backend.scope(self.dtype):
            return self._operands.result(self._draw(shape, source, draw, compiled=False))

    def sample(
        self,
        model: Function,
        shape: Any,
        steps: int | None = None,
        eta: float = 1.0,
        seed: int = 0,
        compile: bool = False,
        *,
        x_T: Array = None,
        noise: Array = None,
        first_row: int = 0,
        trajectory: bool = False,
        progress: bool = True,
    ) -> Array:
        """x_0, from `steps` calls of model(x_t, t). η = 1 is DDPM's step, and any other η is DDIM's.

        `x_T` and `noise`, of shape (steps, *shape), replace the stream's draws. `first_row` places a
        part of a split batch. With `trajectory` the result is every state, (steps + 1, *shape).
        """
        o, shape = self._operands, checked_shape(shape)
        source = Source.of(seed, first_row, shape[0])
        if compile and self.backend.name == "numpy":
            require("numba", "compile=True on NumPy")
        with self.backend.scope(self.dtype), self.backend.inference():
            plan = self._plan(
                None if steps is None else integer("steps", steps, 1, o.total), checked_eta(eta)
            )
            memory = self._memory(model, keep=compile and self.backend.uses_xla)
            noise = None if noise is None else self._given("noise", noise, (plan.count, *shape))
            if x_T is None:
                x = self._draw(shape, source, 0, compile)
            else:
                x = self.backend.expendable(self._given("x_T", x_T, shape))
            run = Run(memory.model, plan, shape, source, noise)
            if not compile:
                advance = loops.stepwise(run, compiled=False)
            else:
                advance = loops.whole(run, memory.compiled) if self.backend.uses_xla else loops.fused(run)
            with Progress("sampling", plan.count, progress) as bar:
                if not trajectory:
                    return o.result(self._run(advance, x, bar, memory.strides))
                states = [o.result(x)]
                for i in range(plan.count):
                    x = advance(self.backend.expendable(x), i, i + 1)
                    states.append(o.result(x))
                    bar.update(i + 1)
                return self.backend.xp.stack(states)

    def _run(self, advance: Advance, x: Array, bar: Progress, strides: dict[Any, int]) -> Array:
        """All steps, in stretches whose length follows the pace seen so far."""
        done, shape = 0, tuple(x.shape)
        while True:
            stop, started = min(done + strides.get(shape, 1), bar.total), time.perf_counter()
            x = advance(x, done, stop)
            if stop == bar.total:
                return x
            self.backend.wait(x)  # or queued steps would each hold their arrays
            pace = (time.perf_counter() - started + 1e-9) / (stop - done)
            done, strides[shape] = stop, min(int(_STRETCH / pace) + 1, _LONGEST_STRETCH)
            bar.update(done)

    def _plan(self, steps: int | None, eta: float) -> Plan:
        if ("plan", steps, eta) not in self._kept:
            o, labels = self._operands, self.timesteps(steps)
            upper, lower = o.host_index(labels), o.host_index([*labels[1:], -1])
            step = self._ddpm_weights(upper, lower) if eta == 1 else self._ddim_weights(upper, lower, eta)
            padding = (0, o.total - len(labels))
            padded = np.pad(labels, padding).astype(np.int32)
            table = self._host(np.stack([np.pad(w, padding) for w in step if w is not None], axis=1))
            on_device = self.backend.asarray(padded, "int32"), self.backend.asarray(table, o.working)
            used = tuple(w is not None for w in step)
            self._keep(("plan", steps, eta), Plan(len(labels), padded, table, used, *on_device))
        plan: Plan = self._kept["plan", steps, eta]
        return plan

    def _host(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(self._operands.working)

    def _memory(self, function: Function, keep: bool) -> _Memory:
        # A bound method is a new object each time it is looked up, and a model need not be hashable.
        key = ("model", id(getattr(function, "__self__", function)), getattr(function, "__func__", None))
        if keep and key in self._kept:
            memory: _Memory = self._kept[key]
            return memory
        memory = _Memory(Model(function, self._operands, self.conventions))
        if keep:
            self._keep(key, memory)
        return memory

    def _keep(self, key: tuple[Any, ...], value: object) -> None:
        """Remember a value, and forget the oldest of its kind beyond a few."""
        self._kept[key] = value
        for old in [other for other in self._kept if other[0] == key[0]][:-_KEPT]:
            del self._kept[old]

    def _draw(self, shape: tuple[int, ...], source: Source, draw: int, compiled: bool) -> Array:
        return noise.drawer(self.backend, self._operands.working, shape, compiled, True)(source.words([draw]))

    def _given(self, name: str, value: Any, shape: tuple[int, ...]) -> Array:
        array = self._operands.array(name, value)
        if tuple(array.shape) != shape:
            raise ValueError(f"{name} must have shape {shape}; got {tuple(array.shape)}")
        return array
