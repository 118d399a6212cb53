"""What DDPM's and DDIM's reverse steps need beyond their weights."""

from typing import Any

import numpy as np

from alphabar.backends import stepping, weights
from alphabar.backends.adapters.base import Array
from alphabar.backends.levels import Jump
from alphabar.backends.operands import Index, Operands, Setting
from alphabar.backends.validation import checked_eta
from alphabar.backends.weights import Step


def ddim_weights(o: Operands, j: Jump, eta: Any, known: bool) -> Step:
    """`known` says whether the jump is on the host, where η can be checked against it."""
    if not known and o.backend.owns(eta):
        return weights.ddim(o.backend.xp, j, o.conventions, o.backend.cast(eta, o.wide))
    eta = checked_eta(eta)
    if known and eta > 1 and (j.older * (j.decay**2 * j.older - (eta**2 - 1) * j.newer) < 0).any():
        raise ValueError(f"eta = {eta} asks for more noise than the level it lands on holds: σ² > 1 − ᾱ_s")
    step = weights.ddim(np if known else o.backend.xp, j, o.conventions, eta)
    return step._replace(noise=None) if eta == 0 else step


def floor(o: Operands, lower: Index) -> Index:
    """Under final_alpha_bar="first", the first table entry stands for clean data."""
    if o.conventions.final_alpha_bar == "one":
        return lower
    return Index(o.namespace(lower).clip(lower.position, 1, None), lower.known)


def step_arrays(o: Operands, x_t: Array, output: Array, noise: Array) -> list[Array]:
    if noise is None:
        return [*o.batch(x_t=x_t, output=output), None]
    return o.batch(x_t=x_t, output=output, noise=noise)


def take(
    o: Operands, step: Step, index: Index, x_t: Array, output: Array, noise: Array, fraction: Array = None
) -> Array:
    if noise is None and step.noise is not None:
        if not index.known or np.any(step.noise):
            raise ValueError("this step is stochastic, so it needs noise: standard normal, shaped like x_t")
        step = step._replace(noise=None)
    step = Step(*[o.rows(index, weight, x_t) for weight in step])
    return o.evaluate(_taken, step, x_t, output, noise, fraction)


def _taken(k: Setting, step: Step, x_t: Array, output: Array, noise: Array, fraction: Array) -> Array:
    if fraction is not None and noise is not None:
        noise = stepping.learned_noise(k.backend.xp, step.older, noise, fraction)
    return k.result(k.apply(step, x_t, output, noise))
