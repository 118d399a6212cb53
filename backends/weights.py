"""The weights of DDPM and DDIM. They run in float64 on the host, or on a framework's traced arrays."""

from typing import Any, NamedTuple

from alphabar.backends.adapters.base import Array
from alphabar.backends.conventions import Conventions, Prediction
from alphabar.backends.levels import Jump, Level

# 1/√ᾱ is capped here where x̂_0 is about to be clipped, so that it cannot overflow float32.
_LEAST_SIGNAL = 2.0**-100


class Step(NamedTuple):
    """x_s = state · x_t + output · (the model's) + clean · clip(x̂_0) + noise · z + last · m₁ + before · m₂.

    x̂_0 = x0_state · x_t + x0_output · (the model's). Without clipping it is folded into the first two
    weights. m₁ and m₂ are the memos of the two calls before. A weight that a step does not use is None.
    """

    state: Array
    output: Array = None
    clean: Array = None
    x0_state: Array = None
    x0_output: Array = None
    noise: Array = None
    older: Array = None
    """β̃ / β, or 1 on landing on clean data: a learned fraction f scales the noise by older^(−f/2)."""
    last: Array = None
    before: Array = None
    memo_state: Array = None
    memo_estimate: Array = None
    """This call's memo is memo_state · x_t + memo_estimate · (clip(x̂_0), or else the model's output)."""


def conversion(level: Level, source: Prediction, target: Prediction) -> tuple[Array, Array]:
    """The weights of x_t and of a `source` prediction in the `target` one."""
    a, b = level.signal, level.spread
    if source == target:
        return 0 * a, 0 * a + 1
    if source == "epsilon":
        return (1 / a, -b / a) if target == "x0" else (-b / a, 1 / a)
    if source == "x0":
        return (1 / b, -a / b) if target == "epsilon" else (a / b, -1 / b)
    return (a, -b) if target == "x0" else (b, a)


def posterior(j: Jump) -> tuple[Array, Array, Array]:
    """q(x_s | x_t, x_0): the weights of x_0 and x_t in its mean, and its variance (DDPM eq 7)."""
    return j.s.signal * j.newer, j.decay * j.older, j.beta * j.older


def ddpm(xp: Any, j: Jump, c: Conventions) -> Step:
    """The posterior mean at x̂_0, plus noise of the chosen variance unless it lands on clean data."""
    _, state, variance = posterior(j)
    noisy, zero = j.s.variance > 0, 0 * state
    if c.variance == "beta":
        variance = xp.where(noisy, j.beta, zero)
    elif c.variance == "learned":
        variance = xp.where(noisy, zero + 1, zero)
    older = xp.where(noisy, j.older, zero + 1) if c.variance == "learned_range" else None
    return towards_x0(xp, j, c, j.newer, state)._replace(noise=xp.sqrt(variance), older=older)


def ddim(xp: Any, j: Jump, c: Conventions, eta: Array) -> Step:
    """x_s = √a_s x̂_0 + √(1 − a_s − σ²) ε̂ + σ z, with σ = η √β̃ (DDIM eqs 12 and 16)."""
    kept = j.decay**2 * j.older
    # (1 − a_s − σ²) / (1 − a_t), as a sum whose terms are all positive for η ≤ 1.
    state = xp.sqrt(j.older * ((1 - eta) * (1 + eta) * j.newer + kept))
    if c.clip is not None and c.clipped_epsilon == "kept":
        step = _keeping_epsilon(xp, j.t, c, j.s.signal, state * j.t.spread)
    else:
        # 1 − decay · state, which would cancel between neighbouring steps.
        share = j.newer * (1 + eta**2 * kept) / (1 + j.decay * state)
        step = towards_x0(xp, j, c, share, state)
    return step._replace(noise=eta * xp.sqrt(posterior(j)[2]))


def ddim_inverse(xp: Any, j: Jump, c: Conventions) -> Step:
    """DDIM's eq 12 at η = 0, from the lower level of the jump to the upper."""
    start, end = j.s, j.t
    if c.clip is None:
        if c.prediction == "epsilon":
            return Step(j.decay, j.beta / (end.spread + j.decay * start.spread))
        x0, epsilon = conversion(start, c.prediction, "x0"), conversion(start, c.prediction, "epsilon")
        return Step(
            end.signal * x0[0] + end.spread * epsilon[0], end.signal * x0[1] + end.spread * epsilon[1]
        )
    step = _keeping_epsilon(xp, start, c, end.signal, end.spread)
    if c.clipped_epsilon == "kept":
        return step
    # Clean data holds no noise from which to derive ε̂ again, so there the model's is kept.
    noisy = start.variance > 0
    state = end.spread / xp.where(noisy, start.spread, start.spread + 1)
    return step._replace(
        state=xp.where(noisy, state, step.state),
        output=xp.where(noisy, 0 * state, step.output),
        clean=xp.where(noisy, end.signal - state * start.signal, step.clean),
    )


def towards_x0(xp: Any, j: Jump, c: Conventions, share: Array, state: Array) -> Step:
    """The step x_s = share · √ᾱ_s · x̂_0 + state · x_t."""
    clean = share * j.s.signal
    if c.clip is not None:
        return _clipped(xp, j.t, c, Step(state, clean=clean))
    if c.prediction == "epsilon":  # √ᾱ_s / √ᾱ_t stays in range long after 1 / √ᾱ_t has overflowed
        return Step(state + share / j.decay, -share / j.decay * j.t.spread)
    x0_state, x0_output = conversion(j.t, c.prediction, "x0")
    return Step(state + clean * x0_state, clean * x0_output)


def _keeping_epsilon(xp: Any, level: Level, c: Conventions, clean: Array, epsilon: Array) -> Step:
    """The step x_s = clean · clip(x̂_0) + epsilon · ε̂, with ε̂ as the model gave it."""
    state, output = conversion(level, c.prediction, "epsilon")
    return _clipped(xp, level, c, Step(epsilon * state, epsilon * output, clean))


def _clipped(xp: Any, level: Level, c: Conventions, step: Step) -> Step:
    if c.prediction == "epsilon":
        level = level._replace(signal=xp.clip(level.signal, _LEAST_SIGNAL, None))
    x0_state, x0_output = conversion(level, c.prediction, "x0")
    return step._replace(x0_state=x0_state, x0_output=x0_output)
