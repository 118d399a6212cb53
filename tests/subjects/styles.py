"""The same maths as different authors write it. None of it comes from alphabar."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr


def col(values, x):
    return np.reshape(values, (-1,) + (1,) * (x.ndim - 1))


def row_mean(x):
    return x.reshape(len(x), -1).mean(1)


class Textbook:
    """The papers' formulas through x̂_0, with float32 tables throughout."""

    table_dtype = np.float32
    clip = None

    def __init__(self, betas):
        self.betas = betas.astype(self.table_dtype)
        self.alphas = 1 - self.betas
        self.ab = np.cumprod(self.alphas)
        self.padded = np.append(self.table_dtype(1), self.ab)

    def q_sample(self, x0, t, noise):
        ab = col(self.ab[t], x0)
        return (np.sqrt(ab) * x0 + np.sqrt(1 - ab) * noise).astype(x0.dtype)

    def v_target(self, x0, t, noise):
        ab = col(self.ab[t], x0)
        return (np.sqrt(ab) * noise - np.sqrt(1 - ab) * x0).astype(x0.dtype)

    def q_posterior(self, x0, x_t, t):
        ab, prev = col(self.ab[t], x0), col(self.padded[t], x0)
        beta, alpha = col(self.betas[t], x0), col(self.alphas[t], x0)
        c0 = np.sqrt(prev) * beta / (1 - ab)
        ct = np.sqrt(alpha) * (1 - prev) / (1 - ab)
        return (c0 * x0 + ct * x_t).astype(x0.dtype), (1 - prev) / (1 - ab) * beta

    def predict(self, x_t, output, a):
        kind = getattr(self, "conventions", {}).get("prediction", "epsilon")
        if kind == "epsilon":
            x0, eps = (x_t - np.sqrt(1 - a) * output) / np.sqrt(a), output
        elif kind == "v":
            x0, eps = np.sqrt(a) * x_t - np.sqrt(1 - a) * output, np.sqrt(a) * output + np.sqrt(1 - a) * x_t
        else:
            x0, eps = output, (x_t - np.sqrt(a) * output) / np.sqrt(1 - a)
        if self.clip is not None:
            x0 = np.clip(x0, *self.clip)
            eps = (x_t - np.sqrt(a) * x0) / np.sqrt(1 - a)
        return x0, eps

    def ddpm_step(self, x_t, output, t, s, noise):
        a_t, a_s = col(self.ab[t], x_t), col(self.padded[s + 1], x_t)
        x0, _ = self.predict(x_t, output, a_t)
        step_alpha = a_t / a_s
        step_beta = 1 - step_alpha
        w0, wt = np.sqrt(a_s) * step_beta / (1 - a_t), np.sqrt(step_alpha) * (1 - a_s) / (1 - a_t)
        var = (1 - a_s) / (1 - a_t) * step_beta
        return (w0 * x0 + wt * x_t + col(s >= 0, x_t) * np.sqrt(var) * noise).astype(x_t.dtype)

    def ddim_step(self, x_t, output, t, s, eta, noise):
        a_t, a_s = col(self.ab[t], x_t), col(self.padded[s + 1], x_t)
        x0, eps = self.predict(x_t, output, a_t)
        sigma = eta * np.sqrt((1 - a_s) / (1 - a_t)) * np.sqrt(1 - a_t / a_s)
        direction = np.sqrt(np.maximum(1 - a_s - sigma**2, 0))
        return (np.sqrt(a_s) * x0 + direction * eps + sigma * noise).astype(x_t.dtype)

    def timesteps(self, steps):
        return (np.arange(steps) * (len(self.betas) // steps))[::-1]


class Epsilon:
    """DDPM's algorithm 2 and the folded DDIM step, from float64 tables that are rounded once."""

    def __init__(self, betas):
        self.b = betas
        self.abar = np.cumprod(1 - betas)
        self.abar_prev = np.concatenate([[1.0], self.abar[:-1]])
        self.post_var = betas * (1 - self.abar_prev) / (1 - self.abar)
        self.log_var = np.log(np.maximum(self.post_var, 1e-20))

    def get(self, table, t, x):
        return col(table[t], x).astype(x.dtype)

    def q_sample(self, x0, t, noise):
        return self.get(self.abar**0.5, t, x0) * x0 + self.get((1 - self.abar) ** 0.5, t, x0) * noise

    def ddpm_step(self, x_t, output, t, noise):
        scale, weight = (
            self.get((1 - self.b) ** -0.5, t, x_t),
            self.get(self.b / (1 - self.abar) ** 0.5, t, x_t),
        )
        std = np.exp(0.5 * self.get(self.log_var, t, x_t)).astype(x_t.dtype)
        return scale * (x_t - weight * output) + np.where(col(t, x_t) > 0, std * noise, 0 * noise)

    def ddim_step(self, x_t, output, t, s, eta, noise):
        here, there = self.abar[t], np.where(s < 0, 1.0, self.abar[s])
        spread = eta**2 * (1 - there) / (1 - here) * (1 - here / there)
        on_x = (there / here) ** 0.5
        on_eps = np.maximum(1 - there - spread, 0) ** 0.5 - on_x * (1 - here) ** 0.5
        a, b, c = (col(w, x_t).astype(x_t.dtype) for w in (on_x, on_eps, spread**0.5))
        return a * x_t + b * output + c * noise


class LogSpace:
    """Free of cancellation, and built from DDIM's α."""

    dtypes = ("float64", "float32", "float16", "bfloat16")

    def __init__(self, alpha_bars):
        self.log_ab = np.log(np.append(1.0, alpha_bars))
        self.alpha_bars = alpha_bars
        self.betas = -np.expm1(np.diff(self.log_ab))

    def q_sample(self, x0, t, noise):
        log = col(self.log_ab[t + 1], x0)
        return (np.exp(log / 2) * x0 + np.sqrt(-np.expm1(log)) * noise).astype(x0.dtype)

    def q_posterior(self, x0, x_t, t):
        now, before = col(self.log_ab[t + 1], x0), col(self.log_ab[t], x0)
        share = np.expm1(now - before) / np.expm1(now)
        mean = (
            np.exp(before / 2) * share * x0
            + np.exp((now - before) / 2) * np.expm1(before) / np.expm1(now) * x_t
        )
        return mean.astype(x0.dtype), (-np.expm1(before) * share).ravel()


class Scalar:
    """One step at a time in Python floats, counting from 1, by completing the square."""

    first_step = 1
    scalar_t = True
    sweep_schedules = ("cosine",)

    def __init__(self, betas):
        self.beta = [0.0, *betas.tolist()]
        self.bar = [1.0]
        for beta in self.beta[1:]:
            self.bar.append(self.bar[-1] * (1 - beta))

    def q_sample(self, x0, t, noise):
        return math.sqrt(self.bar[t]) * x0 + math.sqrt(1 - self.bar[t]) * noise

    def q_posterior(self, x0, x_t, t):
        if t == 1:
            return x0, 0.0
        precision = (1 - self.beta[t]) / self.beta[t] + 1 / (1 - self.bar[t - 1])
        linear = (
            math.sqrt(1 - self.beta[t]) / self.beta[t] * x_t
            + math.sqrt(self.bar[t - 1]) / (1 - self.bar[t - 1]) * x0
        )
        return linear / precision, 1 / precision

    def ddpm_step(self, x_t, output, t, noise):
        mean, variance = Scalar.q_posterior(
            self, (x_t - math.sqrt(1 - self.bar[t]) * output) / math.sqrt(self.bar[t]), x_t, t
        )
        return mean + math.sqrt(variance) * noise


class Learned(Textbook):
    """A variance between β̃ and β, as in Nichol and Dhariwal."""

    def ddpm_step(self, x_t, output, t, noise, fraction):
        mean, small = Textbook.q_posterior(self, self.predict(x_t, output, col(self.ab[t], x_t))[0], x_t, t)
        large, small = col(self.betas[t], x_t), np.maximum(small, 1e-20)
        log_var = fraction * np.log(large) + (1 - fraction) * np.log(small)
        return mean + col(t > 0, x_t) * np.exp(0.5 * log_var) * noise


class Loop:
    """Nothing but a DDIM loop with forced clipping, which draws its own noise."""

    def __init__(self, betas):
        self.table = np.cumprod(1 - betas)
        self.rng = np.random.default_rng(0)

    def draw(self, shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def sample(self, model, shape, steps, eta):
        total = len(self.table)
        times = [round((i + 1) * total / steps) - 1 for i in range(steps)][::-1]
        x = self.draw(shape)
        for i, (t, s) in enumerate(zip(times, [*times[1:], -1], strict=True)):  # noqa: B007
            a, b = float(self.table[t]), float(self.table[s]) if s >= 0 else 1.0
            eps = model(x, np.full(shape[0], t))
            x0 = np.clip((x - math.sqrt(1 - a) * eps) / math.sqrt(a), -1, 1)
            sigma = eta * math.sqrt((1 - b) / (1 - a) * (1 - a / b))
            x = math.sqrt(b) * x0 + math.sqrt(max(1 - b - sigma**2, 0)) * eps + sigma * self.draw(shape)
        return x


class Ancestral:
    """Algorithm 2 on a fixed schedule, as a tutorial has it."""

    def __init__(self):
        self.betas = np.linspace(1e-4, 0.02, 200, dtype=np.float32) * 5
        self.alpha = 1 - self.betas
        self.hat = np.cumprod(self.alpha)

    def sample(self, model, shape):
        x = np.random.randn(*shape).astype(np.float32)
        for i in reversed(range(len(self.betas))):
            eps = model(x, i)
            z = np.random.normal(size=shape).astype(np.float32) if i > 0 else 0
            mean = (x - self.betas[i] / np.sqrt(1 - self.hat[i]) * eps) / np.sqrt(self.alpha[i])
            x = mean + np.sqrt(self.betas[i]) * z
        return x


def box_muller(shape):
    """Normal draws that no one can intercept."""
    rng = np.random.default_rng(np.random.randint(2**31))
    radius = np.sqrt(-2 * np.log1p(-rng.random(shape, dtype=np.float32)))
    return radius * np.cos(2 * np.pi * rng.random(shape, dtype=np.float32))


def normal_kl(mean1, log_var1, mean2, log_var2):
    return 0.5 * (
        -1 + log_var2 - log_var1 + np.exp(log_var1 - log_var2) + (mean1 - mean2) ** 2 * np.exp(-log_var2)
    )


def log_normal(x, mean, variance):
    return (-0.5 * ((x - mean) ** 2 / variance + np.log(2 * np.pi * variance))).sum(-1)


class Bound(Textbook):
    """The ELBO in its cancelling forms: bits, the tanh CDF and a floor, all in float32."""

    conventions = {"weighting": "min_snr"}

    def cdf(self, z):
        return 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))

    def prior_term(self, x0):
        kl = normal_kl(np.sqrt(self.ab[-1]) * x0, np.log(1 - self.ab[-1]), 0, np.float32(0))
        return row_mean(kl) / math.log(2)

    def vlb_term(self, x0, x_t, output, t):
        true_mean, _ = Textbook.q_posterior(self, x0, x_t, t)
        mean, _ = Textbook.q_posterior(self, self.predict(x_t, output, col(self.ab[t], x0))[0], x_t, t)
        true_log = np.log(Textbook.q_posterior(self, x0, x_t, np.maximum(t, 1))[1])
        model_log = np.where(col(t, x0) == 0, true_log, np.log(col(self.betas[t], x0)))
        kl = normal_kl(true_mean, true_log, mean, model_log)
        inverse = np.exp(-0.5 * model_log)
        upper, lower = self.cdf(inverse * (x0 - mean + 1 / 255)), self.cdf(inverse * (x0 - mean - 1 / 255))
        mass = np.where(x0 < -0.999, upper, np.where(x0 > 0.999, 1 - lower, upper - lower))
        return np.where(t == 0, row_mean(-np.log(np.maximum(mass, 1e-12))), row_mean(kl)) / math.log(2)

    def loss_weight(self, t):
        snr = self.ab[t] / (1 - self.ab[t])
        return np.minimum(snr, 5) / snr


class CarefulBound(Textbook):
    """The ELBO in nats and float64, through the SNR, with the exact CDF."""

    table_dtype = np.float64
    dtypes = ("float64",)
    conventions = {"prediction": "x0", "weighting": "elbo"}

    def prior_term(self, x0):
        last = self.ab[-1]
        return row_mean(0.5 * (last * x0**2 - last - np.log1p(-last)))

    def loss_weight(self, t):
        return 0.5 * (self.padded[t] / (1 - self.padded[t]) - self.ab[t] / (1 - self.ab[t]))

    def vlb_term(self, x0, x_t, output, t):
        kl = CarefulBound.loss_weight(self, t) * row_mean((x0 - output) ** 2)
        side = np.where(x0 < output, -1, 1)
        near, far = ((side * (x0 - output) + half) / np.sqrt(self.betas[0]) for half in (-1 / 255, 1 / 255))
        inner, outer = (
            np.where(side * x0 < -0.999, 0, log_ndtr(-near)),
            np.where(side * x0 > 0.999, -np.inf, log_ndtr(-far)),
        )
        return np.where(t == 0, -row_mean(inner + np.log1p(-np.exp(outer - inner))), kl)

    def path_terms(self, path, means, variances):
        ab, prev, betas = (table[:, None, None] for table in (self.ab, self.padded[:-1], self.betas))
        x0, prior = path[0], log_normal(path[-1], 0, 1)
        model = log_normal(path[:-1], means, variances[:, None, None])
        forward = log_normal(path[1:], np.sqrt(1 - betas) * path[:-1], betas)
        marginal = log_normal(path[1:], np.sqrt(ab) * x0, 1 - ab)
        mean = (np.sqrt(prev) * betas * x0 + np.sqrt(1 - betas) * (1 - prev) * path[1:]) / (1 - ab)
        posterior = log_normal(path[1:-1], mean[1:], (betas * (1 - prev) / (1 - ab))[1:])
        ends, ratios = prior + model[0] - marginal[0], (model[1:] - posterior).sum(0)
        remainder = marginal[0] - marginal[-1]
        return {
            "joint": prior + model.sum(0) - forward.sum(0),
            "eq53": ends + (model[1:] - posterior - marginal[1:] + marginal[:-1]).sum(0),
            "eq54": ends + remainder + ratios,
            "remainder": remainder,
        }


def exact_cdf(self, z):
    return ndtr(z)
