"""The terms of −ELBO = L_T + Σ L_{t−1} + L_0 (DDPM eq 5), in nats and in the working dtype."""

from typing import Any

import numpy as np

from alphabar.backends import gaussians
from alphabar.backends.adapters.base import Array
from alphabar.backends.operands import Operands
from alphabar.backends.weights import Step

_MODEL_MEAN = tuple(f"model_{name}" for name in Step._fields[:5])


def prior(o: Operands, x0: Array) -> Array:
    weight, constant = o.weights(o.index(o.total - 1, x0), x0, "prior_weight", "prior_constant")
    return _row_mean(o, weight * x0 * x0 + constant)


def vlb(o: Operands, x0: Array, x_t: Array, output: Array, t: Any, fraction: Any) -> Array:
    xp = o.backend.xp
    x0, x_t, output = o.batch(x0=x0, x_t=x_t, output=output)
    index, fraction = o.index(t, x0), o.learned_fraction(fraction, x0)
    o.require_signal(index)
    weight, variance, spread_kl = o.weights(index, x0, "mean_x0", "model_variance", "variance_kl")
    gap = weight * x0 - o.apply(Step(*o.weights(index, x0, *_MODEL_MEAN)), x_t, output)
    if o.conventions.variance == "learned_range":
        older, log_older = o.weights(index, x0, "older", "log_older")
        variance, spread_kl = variance * older**-fraction, gaussians.variance_kl(xp, fraction * log_older)
    elif o.conventions.variance == "learned":
        variance, spread_kl = (
            fraction + 0 * variance,
            gaussians.variance_kl(xp, xp.log(variance / fraction)),
        )
    kl = 0.5 * gap * gap / variance + spread_kl
    if index.known and np.all(index.position != 1):
        return _row_mean(o, kl)
    first = o.weights(index, x0, "first")[0] > 0
    return _row_mean(o, xp.where(first, _decoder(o, x0, gap, variance), kl))


def _decoder(o: Operands, x0: Array, gap: Array, variance: Array) -> Array:
    xp = o.backend.xp
    if o.conventions.decoder == "gaussian":
        return -gaussians.log_density(xp, gap, variance)
    deviation = xp.sqrt(variance)
    return -o.backend.as_one(gaussians.log_bin_mass, x0, gap / deviation, (1 / 255) / deviation)


def _row_mean(o: Operands, x: Array) -> Array:
    axes = tuple(range(1, len(x.shape)))
    return o.backend.xp.mean(x, axis=axes) if axes else x
