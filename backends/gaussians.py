"""Gaussian divergences and masses that keep their digits where the textbook forms cancel."""

import math
from typing import Any

import numpy as np

from alphabar.backends.adapters.base import Array, Backend

LOG_ROOT_TAU = math.log(math.tau) / 2
_FAR = 10.0  # standard deviations; erfc underflows float32 soon after
_NARROW = 0.5
_LEGENDRE: list[list[float]] = np.transpose(np.polynomial.legendre.leggauss(8)).tolist()  # type: ignore[no-untyped-call, unused-ignore]
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(19, 1, -1))


def variance_kl(xp: Any, log_ratio: Array) -> Array:
    """KL(N(0, v) ‖ N(0, w)) = (e^y − 1 − y) / 2 for y = log(v / w). Never negative."""
    y = xp.clip(log_ratio, -1.0, 1.0)
    series: Array = 0.0
    for coefficient in _EXP_SERIES:
        series = y * series + coefficient
    return 0.5 * xp.where(xp.abs(log_ratio) < 1, y * y * series, xp.expm1(log_ratio) - log_ratio)


def log_density(xp: Any, gap: Array, variance: Array) -> Array:
    """log N(gap; 0, variance)."""
    return -0.5 * (gap * gap / variance + xp.log(variance * math.tau))


def log_bin_mass(backend: Backend, x0: Array, z: Array, half: Array) -> Array:
    """log of the normal mass on x0's 8-bit bin, the outer two open-ended (DDPM eq 13).

    The bin's centre is `z` standard deviations above the mean, and it reaches `half` to each side.
    """
    xp = backend.xp
    top, outer = x0 > 0, xp.abs(x0) > 254 / 255
    centre = xp.where(outer, xp.where(top, z, -z), xp.abs(z))
    near, far = _log_tail(backend, centre - half), _log_tail(backend, centre + half)
    # The tail falls at least as fast as the density. That bound holds the difference below zero
    # when the two logarithms are so large that rounding swamps it.
    fall = xp.clip(xp.minimum(far - near, -2 * half * xp.abs(z)), None, -_NARROW)
    wide = near + _log_complement(xp, xp.exp(fall))
    # Across a narrow bin the two tails cancel, but the density is smooth enough to integrate.
    tilt, bend = xp.clip(z * half, -_NARROW, _NARROW), xp.clip(half * half, None, _NARROW) * 0.5
    area: Array = 0.0
    for node, weight in _LEGENDRE:
        area = xp.exp(tilt * node - bend * node**2) * weight + area
    narrow = xp.log(area * half) - 0.5 * z * z - LOG_ROOT_TAU
    inner = xp.where(half * xp.clip(xp.abs(z), 1.0, None) < _NARROW, narrow, wide)
    return xp.where(outer, near, inner)


def _log_tail(backend: Backend, x: Array) -> Array:
    """log P(Z > x). Each branch gets arguments in its own range, so gradients stay finite."""
    xp = backend.xp
    below = x < 0
    smaller = 0.5 * backend.erfc(xp.where(below, -x, xp.clip(x, None, _FAR)) * math.sqrt(0.5))
    near = xp.where(below, _log_complement(xp, smaller), xp.log(xp.where(below, smaller + 1, smaller)))
    far = hazard = xp.clip(x, _FAR, None)
    for k in range(12, 0, -1):  # Laplace's continued fraction for density / tail
        hazard = far + float(k) / hazard
    return xp.where(x < _FAR, near, -0.5 * far * far - xp.log(hazard) - LOG_ROOT_TAU)


def _log_complement(xp: Any, p: Array) -> Array:
    """log(1 − p). XLA's log1p loses five bits of float64 between −0.3 and −0.41, so it is kept from there."""
    return xp.where(p < 0.25, xp.log1p(-p), xp.log(1 - p))
