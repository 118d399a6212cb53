"""The ELBO: its terms (DDPM eq 5), their weights, and the path weight W (Luo eqs 53 and 54)."""

import numpy as np

from . import steps
from .arithmetic import Number, clip, erfc, exp, floats, gap, log, pi_like, row_mean, sqrt, square, where
from .tables import Tables


def _in_units(k: Tables, nats: Number) -> Number:
    return nats / log(k.number(2)) if k.conventions["units"] == "bits" else nats


def _variance_part(k: Tables, variance: Number, other: Number) -> Number:
    """Twice the variances' share of a KL. The textbook sums it as −1 + log b − log a + a / b."""
    return k.at("difference", gap(variance / other), 4.0, 2 * log(variance), 2 * log(other))


def prior_term(k: Tables, x0: Number) -> Number:
    """L_T, the KL of q(x_T | x_0) from N(0, 1)."""
    twice = k.ab_t * square(k.at("grid", x0)) + _variance_part(k, 1 - k.ab_t, k.number(1))
    return _in_units(k, row_mean(twice) / 2)


def vlb_term(k: Tables, x0: Number, x_t: Number, output: Number, fraction: Number = None) -> Number:
    """L_{t−1}, and L_0 in the rows where t = 1."""
    x0 = k.at("grid", x0)
    x0_hat = steps.predicted_x0(k, x_t, output, k.conventions["elbo_clip"])
    first = steps.first_step_variance(k, k.conventions["decoder_variance"])
    variance = k.at("variance_used", steps.model_variance(k, fraction, first))
    last = k.s == 0
    if last.all():
        return _in_units(k, row_mean(_decoder(k, x0, _model_mean(k, x0_hat, x_t), variance)))
    if k.form.route == "x0":
        shift = steps.weight_of_x0(k) * (x0 - x0_hat)
    else:
        shift = k.at("cancelling", steps.posterior_mean(k, x0, x_t) - _model_mean(k, x0_hat, x_t))
    nats = (_variance_part(k, steps.posterior_variance(k), variance) + square(shift) / variance) / 2
    if last.any():
        nats = where(last, _decoder(k, x0, _model_mean(k, x0_hat, x_t), variance), nats)
    return _in_units(k, row_mean(nats))


def _model_mean(k: Tables, x0_hat: Number, x_t: Number) -> Number:
    mean = steps.posterior_mean(k, x0_hat, x_t)
    return mean if k.form.route == "x0" else k.at("cancelling", mean)


def _upper_tail(k: Tables, z: Number) -> Number:
    if k.conventions["cdf"] == "tanh":  # (1 − tanh y) / 2, written so that no digit is lost
        y = sqrt(2 / pi_like(z)) * (z + k.number("0.044715") * z * z * z)
        negative = floats(y) < 0
        decay = exp(2 * where(negative, y, -y))
        return where(negative, 1.0, decay) / (1 + decay)
    return erfc(z / sqrt(k.number(2))) / 2


def _decoder(k: Tables, x0: Number, mean: Number, variance: Number) -> Number:
    """−log p(x_0 | x_1): DDPM eq 13, or a normal density."""
    if k.conventions["decoder"] == "gaussian":
        return -log_normal(x0, mean, variance)
    # Mirror each bin to the right of the mean, so that the mass is a difference of two small tails.
    mirrored = floats(x0 - mean) < 0
    low, high = k.conventions["data_range"]
    distance = where(mirrored, mean - x0, x0 - mean)
    side = np.where(mirrored, -1, 1) * (2 * floats(x0) - low - high) / (high - low)

    def tails(k: Tables, distance: Number, std: Number) -> tuple[Number, Number]:
        near, far = (
            _upper_tail(k, (distance + k.number(edge * (high - low) / 2) / 255) / std) for edge in (-1, 1)
        )
        return where(side < -0.999, 1.0, near), where(side > 0.999, 0.0, far)

    mass = k.difference(tails, distance, sqrt(variance))
    floor = k.conventions["bin_floor"]
    return -log(mass if floor is None else clip(mass, floor, np.inf))


def loss_weight(k: Tables) -> Number:
    """The weight of the squared error of the model's output."""
    prediction = k.conventions["prediction"]
    if k.conventions["weighting"] == "uniform":
        return 0 * k.ab_t + 1
    if k.conventions["weighting"] == "min_snr":
        of_x0 = clip(k.over(k.ab_t, 1 - k.ab_t), 0.0, k.conventions["snr_gamma"])
    else:
        of_x0 = square(steps.weight_of_x0(k)) / (2 * steps.model_variance(k, None))
        if k.form.route != "x0" and k.conventions["variance"] == "beta_tilde":
            of_x0 = (k.over(k.ab_s, 1 - k.ab_s) - k.over(k.ab_t, 1 - k.ab_t)) / 2
    if prediction == "x0":
        return of_x0
    return of_x0 * (1 - k.ab_t) if prediction == "v" else of_x0 * k.over(1 - k.ab_t, k.ab_t)


def log_normal(x: Number, mean: Number, variance: Number) -> Number:
    return -(square(x - mean) / variance + log(2 * pi_like(variance) * variance)) / 2


def path_terms(k: Tables, path: Number, means: Number, variances: Number) -> dict[str, Number]:
    """Every named part of W. `path` is (T + 1, rows, columns), `means` one shorter, `variances` (T, 1, 1)."""
    levels = np.arange(1, len(k.schedule) + 1)[:, None, None]
    k, later = k.moved(levels, levels - 1), k.moved(levels[1:], levels[:-1])
    x0 = path[:1]

    def total(densities: Number) -> Number:
        return densities.sum(-1).sum(0)[..., None]

    reverse = log_normal(path[:-1], means, variances)
    forward = log_normal(path[1:], sqrt(k.alpha) * path[:-1], k.beta)
    marginal = log_normal(path[1:], sqrt(k.ab_t) * x0, 1 - k.ab_t)
    mean = steps.posterior_mean(later, x0, path[2:])
    posterior = log_normal(path[1:-1], mean, steps.posterior_variance(later))
    parts = {
        "log_prior": total(log_normal(path[-1:], 0.0, k.number(1))),
        "log_decoder": total(reverse[:1]),
        "log_reverse": total(reverse[1:]),
        "log_forward": total(forward),
        "log_posterior": total(posterior),
        "log_q_first": total(marginal[:1]),
        "log_q_last": total(marginal[-1:]),
        "remainder_sum": total(marginal[:-1] - marginal[1:]),
    }
    closed = parts["log_q_first"] - parts["log_q_last"]
    model = parts["log_prior"] + parts["log_decoder"]
    ends = model - parts["log_q_first"]
    return parts | {
        "joint": model + parts["log_reverse"] - parts["log_forward"],
        "eq53": ends + total(reverse[1:] - (posterior + marginal[1:] - marginal[:-1])),
        "eq54": ends + closed + total(reverse[1:] - posterior),
        # The same number either way; the sum is there so that the budget admits it.
        "remainder": closed if k.form.route == "x0" else parts["remainder_sum"],
    }
