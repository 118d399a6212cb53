"""Applying a step's weights to arrays."""

import math
from typing import Any

from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.conventions import Conventions
from alphabar.backends.weights import Step


def apply(step: Step, limit: Function, x: Array, output: Array, noise: Array) -> Array:
    """x_s from x_t, the model's output, and noise or None. `limit` clips x̂_0."""
    state, direct, clean, x0_state, x0_output, scale, _ = step
    result = state * x
    if direct is not None:
        result = result + direct * output
    if clean is not None:
        result = result + clean * limit(x0_state * x + x0_output * output)
    if noise is not None:
        result = result + scale * noise
    return result


def learned_noise(xp: Any, step: Step, noise: Array, fraction: Array) -> Array:
    """The noise times the part of its scale that the model gives: by a fraction, or as a variance."""
    return noise * (xp.sqrt(fraction) if step.older is None else step.older ** (fraction * -0.5))


class Limiter:
    """Clips x̂_0 to a fixed range, or by Imagen's dynamic thresholding."""

    def __init__(self, backend: Backend, conventions: Conventions) -> None:
        self.backend, self.conventions = backend, conventions

    def __call__(self, x0: Array) -> Array:
        xp, c = self.backend.xp, self.conventions
        if isinstance(c.clip, tuple):
            return xp.clip(x0, c.clip[0], c.clip[1])
        size = math.prod(x0.shape[1:])
        ordered = self.backend.sort(xp.abs(xp.reshape(x0, (-1, size))))
        position = c.dynamic_quantile * (size - 1)
        below = math.floor(position)
        low, high = ordered[:, below], ordered[:, min(below + 1, size - 1)]
        bound = xp.clip(low + (position - below) * (high - low), 1.0, c.dynamic_max)
        bound = xp.reshape(bound, (-1,) + (1,) * (len(x0.shape) - 1))
        return xp.clip(x0, -bound, bound) / bound
