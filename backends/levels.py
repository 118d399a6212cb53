"""Noise levels, and the jump between any two of them, free of cancellation.

Everything is derived from log ᾱ. It is held as a sum of limbs, all but the last short enough to
subtract exactly in float32, so that log(ᾱ_t / ᾱ_s) keeps its digits however close t and s are.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from alphabar.backends.adapters.base import Array, Floats

_LIMB_BITS = 23
_LOG_OF_ZERO = -3000.0  # finite, so that differences stay defined; exp of half of it is exactly 0


class Level(NamedTuple):
    """q(x_t | x_0) = N(signal · x_0, variance) (DDPM eq 4)."""

    signal: Array
    """√ᾱ"""
    spread: Array
    """√(1 − ᾱ)"""
    variance: Array
    """1 − ᾱ"""
    log_0: Array
    log_1: Array
    log_2: Array
    log_3: Array
    """The limbs of log ᾱ, largest first."""


class Jump(NamedTuple):
    """q(x_t | x_s) = N(decay · x_s, beta), for a level s below t."""

    t: Level
    s: Level
    decay: Array
    """√(ᾱ_t / ᾱ_s)"""
    beta: Array
    """1 − ᾱ_t / ᾱ_s"""
    older: Array
    """(1 − ᾱ_s) / (1 − ᾱ_t)"""
    newer: Array
    """beta / (1 − ᾱ_t): the share of t's noise that came after s, so newer + decay² · older = 1."""


def jump(xp: Any, t: Level, s: Level) -> Jump:
    first, second, third, last = t.log_0 - s.log_0, t.log_1 - s.log_1, t.log_2 - s.log_2, t.log_3 - s.log_3
    beta = -xp.expm1(first + second + third + last)
    # `first` is exact. Rounding a large sum before exp would cost as many units as the sum is large.
    decay = xp.exp(first / 2) * xp.exp((second + third + last) / 2)
    return Jump(t, s, decay, beta, s.variance / t.variance, beta / t.variance)


def log_of(value: Floats, complement: Floats) -> Floats:
    """log(value), given also 1 − value, from whichever is the smaller, and so the better known."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.maximum(np.where(complement < 0.5, np.log1p(-complement), np.log(value)), _LOG_OF_ZERO)


def all_levels(logs: Floats) -> Level:
    """Clean data and then each step's level, from log α_1..log α_T: arrays of T + 1 entries."""
    terms = np.append(0.0, logs)
    high = np.cumsum(terms)
    low = np.cumsum(_two_sum(np.append(0.0, high[:-1]), terms)[1])
    high, low = _two_sum(high, low)
    signal, variance = np.exp(high / 2) * np.exp(low / 2), 0.0 - np.expm1(high)
    limbs, unit = [], 2.0 ** math.ceil(math.log2(-high[-1]))
    for _ in range(3):
        unit /= 2**_LIMB_BITS
        limbs.append(np.round(high / unit) * unit)
        high, low = _two_sum(high - limbs[-1], low)
    return Level(signal, np.sqrt(variance), variance, limbs[0], limbs[1], limbs[2], high)


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b rounded, and exactly what the rounding lost (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)
