"""The labels that a run visits, descending."""

import numpy as np

from alphabar.backends.adapters.base import Array, Floats
from alphabar.backends.conventions import Conventions
from alphabar.backends.validation import integer

FRACTIONAL = ("karras", "exponential", "beta")
_RHO = 7
_LCM_TIMES = 50
_BETA_SHAPE = 0.6


def timesteps(log_noise: Floats, steps: int | None, c: Conventions) -> list[int] | list[float]:
    """`steps` labels on a table, given its log(σ/α). None is all of its steps, whatever the spacing."""
    total = len(log_noise)
    if steps is None:
        return list(range(total - 1, -1, -1))
    if c.spacing in FRACTIONAL:
        rising = _fractional(log_noise, integer("steps", steps, 1), c.spacing)
    else:
        rising = _whole(total, integer("steps", steps, 1, total), c.spacing) + c.offset
    if (rising[1:] == rising[:-1]).any():
        raise ValueError(f"{c.spacing} spacing repeats a step when it takes {steps} of {total}; take fewer")
    if rising[-1] >= total:
        raise ValueError(
            f"{c.spacing} spacing with offset {c.offset} leaves the range 0..{total - 1} "
            f"when it takes {steps} steps"
        )
    descending: list[int] | list[float] = rising[::-1].tolist()
    return descending


def shifted(steps: int, shift: float) -> list[float]:
    """Flow's σ = k u / (1 + (k − 1) u), on the grid u = 1 − i/N."""
    passed = np.arange(integer("steps", steps, 1))
    left = shift * (steps - passed)
    descending: list[float] = (left / (left + passed)).tolist()
    return descending


def _whole(total: int, n: int, spacing: str) -> Array:
    """Rising steps, in integer arithmetic."""
    i = np.arange(n, dtype=np.int64 if total < 10**6 else object)  # 4 T i² must not overflow
    if spacing == "leading":
        return i * (total // n)
    if spacing == "quadratic":
        return 4 * total * i**2 // (5 * max(n - 1, 1) ** 2)
    if spacing == "lcm":
        times = min(_LCM_TIMES, total)
        return (times - i[::-1] * times // n) * total // times - 1
    if spacing == "trailing" or n == 1:
        return _nearest((i + 1) * total, n) - 1
    return _nearest(i * (total - 1), n - 1)


def _nearest(numerator: Array, denominator: int) -> Array:
    """The quotient, rounded half up."""
    return (2 * numerator + denominator) // (2 * denominator)


def _fractional(log_noise: Floats, n: int, spacing: str) -> Floats:
    """Rising labels of levels that are spread over the table's range of σ/α."""
    f, low, high = np.linspace(0, 1, n), log_noise[0], log_noise[-1]
    if spacing == "exponential":
        wanted = low + f * (high - low)
    else:
        power, f = (_RHO, f) if spacing == "karras" else (1, _beta_quantile(f))
        wanted = power * np.log((1 - f) * np.exp(low / power) + f * np.exp(high / power))
    wanted[0], wanted[-1] = low, high  # exactly; and a single step starts from the top
    return np.asarray(np.interp(wanted, log_noise, np.arange(len(log_noise))))


def _beta_quantile(p: Floats) -> Floats:
    """Of Beta(a, a). Below ½ its distribution function is a multiple of x^a times a power series."""
    a, k = _BETA_SHAPE, np.arange(56)
    series = np.polynomial.Polynomial(np.cumprod(np.append(1, 1 - a / k[1:])) / (k + a))
    x = share = (2 * np.minimum(p, 1 - p)) ** (1 / a) / 2
    for _ in range(32):  # each pass leaves under a quarter of the error
        x = share * (series(0.5) / series(x)) ** (1 / a)
    return np.asarray(np.where(p > 0.5, 1 - x, x))
