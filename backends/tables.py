"""Every weight that depends on one step alone, derived once in float64 on the host."""

import numpy as np

from alphabar.backends import weights
from alphabar.backends.adapters.base import Floats
from alphabar.backends.conventions import Conventions
from alphabar.backends.gaussians import variance_kl
from alphabar.backends.levels import Jump, Level, all_levels, jump, log_of


def tabulate(logs: Floats, c: Conventions) -> dict[str, Floats]:
    """Named columns, from log α_1..log α_T. Step t is entry t + 1.

    Entry 0 is clean data. The last entry is NaN: an index out of range is sent there when it cannot
    be refused, because it is traced.
    """
    levels = all_levels(logs)
    j = jump(np, Level(*(column[1:] for column in levels)), Level(*(column[:-1] for column in levels)))
    with np.errstate(all="ignore"):  # ε has infinite weights at zero SNR; the operations refuse that step
        posterior = zip(("mean_x0", "mean_x_t", "beta_tilde"), weights.posterior(j), strict=True)
        steps = {"decay": j.decay, "beta": j.beta, "root_beta": np.sqrt(j.beta), **dict(posterior)}
        steps["log_noise"] = np.log(j.t.spread) - (j.t.log_0 + j.t.log_1 + j.t.log_2 + j.t.log_3) / 2
        steps |= _elbo_columns(j, steps["beta_tilde"], c)
    table = np.full((len(steps) + len(levels), len(logs) + 2), np.nan)
    table[: len(steps), 1:-1], table[len(steps) :, :-1] = list(steps.values()), levels
    return dict(zip((*steps, *Level._fields), table, strict=True))


def _elbo_columns(j: Jump, beta_tilde: Floats, c: Conventions) -> dict[str, Floats]:
    """The model's variance, and its mean's gap from the posterior's, at each step."""
    # β̃_1 is zero, so the decoder's variance takes its place.
    small, large = beta_tilde.copy(), j.beta.copy()
    small[0] = small[1] if c.decoder_variance == "beta_tilde_2" and len(small) > 1 else large[0]
    older = small / large
    log_older = log_of(older, j.s.signal**2 * j.newer)
    log_older[0] = np.log(older[0])
    variance = np.append(small[0], large[1:]) if c.variance == "beta" else small
    # The posterior's weight of x_t is the same in both means, so it is left out of the gap.
    mean = weights.towards_x0(np, j, c, j.newer, 0 * j.newer)
    return {
        "first": (j.s.variance == 0) * 1.0,
        "prior_weight": j.t.signal**2 / 2,
        "prior_constant": variance_kl(np, log_of(j.t.variance, j.t.signal**2)),
        "model_variance": variance,
        "older": older,
        "log_older": log_older,
        "variance_kl": variance_kl(np, log_older) * (c.variance == "beta"),
        "loss_weight": _loss_weight(j, variance, c),
    } | {f"model_{name}": column for name, column in mean._asdict().items() if column is not None}


def _loss_weight(j: Jump, variance: Floats, c: Conventions) -> Floats:
    """The weight of the squared error in the model's own output."""
    snr = j.t.signal**2 / j.t.variance
    if c.weighting == "min_snr":
        if c.prediction == "epsilon":
            return np.asarray(np.minimum(1, c.snr_gamma / snr))
        weight = np.minimum(snr, c.snr_gamma)
    elif c.prediction == "epsilon":
        return np.asarray((j.newer / j.decay) ** 2 * j.t.variance / (2 * variance))
    else:
        weight = weights.posterior(j)[0] ** 2 / (2 * variance)
    return np.asarray(weight * j.t.variance if c.prediction == "v" else weight)
