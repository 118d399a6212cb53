"""Applying a step's weights to arrays."""

import dataclasses
import math
import operator
from typing import Any, Self

from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.conventions import Clipping
from alphabar.backends.weights import Step


def add_scaled(total: Array, weight: Array, x: Array) -> Array:
    return total + weight * x


def uses_of(weights: Step) -> Step:
    """True in place of each weight that is present."""
    return Step(*[weight is not None for weight in weights])


def applier(
    uses: Step, limit: Function, add: Function = add_scaled, scale: Function = operator.mul
) -> Function:
    """The one step of every sampler, for arrays and for Numba's scalars: the next state, and the memo.

    `limit` clips x̂_0. `add` and `scale` may write over their first argument, and so over the state.
    """

    def apply(
        w: Step, x: Array, output: Array, z: Array = None, last: Array = None, before: Array = None
    ) -> tuple[Array, Array]:
        estimate = limit(add(x * w.x0_state, w.x0_output, output)) if uses.clean else output
        memo = add(x * w.memo_state, w.memo_estimate, estimate) if uses.last else x
        if uses.state:
            x = scale(x, w.state)
        if uses.output:
            x = add(x, w.output, output)
        if uses.clean:
            x = add(x, w.clean, estimate)
        if uses.last:
            x = add(x, w.last, last)
        if uses.before:
            x = add(x, w.before, before)
        if uses.noise:
            x = add(x, w.noise, z)
        return x, memo

    return apply


def learned_noise(xp: Any, older: Array, noise: Array, fraction: Array) -> Array:
    """The noise times the part of its scale that the model gives: as a variance, or by a fraction."""
    return noise * (xp.sqrt(fraction) if older is None else older ** (fraction * -0.5))


@dataclasses.dataclass(frozen=True)
class Limiter:
    """Clips x̂_0 to a fixed range, or by Imagen's dynamic thresholding."""

    backend: Backend
    clip: float | tuple[float, float] | str | None
    quantile: float
    most: float | None

    @classmethod
    def of(cls, backend: Backend, c: Clipping) -> Self:
        return cls(backend, c.clip, c.dynamic_quantile, c.dynamic_max)

    def __call__(self, x0: Array) -> Array:
        xp = self.backend.xp
        if isinstance(self.clip, tuple):
            return xp.clip(x0, *self.clip)
        size = math.prod(x0.shape[1:])
        ordered = self.backend.sort(xp.abs(xp.reshape(x0, (-1, size))))
        position = self.quantile * (size - 1)
        below = math.floor(position)
        low, high = ordered[:, below], ordered[:, min(below + 1, size - 1)]
        bound = xp.clip(low + (position - below) * (high - low), 1.0, self.most)
        bound = xp.reshape(bound, (-1,) + (1,) * (len(x0.shape) - 1))
        return xp.clip(x0, -bound, bound) / bound
