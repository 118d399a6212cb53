"""Each sampler as a table of weights, with a row for each call of the model.

A prime marks the level on which a step lands. D is x̂_0, and D₁ and D₂ are those of the two calls before.
DDPM and DDIM, which are single operations too, are in `weights`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Floats
from alphabar.backends.ladders import Ladder
from alphabar.backends.weights import Step


class Calls(NamedTuple):
    """A run, call by call."""

    level: NDArray[np.int64]
    """The place on the ladder of the level at which the model is called."""
    weights: Step
    ends_step: NDArray[np.bool]

    @classmethod
    def one_a_step(cls, weights: Step) -> Calls:
        return cls(np.arange(len(weights.state)), weights, np.full(len(weights.state), True))


def euler(ladder: Ladder) -> Calls:
    """x′ = α′ D + σ′ ε̂."""
    return _first_order(ladder, np.zeros_like(ladder.h))


def euler_ancestral(ladder: Ladder, eta: float) -> Calls:
    """The share η² (1 − e^(−2h)) of the noise is drawn anew, or all of it if that is more."""
    return _first_order(ladder, np.minimum(-(eta**2) * np.expm1(-2 * ladder.h), 1))


def lcm(ladder: Ladder) -> Calls:
    """x′ = α′ D + σ′ z."""
    return _first_order(ladder, np.ones_like(ladder.h))


def heun(ladder: Ladder) -> Calls:
    """Euler's step, then a second call that puts the mean of the two slopes in place of the first.

    A step of infinite length, to σ = 0 or from a table's α = 0, stays Euler's.
    """
    sigma, (of_state, of_output) = ladder.sigma, ladder.slope
    length = np.diff(sigma) if ladder.flow else -sigma[1:] * np.expm1(ladder.h)
    half, first, zero = length / 2, euler(ladder).weights, np.zeros_like(length)
    twice = np.isfinite(length) & (sigma[1:] > 0)
    taken = np.column_stack([np.full_like(twice, True), twice])

    def in_turn(one: Floats, other: Floats) -> Floats:
        return np.asarray(np.column_stack([one, other])[taken])

    weights = Step(
        state=in_turn(first.state, 1 + half * of_state[1:]),
        output=in_turn(first.output, half * of_output[1:]),
        last=in_turn(zero, -half),
        memo_state=in_turn(of_state[:-1], zero),
        memo_estimate=in_turn(of_output[:-1], zero),
    )
    step, second = np.nonzero(taken)
    return Calls(step + second, weights, second == twice[step])


def dpmpp_2m(ladder: Ladder) -> Calls:
    return dpmpp_2m_sde(ladder, 0.0)


def dpmpp_2m_sde(ladder: Ladder, eta: float) -> Calls:
    """DPM-Solver++'s midpoint form: a first-order step on D + (h / 2h₁)(D − D₁).

    x′ = (σ′/σ) e^(−ηh) x + α′ (1 − e^(−(1+η)h)) (that) + σ′ √(1 − e^(−2ηh)) z
    """
    h, sigma = ladder.h, ladder.sigma
    fading = eta * h if eta else np.zeros_like(h)
    clean = -ladder.alpha[1:] * np.expm1(-h - fading)
    lead = clean * np.where(sigma[1:] > 0, _step_ratio(h) / 2, 0)
    noise = sigma[1:] * np.sqrt(-np.expm1(-2 * fading))
    return _on_clean(ladder, sigma[1:] / sigma[:-1] * np.exp(-fading), clean + lead, noise=noise, last=-lead)


def unipc(ladder: Ladder) -> Calls:
    """UniPC of order 2 with B(h) = 1 − e^(−h). It predicts as 2M does, but at first order in the last step.

    The corrector takes the step before again, with this call's D as one more point. That moves the state
    by a sum of D, D₁ and D₂, so the corrected state need not be kept.
    """
    h, alpha, ratio = ladder.h, ladder.alpha[1:], _step_ratio(ladder.h)
    state, clean = ladder.sigma[1:] / ladder.sigma[:-1], -alpha * np.expm1(-h)
    lead = np.append((clean * ratio / 2)[:-1], 0)
    # The corrector's two conditions, solved for its weights on (the next D) − D and on D₁ − D.
    first, second = alpha * _moment(h, 1), alpha * _moment(h, 2)
    behind = (first - second) * ratio / (1 + ratio)
    ahead = np.append(clean[0] / 2, (first - behind)[1:])
    behind = lead - behind * ratio  # less what the predictor gave D₁ − D
    ahead, behind = (state * np.append(0, weight[:-1]) for weight in (ahead, behind))
    return _on_clean(ladder, state, clean + lead + ahead, last=-lead - ahead - behind, before=behind)


SAMPLERS: dict[str, Callable[..., Calls]] = {
    each.__name__: each for each in (euler, euler_ancestral, heun, dpmpp_2m, dpmpp_2m_sde, unipc, lcm)
}
USUAL_ETA = {"ddim": 0.0, "euler_ancestral": 1.0, "dpmpp_2m_sde": 1.0}
"""The samplers that take η."""


@np.errstate(all="ignore")  # a weight of an infinite step is dropped, or has a limit
def derive(sampler: str, ladder: Ladder, eta: float | None, clipped: bool) -> Calls:
    options = () if eta is None else (eta,)
    if not clipped:
        return SAMPLERS[sampler](ladder, *options)
    # To the sampler, clip(x̂_0) is the output of a model that predicts x_0.
    sigma, zero = ladder.sigma, np.zeros_like(ladder.sigma)
    slope = 1 / sigma, -(1 if ladder.flow else ladder.alpha) / sigma
    calls = SAMPLERS[sampler](ladder._replace(clean=(zero, zero + 1), slope=slope), *options)
    w, (x0_state, x0_output) = calls.weights, (weight[calls.level] for weight in ladder.clean)
    return calls._replace(
        weights=w._replace(output=None, clean=w.output, x0_state=x0_state, x0_output=x0_output)
    )


def _first_order(ladder: Ladder, fresh: Floats) -> Calls:
    """x′ = α′ D + σ′ (κ ε̂ + √fresh z), with κ² = 1 − fresh."""
    h, sigma, kappa = ladder.h, ladder.sigma, np.sqrt(1 - fresh)
    share = (fresh * np.exp(-2 * h) - np.expm1(-2 * h)) / (1 + kappa * np.exp(-h))  # 1 − κ e^(−h)
    state, noise = kappa * sigma[1:] / sigma[:-1], sigma[1:] * np.sqrt(fresh)
    return _on_clean(ladder, state, ladder.alpha[1:] * share, noise=noise)


def _on_clean(ladder: Ladder, state: Floats, clean: Floats, **others: Floats) -> Calls:
    """x′ = state · x + clean · D + noise · z + last · D₁ + before · D₂."""
    of_state, of_output = (weight[:-1] for weight in ladder.clean)
    memo = {"memo_state": of_state, "memo_estimate": of_output} if "last" in others else {}
    weights = Step(state + clean * of_state, clean * of_output, **others, **memo)
    return Calls.one_a_step(weights if np.any(weights.noise) else weights._replace(noise=None))


def _step_ratio(h: Floats) -> Floats:
    """h / h₁, and 0 for the first step."""
    return np.append(0, h[1:] / h[:-1])


def _moment(h: Floats, j: int) -> Floats:
    """∫ h e^(−h(1−v)) v^j dv over [0, 1]. In a short step, by its series: by parts it would cancel."""
    series = np.polynomial.Polynomial([math.factorial(j) / math.factorial(k + j + 1) for k in range(20)])
    by_parts = -np.expm1(-h)
    for power in range(j):
        by_parts = 1 - (power + 1) * by_parts / h
    return np.where(h < 1, h * series(-h), by_parts)
