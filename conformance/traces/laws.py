"""The laws that every sampler keeps (LAW-1), from a run's weights.

Let the model be exact for data that is one point, and let each input so far have the level that it should.
The weights then say how much signal and noise the next input has, with no sampling error.
"""

from dataclasses import dataclass

import numpy as np

from ..compare.comparison import STANDARD_ERRORS
from ..conventions import Conventions
from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..oracle.predictions import parts
from ..oracle.processes import Level
from .trace import Trace
from .weights import earlier

# Of the size of a step's terms. Weights that cancel in float32, as DEIS's do, are half of this off.
_LEAST = 2.0**-14


@dataclass(frozen=True)
class Carried:
    """What each step hands on. Arrays are (..., steps)."""

    level: Level
    allowed: Level  # how far rounding and chance could have moved each part
    large_variance: Array  # the noise, if DDPM's β was added where β̃ keeps the level

    def misses(self, wanted: Level) -> Array:
        """(..., 2, steps): signal and noise off the wanted levels, in units of what is allowed."""
        noise, other = self.level.noise - wanted.noise, self.large_variance - wanted.noise
        noise = np.where(abs(other) < abs(noise), other, noise)
        found = [(self.level.signal - wanted.signal) / self.allowed.signal, noise / self.allowed.noise]
        return np.asarray(np.nan_to_num(np.stack(found, -2), posinf=0, neginf=0))


def carried(
    trace: Trace, levels: Level, errors: Level, conventions: Conventions, quick: bool = False
) -> Carried:
    """`levels` are those of the calls and then of the result, (..., calls + 1); `errors` bound their
    rounding.

    If `quick`, nothing is allowed for chance.
    """
    weights, steps = trace.weights, np.arange(len(trace))
    ways = slice(1) if quick else slice(None)
    lags = earlier(steps, steps, weights.depth)
    before = Level(*(part[..., None, lags] for part in levels))
    of_x0, of_epsilon = parts(before, conventions)
    a, b, fresh = weights.of_states[ways], weights.of_outputs[ways], weights.of_noise[ways]
    fresh = fresh / conventions["noise_scale"]
    signal, noises = (a * before.signal + b * of_x0).sum(-1), a * before.noise + b * of_epsilon
    # An input's noise is that of the input before it, but for the share that was drawn anew.
    landing = levels.noise[..., None, 1:]
    renewed = np.clip(np.nan_to_num((fresh[:1] / landing) ** 2), 0, 1)
    variance = kept = np.zeros(1)
    for lag in range(weights.depth):
        share = np.where(steps > lag, renewed[..., np.maximum(steps - lag - 1, 0)], 0)
        kept = kept + noises[..., lag]
        variance, kept = variance + kept**2 * share, kept * np.sqrt(1 - share)
    variance = variance + kept**2
    noise = np.sqrt(variance + fresh**2)

    def allowed(found: Array, terms: Array, error: Array) -> Array:
        relative = np.nan_to_num(errors.noise / levels.noise, posinf=0)
        least = max(_LEAST, 8 * ROUNDOFF[trace.dtype]) + 2 * (relative[..., :-1] + relative[..., 1:])
        chance = STANDARD_ERRORS * np.linalg.norm(found[..., 1:, :] - found[..., :1, :], axis=-2)
        rounding = (abs(a[0]) * error[..., lags]).sum(-1) + error[..., 1:]
        rounding = rounding + 16 * CONFORMANT * (
            before.noise[..., 0, :, :].max(-1) + levels.signal[..., 1:] / 16
        )
        return np.asarray(least * terms[..., 0, :, :].sum(-1) + rounding + chance)

    of_signal = allowed(signal, abs(a[:1] * before.signal) + abs(b[:1] * of_x0), errors.signal)
    terms = abs(a[:1] * before.noise) + abs(b[:1] * of_epsilon) + fresh[:1, :, None] / weights.depth
    # The fit's ridge moves each weight by a little of the others.
    of_noise = allowed(noise, terms, errors.noise) + 2 * ROUNDOFF[trace.dtype] * of_signal
    noise, kept, variance = noise[..., 0, :], kept[..., 0, :], variance[..., 0, :]
    here, there = levels.at(np.s_[..., :-1]), levels.at(np.s_[..., 1:])
    beta = 1 - (here.signal / there.signal) ** 2
    large = np.sqrt(variance + (fresh[0] * there.noise / here.noise) ** 2)
    large = np.where(abs(fresh[0] ** 2 - beta) <= 0.02 * beta + 2 * of_noise * there.noise, large, np.inf)
    large = np.where(there.noise > 0, large, np.inf)
    flipped = kept < -4 * of_noise  # noise of the right size, but turned round, leads away from the data
    flipped[..., -1] |= (noises[..., 0, -1, :].sum(-1) < 0) & (fresh[0, -1] == 0)  # no level is past the data
    return Carried(
        Level(signal[..., 0, :], np.where(flipped, -noise, noise)), Level(of_signal, of_noise), large
    )


def start_deviation(trace: Trace) -> tuple[float, float]:
    """Of the first input, and how far off that may be, as a share of it."""
    start, rounding = trace.states[0, 0].astype(np.float64), 5e-4 + 4 * ROUNDOFF[trace.dtype]
    if trace.targets is not None and len(trace.draws):  # churn mixes a second draw into it
        weights = np.linalg.lstsq(trace.draws[:4, 0].T, start)[0]
        return float(np.linalg.norm(weights)), rounding
    return float(trace.states[0].std(dtype=np.float64)), rounding + STANDARD_ERRORS / np.sqrt(
        2 * trace.states[0].size
    )


def gaussian_error(trace: Trace, levels: Level, conventions: Conventions) -> float:
    """How far a deterministic run is off the exact path for normal data, while σ / α falls from 1 to 1/6."""
    weights, (signal, noise) = trace.weights, levels
    deviation = np.hypot(0.5 * signal, noise)
    of_x0, of_epsilon = parts(levels, conventions)
    gain = (of_x0 * 0.25 * signal + of_epsilon * noise) / deviation**2
    x = [deviation[0]]
    for step in range(len(trace) - 1):
        calls = np.maximum(step - np.arange(weights.depth), 0)
        x.append((weights.of_states[0, step] + weights.of_outputs[0, step] * gain[calls]) @ np.take(x, calls))
    errors = abs(np.array(x) / deviation[:-1] - 1)[::2]  # every other call starts a step, in any method
    return float(np.interp(np.linspace(-0.5, -0.15, 8), -levels.share[:-1:2], errors).mean())


def start_weights(trace: Trace) -> tuple[float, float, Level]:
    """The weights of x_0 and of the noise in the first input, and how far off each may be."""
    assert trace.data is not None
    start, known = trace.states[0, 0].astype(np.float64), np.vstack([trace.data[:1], trace.draws[:4, 0]])
    weights = np.linalg.lstsq(known.T, np.nan_to_num(start))[0]
    left, rounding = float((start - weights @ known).std()), 2e-4 + 4 * ROUNDOFF[trace.dtype]
    noise = float(np.linalg.norm(weights[1:])) if len(trace.draws) else left
    chance = STANDARD_ERRORS * left / np.sqrt(start.size)
    size = rounding * np.hypot(weights[0], noise)
    return float(weights[0]), noise, Level(size + chance / known[0].std(), size + chance / np.sqrt(2))
