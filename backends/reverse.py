"""Single reverse steps: DDPM, DDIM, and DDIM's inverse."""

import math
from typing import Any

import numpy as np

from alphabar.backends import stepping, weights
from alphabar.backends.adapters.base import Array, to_numpy
from alphabar.backends.levels import Jump, jump
from alphabar.backends.operands import Index
from alphabar.backends.process import Process
from alphabar.backends.weights import Step


class Reverse(Process):
    """Adds the steps that use a model's output."""

    def ddpm_step(
        self, x_t: Array, output: Array, t: Any, s: Any = None, noise: Array = None, fraction: Any = None
    ) -> Array:
        """x_s: the posterior mean at x̂_0, plus scaled `noise` unless s = −1. s is t − 1 by default.

        `fraction` is the model's f for variance="learned_range", and the variance itself for "learned".
        """
        with self.backend.scope(self.dtype):
            x_t, output, noise = self._step_arrays(x_t, output, noise)
            upper, lower = self._operands.pair(x_t, ("t", t), ("s", s))
            fraction = self._fraction(fraction, x_t)
            return self._take(self._ddpm_weights(upper, lower), upper, x_t, output, noise, fraction)

    def ddim_step(
        self, x_t: Array, output: Array, t: Any, s: Any = None, eta: Any = 0.0, noise: Array = None
    ) -> Array:
        """x_s by DDIM's eq 12, with σ = η √β̃ (eq 16). s is t − 1 by default. η = 0 needs no noise."""
        with self.backend.scope(self.dtype):
            x_t, output, noise = self._step_arrays(x_t, output, noise)
            upper, lower = self._operands.pair(x_t, ("t", t), ("s", s), eta)
            return self._take(self._ddim_weights(upper, lower, eta), upper, x_t, output, noise)

    def ddim_inverse_step(self, x_t: Array, output: Array, t: Any, s: Any) -> Array:
        """The η = 0 step upward, to s > t, with the output read at level t. t may be −1."""
        o, c = self._operands, self.conventions
        with self.backend.scope(self.dtype):
            x_t, output = o.batch(x_t=x_t, output=output)
            upper, lower = o.pair(x_t, ("s", s), ("t", t))
            lower = self._ddim_floor(lower)
            if c.prediction == "x0" and lower.known and (lower.position == 0).any():
                raise ValueError(
                    "x0 prediction says nothing about ε at t = -1, where the data holds no noise"
                )
            step = weights.ddim_inverse(o.namespace(upper), self._jump(upper, lower), c)
            return self._take(step, upper, x_t, output, None)

    def _ddpm_weights(self, upper: Index, lower: Index) -> Step:
        self._require_signal(upper)
        return weights.ddpm(self._operands.namespace(upper), self._jump(upper, lower), self.conventions)

    def _ddim_weights(self, upper: Index, lower: Index, eta: Any) -> Step:
        o = self._operands
        self._require_signal(upper)
        j = self._jump(upper, self._ddim_floor(lower))
        if not upper.known and self.backend.owns(eta):
            return weights.ddim(self.backend.xp, j, self.conventions, self.backend.cast(eta, o.wide))
        eta = checked_eta(eta)
        if upper.known and eta > 1 and (j.older * (j.decay**2 * j.older - (eta**2 - 1) * j.newer) < 0).any():
            raise ValueError(
                f"eta = {eta} asks for more noise than the level it lands on holds: σ² > 1 − ᾱ_s"
            )
        step = weights.ddim(o.namespace(upper), j, self.conventions, eta)
        return step._replace(noise=None) if eta == 0 else step

    def _ddim_floor(self, lower: Index) -> Index:
        """Under final_alpha_bar="first", DDIM reads the first table entry for clean data."""
        if self.conventions.final_alpha_bar == "one":
            return lower
        return Index(self._operands.namespace(lower).clip(lower.position, 1, None), lower.known)

    def _jump(self, upper: Index, lower: Index) -> Jump:
        o = self._operands
        return jump(o.namespace(upper), o.level(upper), o.level(lower))

    def _step_arrays(self, x_t: Array, output: Array, noise: Array) -> list[Array]:
        if noise is None:
            return [*self._operands.batch(x_t=x_t, output=output), None]
        return self._operands.batch(x_t=x_t, output=output, noise=noise)

    def _take(
        self, step: Step, index: Index, x_t: Array, output: Array, noise: Array, fraction: Array = None
    ) -> Array:
        o = self._operands
        if step.noise is None:
            noise = None
        elif noise is None and (not index.known or np.any(step.noise)):
            raise ValueError("this step is stochastic, so it needs noise: standard normal, shaped like x_t")
        step = Step(*[o.rows(index, weight, x_t) for weight in step])
        if fraction is not None and noise is not None:
            noise = stepping.learned_noise(self.backend.xp, step.older, noise, fraction)
        return o.result(self._apply(x_t, output, noise, *step[:-1]))


def checked_eta(eta: Any) -> float:
    if not isinstance(eta, float | int):
        host = to_numpy(eta)
        if host.shape or not (host.dtype.kind in "iu" or "float" in host.dtype.name):
            raise TypeError(f"eta must be one number; got {eta!r:.60}")
        eta = float(host)
    if not 0 <= eta < math.inf:
        raise ValueError(f"eta must be finite and not negative; got {eta}")
    return float(eta)
