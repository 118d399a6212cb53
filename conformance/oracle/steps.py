"""The forward process, the posterior and the reverse steps. Data is (rows, columns); tables are (rows, 1)."""

from typing import Any

import numpy as np

from .arithmetic import Number, clip, exp, floats, log, take, where
from .tables import Tables


def _pair(k: Tables, first: Number, x: Number, second: Number, y: Number) -> Number:
    return k.at("weights", first * x + second * y, first, x, second, y)


def q_sample(k: Tables, x0: Number, noise: Number) -> Number:
    """DDPM eq 4."""
    return _pair(k, k.root(k.ab_t), x0, k.std(1 - k.ab_t), noise)


def forward_transition(k: Tables, x_s: Number, noise: Number) -> Number:
    """DDPM eq 2, which is DDIM's eq 3."""
    return _pair(k, k.root(k.alpha), x_s, k.std(k.beta), noise)


def v_target(k: Tables, x0: Number, noise: Number) -> Number:
    return _conversion(k, k.root(k.ab_t), noise, -k.root(1 - k.ab_t), x0)


def _conversion(k: Tables, first: Number, x: Number, second: Number, y: Number) -> Number:
    return k.at("conversion", first * x + second * y, first, x, second, y)


def _epsilon_from_x0(k: Tables, x_t: Number, x0: Number) -> Number:
    return k.over(_conversion(k, 1, x_t, -k.root(k.ab_t), x0), k.root(1 - k.ab_t))


def predicted_epsilon(k: Tables, x_t: Number, output: Number) -> Number:
    if k.conventions["prediction"] == "x0":
        return _epsilon_from_x0(k, x_t, output)
    if k.conventions["prediction"] == "v":
        return _conversion(k, k.root(k.ab_t), output, k.root(1 - k.ab_t), x_t)
    return output


def predicted_x0(k: Tables, x_t: Number, output: Number, bounds: Any) -> Number:
    """x̂_0, clipped to `bounds`."""
    if k.conventions["prediction"] == "epsilon" or k.form.route == "epsilon":
        epsilon = predicted_epsilon(k, x_t, output)
        x0 = k.over(_conversion(k, 1, x_t, -k.root(1 - k.ab_t), epsilon), k.root(k.ab_t))
    elif k.conventions["prediction"] == "v":
        x0 = _conversion(k, k.root(k.ab_t), x_t, -k.root(1 - k.ab_t), output)
    else:
        x0 = output
    return clipped(k, k.at("prediction", x0, output), bounds)


def clipped(k: Tables, x: Number, bounds: Any) -> Number:
    if bounds is None:
        return x
    if bounds != "dynamic":
        return clip(x, *(bounds if isinstance(bounds, list) else (-bounds, bounds)))
    size = where(floats(x) < 0, -x, x)
    order = np.argsort(floats(size), axis=-1)
    position = k.conventions["dynamic_quantile"] * (order.shape[-1] * k.copies - 1)
    low, high = (take(size, order[..., [int(edge(position)) // k.copies]]) for edge in (np.floor, np.ceil))
    scale = clip(low + (high - low) * (position % 1), 1.0, k.conventions["dynamic_max"] or np.inf)
    return clip(x / scale, -1.0, 1.0)


def posterior_variance(k: Tables) -> Number:
    """β̃ of DDPM eq 7."""
    return k.over(1 - k.ab_s, 1 - k.ab_t) * k.beta


def weight_of_x0(k: Tables) -> Number:
    return k.over(k.root(k.ab_s) * k.beta, 1 - k.ab_t)


def posterior_mean(k: Tables, x0: Number, x_t: Number, epsilon: Number = None) -> Number:
    """μ̃ of DDPM eq 7; by the other routes, DDPM eq 11 and DDIM eq 7."""
    if k.form.route == "x0":
        return _pair(k, weight_of_x0(k), x0, k.over(k.root(k.alpha) * (1 - k.ab_s), 1 - k.ab_t), x_t)
    if epsilon is None:
        epsilon = _epsilon_from_x0(k, x_t, x0)
    if k.form.route == "epsilon":
        return k.over(_conversion(k, 1, x_t, -k.over(k.beta, k.root(1 - k.ab_t)), epsilon), k.root(k.alpha))
    return _pair(k, k.root(k.ab_s), x0, k.root(1 - k.ab_s - posterior_variance(k)), epsilon)


def first_step_variance(k: Tables, choice: str) -> Number:
    """What stands in for β̃_1, which is zero."""
    if choice == "floor":
        return k.number("1e-20")
    one = np.ones((1, 1), dtype=np.int64)
    if choice == "beta_1" or len(k.schedule) == 1:
        return k.moved(one, one - 1).beta
    return posterior_variance(k.moved(one + 1, one))


def through_logarithm(k: Tables, variance: Number) -> Number:
    """Much code keeps log σ² and takes exp of it. One form does so, that the budget may admit it."""
    if k.form.route != "epsilon":
        return variance
    positive = floats(variance) > 0
    return where(positive, exp(k.at("logarithm", log(where(positive, variance, 1.0)))), variance)


def q_posterior(k: Tables, x0: Number, x_t: Number) -> dict[str, Number]:
    mean, variance = posterior_mean(k, x0, x_t), posterior_variance(k)
    if k.conventions["first_variance"] != "zero":
        variance = where(k.s == 0, first_step_variance(k, k.conventions["first_variance"]), variance)
    return {"mean": mean, "variance": k.at("variance", through_logarithm(k, variance))}


def model_variance(k: Tables, fraction: Number, first: Number = 1.0) -> Number:
    """σ² of the model's step. `first` replaces β̃ or β in a step that lands on clean data."""
    kind = k.conventions["variance"]
    if kind == "learned":
        return fraction
    if kind != "learned_range":
        variance = k.beta if kind == "beta" else posterior_variance(k)
        return through_logarithm(k, where(k.s == 0, first, variance))
    large, small = k.beta, where(k.s == 0, first, posterior_variance(k))
    return k.at("mix", exp(fraction * log(large) + (1 - fraction) * log(small)), fraction, large, small)


def ddpm_mean(k: Tables, x_t: Number, output: Number) -> Number:
    bounds = k.conventions["clip"]
    if k.form.route == "epsilon" and bounds is None:
        return posterior_mean(k, None, x_t, predicted_epsilon(k, x_t, output))
    return posterior_mean(k, predicted_x0(k, x_t, output, bounds), x_t)


def ddpm_step(k: Tables, x_t: Number, output: Number, noise: Number, fraction: Number = None) -> Number:
    mean = ddpm_mean(k, x_t, output)
    return mean + k.std(where(k.s == 0, 0.0, model_variance(k, fraction))) * noise


def _deterministic(k: Tables, x_t: Number, output: Number, variance: Number) -> Number:
    """DDIM eq 12 without its noise."""
    bounds = k.conventions["clip"]
    x0 = predicted_x0(k, x_t, output, bounds)
    rederive = k.form.route == "ddim" if bounds is None else k.conventions["clipped_epsilon"] == "rederived"
    epsilon = _epsilon_from_x0(k, x_t, x0) if rederive else predicted_epsilon(k, x_t, output)
    direction = k.at("direction", k.root(1 - k.ab_s - variance), variance)
    return _pair(k, k.root(k.ab_s), x0, direction, k.at("prediction", epsilon, output))


def _ddim_variance(k: Tables, eta: float) -> Number:
    """σ² of DDIM eq 16."""
    scale = k.number(eta) if k.conventions["eta"] == "variance" else k.number(eta) * k.number(eta)
    return k.at("eta", scale) * k.at("beta_tilde", posterior_variance(k))


def ddim_step(k: Tables, x_t: Number, output: Number, noise: Number, eta: float) -> Number:
    mean = _deterministic(k, x_t, output, k.at("variance", _ddim_variance(k, eta)) if eta else 0.0)
    return mean + k.std(_ddim_variance(k, eta)) * noise if eta else mean


def ddim_inversion_step(k: Tables, x_t: Number, output: Number) -> Number:
    """DDIM eq 12 at η = 0, with s above t."""
    return _deterministic(k, x_t, output, 0.0)
