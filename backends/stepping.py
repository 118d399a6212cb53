"""Applying a step's weights to arrays."""

import math
from typing import Any

from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.conventions import Conventions


def add_scaled(total: Array, weight: Array, x: Array) -> Array:
    return total + weight * x


def applier(limit: Function, add: Function = add_scaled) -> Function:
    """The function (x_t, output, noise or None, the first six weights of a `Step`) to x_s.

    `limit` clips x̂_0. The weights are separate arguments so that Numba can drop the unused branches.
    """

    def apply(
        x: Array,
        output: Array,
        noise: Array,
        state: Array,
        direct: Array,
        clean: Array,
        x0_state: Array,
        x0_output: Array,
        scale: Array = None,
    ) -> Array:
        result = x * state
        if direct is not None:
            result = add(result, direct, output)
        if clean is not None:
            result = add(result, clean, limit(add(x * x0_state, x0_output, output)))
        if noise is not None:
            result = add(result, scale, noise)
        return result

    return apply


def learned_noise(xp: Any, older: Array, noise: Array, fraction: Array) -> Array:
    """The noise times the part of its scale that the model gives: as a variance, or by a fraction."""
    return noise * (xp.sqrt(fraction) if older is None else older ** (fraction * -0.5))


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
