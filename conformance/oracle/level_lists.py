"""The named lists of levels that are not steps of a table (LEVEL-3). Each descends."""

import math

import numpy as np

from ..dtypes import Array


def _way(count: int) -> Array:
    return np.arange(count) / max(count - 1, 1)


def karras(top: float, bottom: float, count: int, rho: float) -> Array:
    return np.asarray((top ** (1 / rho) + _way(count) * (bottom ** (1 / rho) - top ** (1 / rho))) ** rho)


def exponential(top: float, bottom: float, count: int) -> Array:
    return np.asarray(top * (bottom / top) ** _way(count))


def beta(top: float, bottom: float, count: int, shape: float = 0.6) -> Array:
    """By the quantiles of Beta(shape, shape): Newton's method on its series, in the lower half."""
    way, n = _way(count), np.arange(1, 60)
    mass = np.minimum(way, 1 - way) * math.gamma(shape) ** 2 / math.gamma(2 * shape) * shape
    series = np.append(1, np.cumprod((n - shape) / n) * shape / (shape + n))
    power = mass  # x^shape, in which the distribution function is nearly linear
    for _ in range(8):
        x = power ** (1 / shape)
        power = power - (power * np.polynomial.polynomial.polyval(x, series) - mass) * (1 - x) ** (1 - shape)
    x = power ** (1 / shape)
    return np.asarray(bottom + (top - bottom) * np.where(way < 0.5, 1 - x, x))


def shifted(grid: Array, shift: float, terminal: float | None = None) -> Array:
    """σ on flow."""
    sigma = shift * grid / (1 + (shift - 1) * grid)
    return np.asarray(sigma if terminal is None else 1 - (1 - sigma) * (1 - terminal) / (1 - sigma[-1]))


def grids(count: int, shift: float, total: int = 1000) -> list[Array]:
    """The even grids that code shifts. The last ends on a level that is already shifted."""
    lowest, even = 1 / total, 1 - np.arange(count) / count
    ends = (lowest, float(shifted(np.array(lowest), shift)))
    return [
        even,
        (1 - lowest) * even,
        np.linspace(1, lowest, count + 1)[:-1],
        *(np.linspace(1, x, count) for x in ends),
    ]
