"""Tests that noise is standard normal and independent (CALL-3)."""

import math
from typing import NamedTuple

import numpy as np

from ..dtypes import Array
from .comparison import STANDARD_ERRORS

# Passed by chance once in 4e11 tests; a run makes under 1e5 of them.
_LIMIT = 7.0
_POINTS = (-3.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0)
_MOST_STEPS = 64


class Flaw(NamedTuple):
    text: str  # a sentence, or its predicate
    dependent: bool = False  # the draws are not independent
    size: float | None = None  # in units of what two runs do not differ by
    slight: bool = False  # a step that is wrong otherwise could leave as much behind

    def of(self, subject: str) -> Flaw:
        return self._replace(text=f"{subject} {self.text}")


def error_of_std(std: Array, count: Array | int) -> Array:
    """The standard error of an estimate of σ, allowing for the estimate itself being low."""
    return np.asarray(std / (np.sqrt(2 * count) - STANDARD_ERRORS))


def repeats(first: Array, second: Array) -> bool:
    """Whether two calls drew the same noise, in part or whole."""
    return bool(_largest_correlation(np.array([first.ravel(), second.ravel()]), 0.25))


def noise_flaw(draws: Array, tolerance: float, centred: bool = False) -> Flaw | None:
    """What is wrong with noise of shape (steps, rows, elements), of any scale in each step.

    `tolerance` is the share of the noise that rounding, or recovering it, may have disturbed.
    """
    draws = draws[np.isfinite(draws).all((1, 2)) & (draws != 0).any((1, 2))]
    if not len(draws):
        return None
    z = draws / np.sqrt((draws**2).mean((1, 2), keepdims=True))
    steps, rows, size = z.shape
    if (z.std(2) < 0.01).all():
        return Flaw("is one number for a whole row", True)
    by_row = z.swapaxes(0, 1).reshape(rows, -1)
    if correlation := _largest_correlation(by_row, tolerance):
        return Flaw(f"is shared between the rows of a batch (correlation {correlation:.2f})", True)
    for step in z if steps > 1 else []:  # it may be shared in only a few
        if correlation := _largest_correlation(step, tolerance):
            return Flaw(f"is shared between rows in some steps (correlation {correlation:.2f})", True)
    for start in range(0, steps, _MOST_STEPS - 1):
        if correlation := _largest_correlation(
            z[start : start + _MOST_STEPS].reshape(-1, rows * size), tolerance
        ):
            return Flaw(f"repeats between steps (correlation {correlation:.2f})", True)
    if not centred and abs(z.mean()) > _LIMIT / math.sqrt(z.size) + tolerance:
        return Flaw(f"has a mean of {z.mean() / z.std():.3g} standard deviations")
    z = z - z.mean()
    lags = np.fft.irfft((abs(np.fft.rfft(z)) ** 2).mean((0, 1)), size)[1 : size // 2 + 1] / size
    lags[-1] /= math.sqrt(2)  # half a row apart, each pair counts twice
    if abs(lags).max() > _LIMIT / math.sqrt(z.size) + tolerance:
        lag = int(abs(lags).argmax())
        return Flaw(f"is shared between elements {lag + 1} apart (correlation {lags[lag]:.2f})", True)
    for point in _POINTS:
        share, normal = float((z < point).mean()), math.erfc(-point / math.sqrt(2)) / 2
        variance = normal * (1 - normal)
        # The normal approximation to a count needs enough of it.
        if (
            variance * z.size > 100
            and abs(share - normal) > _LIMIT * math.sqrt(variance / z.size) + 4 * tolerance * variance
        ):
            return Flaw(f"is not normal: {share:.2%} of it lies below {point:g} σ, against {normal:.2%}")
    largest = float(abs(z).max())
    # None of n draws lies in a tail of mass p with a chance of exp(−np).
    if z.size * (math.erfc(1.03 * largest / math.sqrt(2)) - 4 * tolerance) > _LIMIT**2 / 2 + 3:
        return Flaw(f"is not normal: none of {z.size:,} draws lies beyond {largest:.2f} σ")
    return None


def _largest_correlation(series: Array, tolerance: float) -> float | None:
    """The strongest correlation between two rows of `series`, if chance cannot explain it."""
    if len(series) < 2:
        return None
    correlations = np.nan_to_num(np.corrcoef(series)[np.triu_indices(len(series), 1)])
    strongest = float(correlations[abs(correlations).argmax()])
    return strongest if abs(strongest) > _LIMIT / math.sqrt(series.shape[1]) + tolerance else None
