"""The loops that alphabar is measured against: diffusers', and the one a user would write."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from alphabar.backends import Backend, schedules
from alphabar.backends.adapters.base import Array, Floats, Function
from alphabar.bench.workloads import FLOW, TOTAL_STEPS, Workload

BETAS, SHIFT = schedules.linear(TOTAL_STEPS), 3.0
_TRAILING = {"trained_betas": BETAS, "timestep_spacing": "trailing"}
_SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ddpm": ("DDPM", _TRAILING),
    "ddim": ("DDIM", _TRAILING),
    "euler": ("EulerDiscrete", _TRAILING),
    "euler_ancestral": ("EulerAncestralDiscrete", _TRAILING),
    "heun": ("HeunDiscrete", _TRAILING),
    "dpmpp_2m": ("DPMSolverMultistep", _TRAILING),
    "dpmpp_2m_sde": ("DPMSolverMultistep", _TRAILING | {"algorithm_type": "sde-dpmsolver++"}),
    "unipc": ("UniPCMultistep", _TRAILING),
    "lcm": ("LCM", {"trained_betas": BETAS, "original_inference_steps": TOTAL_STEPS}),
    FLOW: ("FlowMatchEulerDiscrete", {"shift": SHIFT}),
}


class Loop(NamedTuple):
    call: Callable[[], Array]
    draws: Callable[[], Iterator[Array]]
    """The x_T and then each step's noise that `call` draws, replayed."""


def labels(steps: int) -> list[int]:
    """Trailing spacing, for a number of steps that divides T."""
    return list(range(TOTAL_STEPS - 1, -1, -(TOTAL_STEPS // steps)))


def textbook_table(job: str, steps: int) -> Floats:
    """A row for each step: √ᾱ_t, √(1 − ᾱ_t), and the weights of x̂_0, of x_t or ε, and of the noise."""
    now = np.cumprod(1 - BETAS)[labels(steps)]
    then = np.append(now[1:], 1.0)
    beta = 1 - now / then
    if job == "ddim":
        rest = [np.sqrt(then), np.sqrt(1 - then), 0 * then]
    else:
        older = (1 - then) / (1 - now)
        rest = [np.sqrt(then) * beta / (1 - now), np.sqrt(1 - beta) * older, np.sqrt(beta * older)]
    return np.stack([np.sqrt(now), np.sqrt(1 - now), *rest], axis=1)


def textbook_step(xp: Any, row: Any, x: Array, epsilon: Array, noise: Array) -> Array:
    """DDPM's step, or without noise DDIM's, as the papers print them. x̂_0 is clipped to ±1."""
    x0 = xp.clip((x - row[1] * epsilon) / row[0], -1.0, 1.0)
    if noise is None:
        return row[2] * x0 + row[3] * epsilon
    return row[2] * x0 + row[3] * x + row[4] * noise


def own_generator(backend: Backend, dtype: str, shape: tuple[int, ...], seed: Any) -> Function:
    """The framework's normal generator, as a function of the draw's number. Draw them in order."""
    if backend.name == "numpy":
        random: Any = np.random.default_rng(seed)
        native = "float64" if dtype == "float64" else "float32"
        return lambda i: backend.cast(random.standard_normal(shape, native), dtype)
    if backend.name == "torch":
        import torch

        generator = _torch_generator(backend, seed)
        return lambda i: torch.randn(
            shape, generator=generator, dtype=getattr(torch, dtype), device=generator.device
        )
    if backend.name == "jax":
        import jax

        return lambda i: jax.random.normal(jax.random.fold_in(jax.random.key(seed), i), shape, dtype)
    import tensorflow as tf

    return lambda i: tf.random.stateless_normal(shape, tf.stack([seed, i]), dtype=dtype)


def plain(w: Workload, backend: Backend, model: Function) -> Loop:
    """The textbook step on precomputed weights: eager in NumPy and PyTorch, one XLA loop otherwise."""
    host = textbook_table(w.job, w.steps)
    table = backend.asarray(host, w.dtype) if backend.uses_xla else host.tolist()
    steps = backend.asarray(labels(w.steps), "int") if backend.uses_xla else labels(w.steps)

    def loop(seed: Array) -> Array:
        draw = own_generator(backend, w.dtype, w.shape, seed)

        def body(i: Array, x: Array) -> Array:
            noise = draw(i + 1) if w.job == "ddpm" else None
            return textbook_step(backend.xp, table[i], x, model(x, steps[i]), noise)

        return backend.loop(0, w.steps, body, draw(0))

    if not backend.uses_xla:
        return Loop(lambda: loop(0), lambda: _replay(w, backend))
    compiled, seed = backend.compile(loop), backend.asarray(0, "int")
    one = backend.compile(lambda seed, i: own_generator(backend, w.dtype, w.shape, seed)(i))
    return Loop(lambda: compiled(seed), lambda: (one(seed, seed + i) for i in range(w.steps + 1)))


def diffusers(w: Workload, backend: Backend, model: Function) -> Loop:
    """The job's scheduler, driven as diffusers' own pipelines drive it."""
    import diffusers
    import torch

    name, config = _SCHEDULERS[w.job]
    scheduler = getattr(diffusers, f"{name}Scheduler")(**config)
    grid = {"sigmas": np.linspace(1, 1 / w.steps, w.steps)} if w.job == FLOW else {}
    draws = "generator" in inspect.signature(scheduler.step).parameters
    scaled = w.job.startswith(("euler", "heun"))  # the state of these is x / α

    def call() -> Array:
        scheduler.set_timesteps(w.steps, **grid)  # which also clears its history
        generator = _torch_generator(backend, 0)
        x = torch.randn(w.shape, generator=generator, dtype=getattr(torch, w.dtype), device=generator.device)
        options = {"generator": generator} if draws else {}
        if scaled:
            x *= (1 + scheduler.sigmas[0] ** 2) ** 0.5
        told = scheduler.sigmas[:-1].to(x.device) if grid else scheduler.timesteps.long()
        for t, label in zip(scheduler.timesteps, told, strict=True):
            output = model(scheduler.scale_model_input(x, t) if scaled else x, label)
            x = scheduler.step(output, t, x, **options).prev_sample
        return x

    return Loop(call, lambda: _replay(w, backend))


def _replay(w: Workload, backend: Backend) -> Iterator[Array]:
    return map(own_generator(backend, w.dtype, w.shape, 0), range(w.steps + 1))


def _torch_generator(backend: Any, seed: int) -> Any:
    import torch

    return torch.Generator(backend.target).manual_seed(seed)
