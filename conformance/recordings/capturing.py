"""`alphabar.record`: captures what a diffusers scheduler is given and gives back, while its pipeline runs."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from alphabar.backends import to_numpy

from ..dtypes import Array
from ..errors import CannotRun
from ..libraries import diffusers_parts, diffusers_samplers
from ..libraries.diffusers_config import described
from .recording import Recording


def _copy(tensor: Any) -> Array:
    return np.array(to_numpy(torch.as_tensor(tensor)))


class _Watcher:
    """Stands in for the scheduler's methods, under their own signatures, since pipelines read those."""

    def __init__(self, scheduler: Any) -> None:
        self.step, self.scale = scheduler.step, getattr(scheduler, "scale_model_input", None)
        self.scheduler, self.set_timesteps = scheduler, scheduler.set_timesteps
        self.calls: dict[str, list[Array]] = {name: [] for name in ("x", "output", "t", "noise")}
        self.result: Array | None = None
        self.begun = True

    def on_set_timesteps(self, *args: Any, **kwargs: Any) -> Any:
        self.begun = True
        return self.set_timesteps(*args, **kwargs)

    def on_step(self, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(self.step).bind(*args, **kwargs).arguments
        x, t, calls = given["sample"], given["timestep"], self.calls
        if self.begun:  # of several runs, the last is kept
            self.calls = calls = {name: [] for name in calls}
            self.begun = False
        calls["x"].append(_copy(self.scale(x, t) if self.scale else x))
        calls["output"].append(_copy(given["model_output"]))
        calls["t"].append(_copy(t).ravel()[0])
        draw = torch.randn

        def drawing(*sizes: Any, **options: Any) -> Any:
            noise = draw(*sizes, **options)
            drawn.append(_copy(noise))
            return noise

        drawn = [] if given.get("variance_noise") is None else [_copy(given["variance_noise"])]
        with mock.patch.object(torch, "randn", drawing):
            result = self.step(*args, **kwargs)
        if (
            sum(each.size for each in drawn) == x.numel()
        ):  # with a list of generators, each row has its own draw
            calls["noise"].append(np.concatenate(drawn).reshape(x.shape))
        self.result = _copy(result[0])
        return result


@contextmanager
def record(pipeline: Any) -> Iterator[Recording]:
    """Record the last run that a diffusers pipeline, or a scheduler, makes inside the `with` block.

    The run's numbers do not change. Give what it yields to `alphabar.check`, or `save` it.
    """
    scheduler = getattr(pipeline, "scheduler", pipeline)
    if not all(hasattr(scheduler, name) for name in ("step", "set_timesteps", "config")):
        raise CannotRun(f"record takes a diffusers pipeline or scheduler, not a {type(pipeline).__name__}")
    name, config = described(scheduler)
    full, watcher = diffusers_parts.settings_of(name, config), _Watcher(scheduler)
    if name == "DDIMInverseScheduler" or "learned" in (full.get("variance_type") or ""):
        raise CannotRun(
            "a recorded run goes from noise to data, with a fixed variance. Check the scheduler itself"
        )
    recording = Recording(name=f"a run of {name}")
    with ExitStack() as stack:
        for method, stand_in in (("step", watcher.on_step), ("set_timesteps", watcher.on_set_timesteps)):
            signed = functools.wraps(getattr(scheduler, method))(functools.partial(stand_in))
            stack.enter_context(mock.patch.object(scheduler, method, signed))
        yield recording
    if watcher.result is None:
        raise CannotRun(f"nothing was recorded: {name} took no step inside the `with` block")
    arrays = {key: np.array(each) for key, each in watcher.calls.items() if each} | {"result": watcher.result}
    if level := diffusers_samplers.level_function(name, full):
        arrays["alpha"], arrays["sigma"] = level(arrays["t"].astype(np.float64))
    else:
        alpha_bars = _copy(scheduler.alphas_cumprod).astype(np.float64)
        arrays["betas"] = 1 - alpha_bars / np.append(1, alpha_bars[:-1])
    recording.arrays = arrays
    recording.conventions = diffusers_samplers.prediction_of(name, full)
    recording.conventions |= diffusers_parts.clipping_of(full) if full.get("thresholding") else {}
    if name in diffusers_samplers.SCHEDULERS:
        recording.conventions |= diffusers_samplers.method_of(name, full)
