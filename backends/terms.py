"""The terms of −ELBO = L_T + Σ L_{t−1} + L_0 (DDPM eq 5), in nats and in the working dtype."""

from typing import Any, NamedTuple

import numpy as np

from alphabar.backends import gaussians
from alphabar.backends.adapters.base import Array
from alphabar.backends.operands import Operands, Setting
from alphabar.backends.weights import Step

_MODEL_MEAN = tuple(f"model_{name}" for name in Step._fields[:5])


class _Weights(NamedTuple):
    """Columns of the tables, at each row's step."""

    mean_x0: Array
    model_variance: Array
    variance_kl: Array
    older: Array
    log_older: Array


def prior(o: Operands, x0: Array) -> Array:
    weights = o.weights(o.index(o.total - 1, x0), x0, "prior_weight", "prior_constant")
    return o.evaluate(_prior, x0, *weights)


def _prior(k: Setting, x0: Array, weight: Array, constant: Array) -> Array:
    return _row_mean(k, weight * x0 * x0 + constant)


def vlb(o: Operands, x0: Array, x_t: Array, output: Array, t: Any, fraction: Any) -> Array:
    x0, x_t, output = o.batch(x0=x0, x_t=x_t, output=output)
    index, fraction = o.index(t, x0), o.learned_fraction(fraction, x0)
    o.require_signal(index)
    decodes = not index.known or np.any(index.position == 1)
    first = o.weights(index, x0, "first")[0] if decodes else None
    w, mean = _Weights(*o.weights(index, x0, *_Weights._fields)), Step(*o.weights(index, x0, *_MODEL_MEAN))
    return o.evaluate(_vlb, w, mean, first, x0, x_t, output, fraction)


def _vlb(
    k: Setting, w: _Weights, mean: Step, first: Array, x0: Array, x_t: Array, output: Array, fraction: Array
) -> Array:
    """`first` is positive in the rows that the decoder takes. It is None if there are none."""
    xp, variance, spread_kl = k.backend.xp, w.model_variance, w.variance_kl
    gap = w.mean_x0 * x0 - k.apply(mean, x_t, output)
    if k.conventions.variance == "learned_range":
        variance, spread_kl = variance * w.older**-fraction, gaussians.variance_kl(xp, fraction * w.log_older)
    elif k.conventions.variance == "learned":
        variance, spread_kl = fraction + 0 * variance, gaussians.variance_kl(xp, xp.log(variance / fraction))
    kl = 0.5 * gap * gap / variance + spread_kl
    return _row_mean(k, kl if first is None else xp.where(first > 0, _decoder(k, x0, gap, variance), kl))


def _decoder(k: Setting, x0: Array, gap: Array, variance: Array) -> Array:
    xp = k.backend.xp
    if k.conventions.decoder == "gaussian":
        return -gaussians.log_density(xp, gap, variance)
    deviation = xp.sqrt(variance)
    return -gaussians.log_bin_mass(k.backend, x0, gap / deviation, (1 / 255) / deviation)


def _row_mean(k: Setting, x: Array) -> Array:
    axes = tuple(range(1, len(x.shape)))
    return k.backend.xp.mean(x, axis=axes) if axes else x
