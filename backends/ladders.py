"""From a run's labels to the levels that it descends, in float64 on the host."""

from typing import NamedTuple

import numpy as np

from alphabar.backends import weights
from alphabar.backends.adapters.base import Floats
from alphabar.backends.conventions import Prediction
from alphabar.backends.levels import Jump, Level, log_of


class Ladder(NamedTuple):
    """The N + 1 levels x = α x_0 + σ ε of a run of N steps, and what the model's output means at each."""

    alpha: Floats
    sigma: Floats
    h: Floats
    """Each step's rise in λ = log(α/σ). It is infinite from α = 0, and to σ = 0."""
    clean: tuple[Floats, Floats]
    """The weights of x and of the model's output in x̂_0."""
    slope: tuple[Floats, Floats]
    """Their weights in the slope of the process's own equation: ε̂ on a table, and ε̂ − x̂_0 on flow."""
    flow: bool


def level_at(log_noise: Floats, labels: Floats) -> Level:
    """Levels between a table's steps, linear in its log(σ/α). The label −1 is clean data."""
    log_ratio = np.where(labels < 0, -np.inf, 2 * np.interp(labels, np.arange(len(log_noise)), log_noise))
    log, variance = -np.logaddexp(0, log_ratio), np.exp(-np.logaddexp(0, -log_ratio))
    return Level(np.exp(log / 2), np.sqrt(variance), variance, log, *np.zeros((3, *log.shape)))


@np.errstate(divide="ignore", invalid="ignore")
def on_table(j: Jump, prediction: Prediction) -> Ladder:
    """From the jump of each step."""
    levels = Level(*[np.append(upper, lower[-1]) for upper, lower in zip(j.t, j.s, strict=True)])
    fall = j.decay**2 * j.older  # e^(−2h)
    h = np.where(fall == 0, np.inf, -log_of(fall, j.newer) / 2)
    clean, slope = (weights.conversion(levels, prediction, target) for target in ("x0", "epsilon"))
    return Ladder(levels.signal, levels.spread, h, clean, slope, flow=False)


@np.errstate(divide="ignore")
def on_flow(labels: Floats, prediction: str) -> Ladder:
    """From each step's σ."""
    sigma = np.append(labels, 0)
    alpha, one, zero = 1 - sigma, np.ones_like(sigma), np.zeros_like(sigma)
    h = np.log1p(-np.diff(sigma) / (alpha[:-1] * sigma[1:]))
    if prediction == "x0":
        return Ladder(alpha, sigma, h, (zero, one), (1 / sigma, -1 / sigma), flow=True)
    sign = one if prediction == "velocity" else -one
    return Ladder(alpha, sigma, h, (one, -sign * sigma), (zero, sign), flow=True)
