"""What `Diffusion` and `Flow` share: the noise stream, and `sample`."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import host_loop, noise, xla_loop
from alphabar.backends.adapters import require
from alphabar.backends.adapters.base import Array, Backend, Floats, Function, to_numpy
from alphabar.backends.arrays import Arrays
from alphabar.backends.conventions import Clipping
from alphabar.backends.models import Model
from alphabar.backends.noise import Source, checked_shape
from alphabar.backends.plans import Plan, Run
from alphabar.backends.progress import Progress
from alphabar.backends.samplers import USUAL_ETA, Calls
from alphabar.backends.stepping import Limiter
from alphabar.backends.validation import checked_eta, integer, one_of


class Process[C: Clipping](abc.ABC):
    """A way from noise to data on one backend. It cannot be changed, so threads may share it."""

    _samplers: tuple[str, ...]
    """Their names, the default first."""
    _learned: str | None = None

    def __init__(self, arrays: Arrays, conventions: C) -> None:
        self._arrays, self._conventions = arrays, conventions
        self._plan = functools.lru_cache(maxsize=16, typed=True)(self._new_plan)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            kind = type(self).__name__
            raise AttributeError(f"cannot set {name}: a {kind} is fixed when it is made, so make another")
        super().__setattr__(name, value)

    @property
    def backend(self) -> Backend:
        return self._arrays.backend

    @property
    def dtype(self) -> str:
        return self._arrays.dtype

    @property
    def conventions(self) -> C:
        return self._conventions

    @abc.abstractmethod
    def timesteps(self, steps: int | None = None) -> list[int] | list[float]:
        """The label from which each of so many steps starts, descending."""

    @abc.abstractmethod
    def noise_level(self, t: Any) -> tuple[Floats, Floats]:
        """α and σ of x = α x_0 + σ ε at the labels `t`, in float64 on the host."""

    @abc.abstractmethod
    def _calls(self, labels: NDArray[Any], sampler: str, eta: float | None) -> tuple[NDArray[Any], Calls]:
        """Checks the labels. Gives them with that of the last landing, and the run's weights."""

    def normals(self, shape: Any, seed: int, draw: int, first_row: int = 0) -> Array:
        """One draw of the noise stream (spec/noise.md). Row i is the stream's row first_row + i."""
        shape = checked_shape(shape)
        words = Source.of(seed, first_row, shape[0]).words([integer("draw", draw, 0, 2**32 - 1)])
        with self.backend.scope(self.dtype):
            return self._arrays.result(
                noise.drawer(self.backend, self._arrays.working, shape, False, True)(words)
            )

    def sample(
        self,
        model: Function,
        shape: Any,
        steps: int | None = None,
        eta: float | None = None,
        seed: int | None = None,
        compile: bool = False,
        *,
        sampler: str | None = None,
        timesteps: Sequence[float] | None = None,
        x_T: Array = None,
        noise: Array = None,
        first_row: int = 0,
        trajectory: bool = False,
        progress: bool = True,
    ) -> Array:
        """x_0, after `steps` steps of `sampler` on model(x_t, t), or a step from each of `timesteps`.

        Without a `seed` each call draws fresh noise. `x_T` and `noise`, of shape (steps, *shape), replace
        the draws. `first_row` places a part of a split batch. With `trajectory` the result is every
        state, (steps + 1, *shape).
        """
        arrays, backend, shape = self._arrays, self.backend, checked_shape(shape)
        sampler, eta = self._method(sampler, eta)
        first_row = integer("first_row", first_row, 0)
        if compile and backend.name == "numpy":
            require("numba", "compile=True on NumPy")
        with backend.scope(self.dtype), backend.inference():
            plan = self._plan(sampler, eta, *_chosen_steps(steps, timesteps))
            call = Model(model, arrays, self._learned, needed=sampler == "ddpm")
            start, noise = self._given("x_T", x_T, shape), self._given("noise", noise, (plan.steps, *shape))
            draws_steps = plan.form.uses.noise and noise is None
            # On a CPU the compiled stream is faster than the framework's own generator.
            faster = draws_steps and compile and backend.device == "cpu"
            streams = (draws_steps or start is None) if backend.uses_xla else faster
            seed = backend.fresh_seed() if seed is None and streams else seed
            source = None if seed is None else Source.of(seed, first_row, shape[0])
            noise = noise if plan.form.uses.noise else None
            run, kept = Run(call, plan, shape, source, start, noise, compile, trajectory), []
            with Progress("sampling", plan.count, progress) as bar:
                for done, x in (xla_loop if backend.uses_xla else host_loop).states(run):
                    bar.update(done)
                    if trajectory and (done == 0 or plan.ends_step[done - 1]):
                        kept.append(backend.copy(arrays.result(x)))
            return backend.xp.stack(kept) if trajectory else arrays.result(x)

    def _method(self, sampler: str | None, eta: float | None) -> tuple[str, float | None]:
        """The sampler's name, and η if it takes one."""
        eta = None if eta is None else checked_eta(eta)
        if sampler is None:
            sampler = "ddim" if eta not in (None, 1) and "ddim" in self._samplers else self._samplers[0]
        one_of("sampler", sampler, self._samplers)
        if sampler in USUAL_ETA:
            return sampler, USUAL_ETA[sampler] if eta is None else eta
        if eta is not None and (sampler, eta) != ("ddpm", 1):
            others = ", ".join(name for name in USUAL_ETA if name in self._samplers)
            raise ValueError(f"sampler {sampler!r} takes no eta; these do: {others}")
        return sampler, None

    def _new_plan(self, sampler: str, eta: float | None, steps: int | None, *timesteps: float) -> Plan:
        labels = np.array(timesteps or self.timesteps(steps))
        limit = Limiter.of(self.backend, self.conventions)
        return Plan(self._arrays, limit, *self._calls(labels, sampler, eta))

    def _given(self, name: str, value: Any, shape: tuple[int, ...]) -> Array:
        if value is None:
            return None
        array = self._arrays.array(name, value)
        if tuple(array.shape) != shape:
            raise ValueError(f"{name} must have shape {shape}; got {tuple(array.shape)}")
        return array

    def _settings(self) -> str:
        """The backend, and the conventions that are not the defaults, as keyword arguments."""
        usual, c = dataclasses.asdict(type(self.conventions)()), dataclasses.asdict(self.conventions)
        settings = {"backend": self.backend.name, "dtype": self.dtype, "device": self.backend.device}
        settings |= {name: value for name, value in c.items() if value != usual[name]}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def _chosen_steps(steps: int | None, timesteps: Any) -> list[Any]:
    """Their number or None, and then any labels."""
    if timesteps is None:
        return [None if steps is None else integer("steps", steps, 1)]
    if steps is not None:
        raise ValueError("give steps or timesteps, not both")
    labels = to_numpy(timesteps)
    if labels.ndim != 1 or not labels.size or labels.dtype.kind not in "iuf":
        raise TypeError(f"timesteps must be a sequence of numbers, not empty; got {timesteps!r:.60}")
    if not (labels[1:] < labels[:-1]).all():
        raise ValueError(f"timesteps must fall strictly; got {timesteps!r:.60}")
    return [None, *labels.tolist()]
