"""Faulty subjects by the id that they should get. Those under None fit no id, and must not be given one."""

import numpy as np

from . import edited
from .right import HALF, LARGE_VARIANCE, LIST, OWN_NOISE, X0, V, cosine, fixed
from .styles import Ancestral, Bound, CarefulBound, Epsilon, Learned, LogSpace, Loop, Scalar, Textbook


def on_linear(base):
    """With a fixed, smooth schedule, on which faults are smallest."""
    subject = fixed(np.linspace(1e-4, 0.02, 1000), "linear", base, None)
    subject.conventions = getattr(base, "conventions", {})
    return subject


def q(base, *edits, **members):
    return edited(base, *edits, only="q_sample", **members)


def posterior(base, *edits, **members):
    return edited(base, *edits, only="q_posterior", **members)


def ddpm(base, *edits, **members):
    return edited(base, *edits, only="ddpm_step", **members)


def ddim(base, *edits, **members):
    return edited(base, *edits, only="ddim_step", **members)


def own_noise(code, **members):
    return ddpm(Textbook, *OWN_NOISE, code, **members)


def lists(code):
    return edited(Textbook, LIST, code, only="timesteps")


def term(name, base, *edits, **members):
    return edited(base, *edits, only=name, **members)


TRAILING = "round((i + 1) * total / steps) - 1"
HIDDEN = ("self.rng.standard_normal", "box_muller")

WRONG = {
    "alpha-for-alpha-bar": [
        q(Textbook, "ab = col(self.ab[t], x0)", "ab = col(self.alphas[t], x0)"),
        ddim(Epsilon, "self.abar = np.cumprod(1 - betas)", "self.abar = 1 - betas"),
        ddpm(Epsilon, "self.b / (1 - self.abar) ** 0.5", "self.b / self.b ** 0.5"),
        edited(Loop, "np.cumprod(1 - betas)", "1 - betas"),
        on_linear(
            posterior(
                Textbook, "np.sqrt(prev) * beta", "np.sqrt(col(np.append(1, self.alphas)[t], x0)) * beta"
            )
        ),
    ],
    "alpha-bar-for-alpha": [
        posterior(Textbook, "np.sqrt(alpha) * (1 - prev)", "np.sqrt(ab) * (1 - prev)"),
        edited(LogSpace, "np.append(1.0, alpha_bars)", "np.append(1.0, np.cumprod(alpha_bars))"),
        edited(Ancestral, "np.sqrt(self.alpha[i])", "np.sqrt(self.hat[i])"),
    ],
    "shifted-table": [
        posterior(Textbook, "np.sqrt(prev) * beta", "np.sqrt(ab) * beta"),
        q(Epsilon, "table[t]", "table[t - 1]"),
        ddpm(Epsilon, "[[1.0], self.abar[:-1]]", "[self.abar[1:], [0.0]]"),
        posterior(Textbook, "np.append(self.table_dtype(1), self.ab)", "np.append(self.ab[0], self.ab)"),
        q(Textbook, "self.ab[t]", "self.ab[t + 1]"),
        q(Scalar, first_step=0),
        ddim(Epsilon, "np.where(s < 0, 1.0, self.abar[s])", "self.abar[s]"),
        on_linear(ddpm(Textbook, "np.sqrt(a_s) * step_beta", "np.sqrt(a_t) * step_beta", clip=(-1, 1))),
        edited(Ancestral, "self.hat[i]", "self.hat[max(i - 1, 0)]"),
        on_linear(
            ddpm(
                Epsilon,
                "(1 - self.b) ** -0.5",
                "(1 - np.append(self.b[0], self.b[:-1])) ** -0.5",
                "self.b / (1 - self.abar)",
                "np.append(self.b[0], self.b[:-1]) / (1 - self.abar)",
            )
        ),
    ],
    "variance-for-std": [
        q(Textbook, "np.sqrt(1 - ab) * noise", "(1 - ab) * noise"),
        ddpm(Scalar, "math.sqrt(variance) * noise", "variance * noise"),
        own_noise("var * np.random.randn(*x_t.shape)", clip=(-1, 1)),
        own_noise("var * box_muller(x_t.shape)"),
        edited(Ancestral, "np.sqrt(self.betas[i]) * z", "self.betas[i] * z"),
        edited(Loop, "eta * math.sqrt(", "eta * ("),
    ],
    "std-for-variance": [
        posterior(Scalar, "1 / precision", "precision**-0.5"),
        ddim(Textbook, "sigma**2, 0", "sigma, 0"),
        ddpm(Epsilon, "np.exp(0.5 *", "np.exp(0.25 *"),
    ],
    "log-variance-misused": [
        ddpm(Learned, "np.exp(0.5 * log_var)", "np.exp(log_var)"),
        ddpm(
            Epsilon, "np.exp(0.5 * self.get(self.log_var, t, x_t))", "np.sqrt(self.get(self.log_var, t, x_t))"
        ),
        posterior(
            Textbook,
            ", (1 - prev) / (1 - ab) * beta",
            ", np.log(np.maximum((1 - prev) / (1 - ab) * beta, 1e-20))",
        ),
        ddpm(Epsilon, "self.get(self.log_var", "self.get(self.post_var"),
    ],
    "missing-root": [
        q(Epsilon, "self.abar**0.5", "self.abar"),
        ddpm(Textbook, "np.sqrt(step_alpha)", "step_alpha", *LARGE_VARIANCE, clip=(-1, 1)),
        ddim(Textbook, "np.sqrt(a_s) * x0", "a_s * x0"),
        posterior(Textbook, "beta / (1 - ab)", "beta / np.sqrt(1 - ab)"),
        edited(Ancestral, "np.sqrt(1 - self.hat[i])", "(1 - self.hat[i])"),
        edited(Loop, "/ math.sqrt(a)", "/ a", *HIDDEN),
    ],
    "swapped-weights": [
        q(
            Textbook,
            "np.sqrt(ab) * x0 + np.sqrt(1 - ab) * noise",
            "np.sqrt(1 - ab) * x0 + np.sqrt(ab) * noise",
        ),
        ddpm(Textbook, "w0 * x0 + wt * x_t", "wt * x0 + w0 * x_t"),
        on_linear(posterior(Textbook, "c0 * x0 + ct * x_t", "c0 * x_t + ct * x0")),
    ],
    "last-step-noise": [
        ddpm(Textbook, "col(s >= 0, x_t) * ", "", *LARGE_VARIANCE),
        edited(Ancestral, " if i > 0 else 0", ""),
        ddpm(Learned, "col(t > 0, x_t) * ", ""),
        edited(
            Ancestral, "np.random.normal(size=shape).astype(np.float32) if i > 0 else 0", "box_muller(shape)"
        ),
    ],
    "missing-noise": [
        ddpm(Scalar, " + math.sqrt(variance) * noise", ""),
        ddim(Textbook, " + sigma * noise", ""),
        edited(Ancestral, "if i > 0", "if i < 0"),
        ddpm(Epsilon, "col(t, x_t) > 0", "col(t, x_t) > 1"),
        own_noise("0"),
        ddim(Textbook, "+ sigma * noise", "+ col(s != 0, x_t) * sigma * noise"),
        ddim(Textbook, "+ sigma * noise", "+ (eta > 0.25) * sigma * noise"),
        edited(Ancestral, "if i > 0", "if i > 1"),
        on_linear(edited(Loop, "eta * math.sqrt(", "0 * math.sqrt(")),
    ],
    "wrong-noise": [
        ddpm(Epsilon, "std * noise,", "std * noise[:1],"),
        own_noise("np.sqrt(var) * np.random.rand(*x_t.shape)"),
        own_noise("np.sqrt(var) * np.random.randn(*x_t.shape[1:])"),
        own_noise("np.sqrt(var) * np.random.default_rng(0).standard_normal(x_t.shape)"),
        own_noise("np.sqrt(var) * np.random.uniform(-(3**0.5), 3**0.5, x_t.shape)"),
        edited(Loop, "sigma * self.draw(shape)", "sigma * self.draw(shape[1:])"),
        edited(Loop, "self.rng.standard_normal", "np.random.default_rng(7).standard_normal"),
        edited(Ancestral, "np.random.normal(size=shape)", "np.random.RandomState(3).normal(size=shape)"),
        edited(Ancestral, "np.random.randn(*shape)", "np.random.rand(*shape)"),
        edited(Ancestral, "normal(size=shape)", "normal(size=shape[i < 4 :])"),
        edited(Loop, "x = self.draw(shape)", "x = self.draw(shape).clip(-3, 3)"),
        own_noise("np.sqrt(var) * np.random.randn(len(x_t), 1, *x_t.shape[2:])"),
        ddpm(Textbook, "np.sqrt(var) * noise", "np.sqrt(var) * np.random.randn(*x_t.shape)"),
    ],
    "wrong-landing": [
        ddim(Textbook, "self.padded[s + 1]", "self.padded[t]"),
        edited(Loop, "a, b = float", "s = t - total // steps; a, b = float"),
        edited(Loop, "a, b = float", "s = t - 1; a, b = float", *HIDDEN),
        ddpm(Textbook, "step_alpha = a_t / a_s", "step_alpha = col(self.alphas[t], x_t)"),
        on_linear(
            edited(
                Loop, "a, b = float", "s = max(t - total // steps, -1) if steps > 100 else s; a, b = float"
            )
        ),
    ],
    "wrong-label": [
        edited(Loop, "np.full(shape[0], t)", "np.full(shape[0], steps - 1 - i)"),
        edited(Ancestral, "model(x, i)", "model(x, i + 1)"),
        on_linear(edited(Loop, "np.full(shape[0], t)", "steps - 1 - i", "-1, 1)", "None, None)")),
        edited(Loop, "np.full(shape[0], t)", "np.full(shape[0], max(s, 0))"),
    ],
    "bad-timesteps": [
        lists("list(range(0, len(self.betas), len(self.betas) // steps))[::-1]"),
        lists("np.linspace(0, len(self.betas), steps).round()[::-1]"),
        lists("np.arange(steps)[::-1]"),
        lists("np.arange(steps) * (len(self.betas) // steps)"),
        lists("(np.linspace(0, np.sqrt(0.8 * len(self.betas)), steps) ** 2).astype(int)[::-1]"),
        edited(Ancestral, "range(len(self.betas))", "range(len(self.betas) - 1)"),
        on_linear(edited(Loop, TRAILING, "total - steps + i")),
        lists("np.arange(steps)[::-1] * (1000 // steps)"),
        edited(Loop, "total = len(self.table)", "total = min(len(self.table), 1000)"),
        on_linear(edited(Loop, TRAILING, "min(i * round(total / steps), total - 1)")),
        edited(Loop, timesteps=lambda self, steps: (np.arange(steps) * (len(self.table) // steps))[::-1]),
    ],
    "eta-power": [
        ddim(Epsilon, "eta**2", "eta"),
        ddim(Textbook, "sigma = eta *", "sigma = eta**2 *"),
        edited(Loop, "eta * math.sqrt(", "math.sqrt(eta * "),
    ],
    "prediction-mixup": [
        ddpm(Epsilon, conventions=V),
        ddim(
            Textbook,
            "np.sqrt(a) * x_t - np.sqrt(1 - a) * output",
            "np.sqrt(a) * x_t + np.sqrt(1 - a) * output",
            conventions=V,
        ),
        term("v_target", Textbook, "noise - np.sqrt(1 - ab) * x0", "x0 - np.sqrt(1 - ab) * noise"),
        edited(Loop, "x - math.sqrt(1 - a) * eps", "x + math.sqrt(1 - a) * eps"),
        ddim(
            Textbook,
            "x0, eps = output, (x_t - np.sqrt(a) * output) / np.sqrt(1 - a)",
            "x0, eps = output, output",
            conventions=X0,
        ),
    ],
    "linear-variance-mix": [
        ddpm(Learned, "np.exp(0.5 * log_var)", "np.sqrt(fraction * large + (1 - fraction) * small)"),
        on_linear(
            ddpm(
                Learned,
                "fraction * np.log(large) + (1 - fraction) * np.log(small)",
                "np.log(small + fraction * (large - small))",
            )
        ),
    ],
    "wrong-schedule": [
        fixed(np.linspace(1e-4, 0.02, 1000, endpoint=False), "linear"),
        fixed(1e-4 + 0.0199 * (np.arange(1000) // 999), "linear"),
        fixed(cosine(0.02), "cosine"),
        fixed(np.linspace(0.01, 2, 10), "linear"),
    ],
    "low-precision-table": [
        q(Textbook, "ab = col(self.ab[t], x0)", "ab = col(self.ab[t], x0).astype(x0.dtype)", dtypes=HALF),
        ddpm(
            Epsilon,
            "self.abar = np.cumprod(1 - betas)",
            "self.abar = np.cumprod(1 - betas).astype(np.float16).astype(float)",
        ),
        ddim(
            Textbook,
            "x0, eps = self.predict",
            "a_t, a_s = a_t.astype(x_t.dtype), a_s.astype(x_t.dtype); x0, eps = self.predict",
            dtypes=("float32", "float16"),
        ),
    ],
    "guard-epsilon": [
        posterior(Textbook, "/ (1 - ab)", "/ (1 - ab + 1e-5)"),
        ddpm(Epsilon, "self.b / (1 - self.abar) ** 0.5", "self.b / (1 - self.abar + 1e-4) ** 0.5"),
        on_linear(ddim(Textbook, "/ np.sqrt(a), output", "/ (np.sqrt(a) + 1e-5), output")),
        on_linear(posterior(Textbook, "/ (1 - ab)", "/ (1 - ab + 1e-6)")),
        edited(
            Textbook,
            "np.cumprod(self.alphas)",
            "np.cumprod(self.alphas).clip(1e-5)",
            only="q_sample ddim_step",
        ),
    ],
    "not-finite": [
        ddim(Textbook, "np.maximum(1 - a_s - sigma**2, 0)", "1 - a_s - sigma**2", conventions=V),
        posterior(LogSpace, "share = ", "share = before / before * "),
        fixed([0.1, 0.4, 0.7, 1], {"name": "linear", "start": 0.1, "end": 1}, only="ddim_step"),
    ],
    "wrong-broadcast": [
        q(Textbook, "col(self.ab[t], x0)", "self.ab[t]"),
        ddpm(Epsilon, "table[t], x", "table[t[:1]], x"),
        q(Textbook, "col(self.ab[t], x0)", "self.ab[t][:, None]"),
        term("prior_term", CarefulBound, "return row_mean(", "return np.ones(len(x0)) * np.mean("),
    ],
    "mutates-state": [
        q(
            Epsilon,
            "    return self.get(self.abar**0.5",
            "    x0 = x0.__iadd__(1) - 1\n    return self.get(self.abar**0.5",
        ),
        q(Textbook, "ab = col(self.ab[t], x0)", "self.ab *= 0.999; ab = col(self.ab[t], x0)"),
        q(
            Epsilon,
            "return self.get(self.abar**0.5, t, x0)",
            "keep = self.abar; self.abar = keep if x0.itemsize > 2 else keep * 0.99; "
            "return self.get(keep**0.5, t, x0)",
            dtypes=HALF,
        ),
        edited(Textbook, f"return {LIST}", f"self.ab = self.ab**2; return {LIST}", only="q_sample timesteps"),
        edited(
            Ancestral,
            "return x",
            "self.unit = 2; return x",
            unit=1,
            q_sample=lambda self, x0, t, noise: self.unit * Textbook(self.betas).q_sample(x0, t, noise),
        ),
    ],
    "wrong-prior": [
        on_linear(term("prior_term", Bound, "self.ab[-1]", "self.ab[-2]")),
        term("prior_term", CarefulBound, " - last - np.log1p(-last)", ""),
        term("prior_term", Bound, "row_mean(kl)", "0 * row_mean(kl)"),
        term("path_terms", CarefulBound, "log_normal(path[-1], 0, 1)", "0"),
    ],
    "wrong-kl": [
        term(
            "vlb_term",
            Bound,
            "normal_kl(true_mean, true_log, mean, model_log)",
            "normal_kl(mean, model_log, true_mean, true_log)",
        ),
        term("vlb_term", CarefulBound, "kl = CarefulBound", "kl = 2 * CarefulBound"),
        on_linear(
            term("vlb_term", Bound, "normal_kl(true_mean, true_log,", "normal_kl(true_mean, model_log,")
        ),
    ],
    "wrong-loss-weight": [
        term("loss_weight", Bound, "np.minimum", "np.maximum"),
        term("loss_weight", Bound, conventions=V | {"weighting": "min_snr"}),
        term("loss_weight", CarefulBound, conventions={"weighting": "elbo"}),
    ],
    "wrong-decoder": [
        term("vlb_term", CarefulBound, "inner + np.log1p", "np.where(near > 8, 1.02, 1) * inner + np.log1p"),
        term("vlb_term", Bound, "1 / 255", "2 / 255"),
        term("vlb_term", CarefulBound, "0.999", "1.5"),
        term("vlb_term", CarefulBound, "1 / 255", "1 / 256"),
        on_linear(term("vlb_term", Bound, "0.999", "1.5")),
        on_linear(term("vlb_term", Bound, "0.999", "0.99")),
    ],
    "dropped-telescope": [
        term("path_terms", CarefulBound, "ends + remainder + ratios", "ends + ratios"),
        term("path_terms", CarefulBound, " - marginal[1:] + marginal[:-1]", ""),
        term("path_terms", CarefulBound, "remainder = marginal[0] - marginal[-1]", "remainder = 0 * prior"),
        on_linear(term("path_terms", CarefulBound, "ends + remainder + ratios", "ends + ratios")),
    ],
    "wrong-clipping": [
        ddpm(Textbook, "x0, _ = ", "x_t = x_t.clip(-3, 3); x0, _ = "),
        ddim(
            Epsilon,
            "return a * x_t + b * output + c * noise",
            "return (a * x_t + b * output + c * noise).clip(-1, 1)",
        ),
        edited(
            Loop, "eps = model(x, np.full(shape[0], t))", "eps = model(x, np.full(shape[0], t)).clip(-1, 1)"
        ),
    ],
    "wrong-direction": [
        ddim(Textbook, "1 - a_s - sigma**2", "1 - a_s"),
        edited(Loop, "max(1 - b - sigma**2, 0)", "1 - b + sigma**2"),
    ],
    "wrong-ddim-sigma": [
        ddim(
            Textbook,
            "np.sqrt((1 - a_s) / (1 - a_t)) * np.sqrt(1 - a_t / a_s)",
            "np.sqrt((1 - a_s) / (1 - a_t) * (a_s - a_t))",
        ),
        edited(Loop, "(1 - a / b))", "1) * (1 - a / b)"),
    ],
    "noise-ratio-for-std": [
        q(Textbook, "np.sqrt(1 - ab) * noise", "np.sqrt(1 / np.maximum(ab, 1e-30) - 1) * noise"),
        ddpm(Textbook, "(x_t - np.sqrt(1 - a) * output)", "(x_t - np.sqrt(1 / a - 1) * output)"),
        edited(Loop, "math.sqrt(1 - a) * eps", "math.sqrt(1 / a - 1) * eps"),
    ],
    "wrong-noise-level": [
        edited(Loop, "+ sigma * self", "+ 1.001 * sigma * self"),
        edited(Ancestral, "* z", "* z * 0.9"),
    ],
    "wrong-start-scale": [
        edited(Loop, "x = self.draw(shape)", "x = 0.5 * self.draw(shape)"),
        edited(Ancestral, "x = np.random.randn", "x = 1.01 * np.random.randn"),
    ],
    "stops-short": [
        edited(Loop, "[*times[1:], -1]", "[*times[1:], times[-1] // 2]"),
        edited(Loop, "[*times[1:], -1]", "[*times[1:], times[-1]]"),
    ],
    None: [
        ddpm(Textbook, "np.sqrt(var) * noise", "1.001 * np.sqrt(var) * noise"),
        on_linear(ddpm(Epsilon, "std * noise", "0.999 * std * noise")),
        own_noise("np.sqrt(var) * 1.001 * np.random.randn(*x_t.shape)"),
        own_noise("np.sqrt(var) * 1.002 * box_muller(x_t.shape)"),
        edited(Textbook, "    self.padded =", "    self.ab[737:738] *= 1.001\n    self.padded ="),
        ddpm(
            Textbook,
            "var = (1 - a_s) / (1 - a_t) * step_beta",
            "var = np.where(col(t, x_t) > 500, 1, (1 - a_s) / (1 - a_t)) * step_beta",
        ),
        ddpm(Textbook, conventions={"variance": "beta"}),
        edited(
            Textbook,
            "x0, _ = self.predict(x_t, output, a_t)",
            "x0 = self.predict(x_t, output, a_t)[0].clip(-1, 1)",
        ),
        q(Textbook, ".astype(x0.dtype)", ".astype(np.float32)", dtypes=("float64",)),
    ],
}
