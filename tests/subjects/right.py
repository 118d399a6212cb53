"""Correct subjects, each with the conventions that the report must name."""

import numpy as np

from . import edited
from .styles import (
    Ancestral,
    Bound,
    CarefulBound,
    Epsilon,
    Learned,
    LogSpace,
    Loop,
    Scalar,
    Textbook,
    exact_cdf,
)

HALF = ("float32", "float16", "bfloat16")
V, X0 = {"prediction": "v"}, {"prediction": "x0"}
STEPS = "ddpm_step ddim_step"
LIST = "(np.arange(steps) * (len(self.betas) // steps))[::-1]"
OWN_NOISE = ("t, s, noise)", "t, s)", "np.sqrt(var) * noise")
LARGE_VARIANCE = ("var = (1 - a_s) / (1 - a_t) * step_beta", "var = step_beta")
THRESHOLD = (
    "x0 = np.clip(x0, *self.clip)",
    "q = np.quantile(abs(x0).reshape(len(x0), -1), 0.995, axis=1); q = col(np.clip(q, *self.clip), x0); "
    "x0 = np.clip(x0, -q, q) / q",
)


def refusing(code):
    """A spacing that refuses the N that it cannot serve."""
    body = f"total = len(self.betas); i = np.arange(steps); found = ({code}).astype(int)[::-1]\n"
    body += "    if len(set(found)) < steps or found[0] >= total: raise ValueError('no such list')\n"
    body += "    return found"
    return edited(Textbook, f"return {LIST}", body, only="timesteps")


def fixed(betas, name, base=Textbook, only="q_sample"):
    class Fixed(edited(base, only=only)):
        conventions = {"schedule": name}

        def __init__(self):
            self.betas = np.asarray(betas, dtype=np.float64)
            super().__init__(self.betas)

    return Fixed


def cosine(cap, total=1000, dtype=np.float64):
    f = np.cos((np.arange(total + 1, dtype=dtype) / total + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.minimum(1 - f[1:] / f[:-1], cap)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _zero_snr(betas):
    root = np.sqrt(np.cumprod(1 - betas.astype(np.float32)))
    bar = ((root - root[-1]) * root[0] / (root[0] - root[-1])) ** 2
    return 1 - bar / np.append(np.float32(1), bar[:-1])


_SD = np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2
_SIGNAL = _sigmoid(3) - _sigmoid(np.linspace(-3, 3, 1001))

RIGHT = {
    "textbook-float32": (
        Textbook,
        {"variance": "beta_tilde", "clip": None, "spacing": "leading", "offset": 0},
    ),
    "textbook-float64-tables": (edited(Textbook, table_dtype=np.float64, dtypes=("float64", *HALF)), {}),
    "textbook-v-half-precision": (edited(Textbook, conventions=V, dtypes=HALF), {}),
    "textbook-x0": (edited(Textbook, conventions=X0, only=STEPS), {}),
    "tables-through-logarithms": (
        edited(Textbook, "np.cumprod(self.alphas)", "np.exp(np.cumsum(np.log(self.alphas)))"),
        {},
    ),
    "tables-by-pairwise-sums": (
        edited(
            Textbook,
            "np.cumprod(self.alphas)",
            "np.exp([np.log1p(-self.betas[: i + 1]).sum() for i in range(len(betas))])",
        ),
        {},
    ),
    "guard-within-rounding": (edited(Textbook, "/ (1 - ab)", "/ (1 - ab + 1e-8)", only="q_posterior"), {}),
    "epsilon-form-in-every-dtype": (edited(Epsilon, dtypes=("float64", *HALF)), {"final_alpha_bar": "one"}),
    "log-space-from-alpha-bars": (LogSpace, {}),
    "completed-square-from-one": (Scalar, {}),
    "wider-results": (edited(Textbook, ".astype(x0.dtype)", "", table_dtype=np.float64, only="q_sample"), {}),
    "variance-beta": (edited(Textbook, *LARGE_VARIANCE, only="ddpm_step"), {"variance": "beta"}),
    "variance-beta-barely-apart": (
        edited(
            fixed(
                [0.95, 0.95],
                {"name": "linear", "start": 0.95, "end": 0.95},
                edited(Textbook, *LARGE_VARIANCE),
                "ddpm_step",
            ),
            dtypes=("bfloat16",),
            conventions=V,
        ),
        {},
    ),
    "variance-learned-range": (edited(Learned, only="ddpm_step"), {"variance": "learned_range"}),
    "variance-learned": (
        edited(Learned, "np.exp(0.5 * log_var)", "np.sqrt(fraction)", only="ddpm_step"),
        {"variance": "learned"},
    ),
    "first-variance-clipped": (
        edited(Scalar, "return x0, 0.0", "return x0, self.q_posterior(x0, x_t, 2)[1]", only="q_posterior"),
        {"first_variance": "beta_tilde_2"},
    ),
    "final-alpha-bar-first": (
        edited(
            Epsilon, "np.where(s < 0, 1.0, self.abar[s])", "self.abar[np.maximum(s, 0)]", only="ddim_step"
        ),
        {"final_alpha_bar": "first"},
    ),
    "clip-rederived": (
        edited(Textbook, clip=(-1, 1), only=STEPS),
        {"clip": 1.0, "clipped_epsilon": "rederived"},
    ),
    "clip-kept": (
        edited(
            Textbook,
            "eps = (x_t - np.sqrt(a) * x0) / np.sqrt(1 - a)\n",
            "\n",
            clip=(-1, 1),
            conventions=V,
            only=STEPS,
        ),
        {"clip": 1.0, "clipped_epsilon": "kept"},
    ),
    "clip-wide": (edited(Textbook, clip=(-4.5, 4.5), only=STEPS), {"clip": 4.5}),
    "clip-wide-on-two-steps": (
        edited(
            fixed([0.6, 1], {"name": "linear", "start": 0.6, "end": 1}, only="ddpm_step"),
            clip=(-3, 3),
            dtypes=("bfloat16",),
            conventions=V,
        ),
        {"clip": 3.0},
    ),
    "clip-unit-interval": (edited(Textbook, clip=(0, 1), only="ddim_step"), {"clip": [0.0, 1.0]}),
    "clip-dynamic": (
        edited(Textbook, *THRESHOLD, clip=(1, None), only=STEPS),
        {"clip": "dynamic", "dynamic_max": None},
    ),
    "clip-dynamic-capped": (
        edited(Textbook, *THRESHOLD, clip=(1, 1.5), only="ddpm_step"),
        {"clip": "dynamic", "dynamic_max": 1.5},
    ),
    "eta-on-variance": (
        edited(Epsilon, "eta**2", "eta", conventions={"eta": "variance"}, only="ddim_step"),
        {"eta": "variance"},
    ),
    "spacing-offset": (refusing("i * (total // steps) + 1"), {"spacing": "leading", "offset": 1}),
    "spacing-trailing": (
        refusing("np.round((i + 1) * total / steps) - 1"),
        {"spacing": "trailing", "rounding": "rounded"},
    ),
    "spacing-linspace": (
        refusing("np.linspace(0, total - 1, steps).round()"),
        {"spacing": "linspace", "rounding": "rounded"},
    ),
    "spacing-linspace-truncated": (
        refusing("np.linspace(0, total - 1, steps)"),
        {"spacing": "linspace", "rounding": "truncated"},
    ),
    "spacing-quadratic": (
        refusing("np.linspace(0, np.sqrt(0.8 * total), steps) ** 2"),
        {"spacing": "quadratic"},
    ),
    "own-noise": (
        edited(Textbook, *OWN_NOISE, "np.sqrt(var) * np.random.randn(*x_t.shape)", only="ddpm_step"),
        {},
    ),
    "own-noise-subtracted": (
        edited(
            Textbook,
            *OWN_NOISE,
            "np.random.default_rng(np.random.randint(2**31)).normal(0, 1, x_t.shape) * -np.sqrt(var)",
            only="ddpm_step",
        ),
        {},
    ),
    "own-noise-hidden": (
        edited(Textbook, *OWN_NOISE, "np.sqrt(var) * box_muller(x_t.shape)", clip=(-1, 1), only="ddpm_step"),
        {"clip": 1.0},
    ),
    "loop": (Loop, {"clip": 1.0, "clipped_epsilon": "kept", "spacing": "trailing"}),
    "loop-hidden-noise": (edited(Loop, "self.rng.standard_normal", "box_muller"), {"clip": 1.0}),
    "loop-ancestral": (Ancestral, {"sampler": "ddpm", "variance": "beta"}),
    "loop-ancestral-hidden-noise": (
        edited(Ancestral, "np.random.normal(size=shape)", "box_muller(shape)"),
        {"sampler": "ddpm", "variance": "beta"},
    ),
    "loop-final-clamp": (edited(Ancestral, "return x", "return x.clip(-1, 1)"), {"final_clip": 1.0}),
    "elbo-cancelling": (
        edited(Bound, only="prior_term vlb_term loss_weight"),
        {
            "units": "bits",
            "cdf": "tanh",
            "bin_floor": 1e-12,
            "decoder_variance": "beta_tilde_2",
            "variance": "beta",
        },
    ),
    "elbo-exact-cdf-with-floor": (
        edited(Bound, cdf=exact_cdf, only="vlb_term"),
        {"cdf": "exact", "bin_floor": 1e-12},
    ),
    "elbo-clipped": (edited(Bound, clip=(-1, 1), only="vlb_term"), {"elbo_clip": 1.0, "bin_floor": 1e-12}),
    "elbo-float32-tails-that-underflow": (
        edited(Bound, "np.maximum(mass, 1e-12)", "mass", cdf=exact_cdf, only="vlb_term"),
        {"cdf": "exact", "bin_floor": None},
    ),
    "elbo-variance-floor": (
        edited(Bound, "== 0, true_log,", "== 0, np.float32(math.log(1e-20)),", only="vlb_term"),
        {"decoder_variance": "floor"},
    ),
    "elbo-half-precision": (edited(Bound, dtypes=HALF[:2], only="prior_term vlb_term"), {}),
    "elbo-careful": (
        edited(CarefulBound, only="prior_term vlb_term loss_weight path_terms"),
        {"units": "nats", "cdf": "exact", "bin_floor": None, "decoder_variance": "beta_1"},
    ),
    "elbo-float32-paths": (
        edited(CarefulBound, table_dtype=np.float32, dtypes=("float32",), only="path_terms loss_weight"),
        {},
    ),
    "elbo-gaussian-decoder": (
        edited(
            CarefulBound,
            "inner + np.log1p(-np.exp(outer - inner))",
            "log_normal(x0[..., None], output[..., None], self.betas[0])",
            conventions=X0 | {"decoder": "gaussian"},
            only="vlb_term",
        ),
        {"decoder": "gaussian"},
    ),
    "schedule-linear": (fixed(np.linspace(1e-4, 0.02, 1000), "linear", only=None), {}),
    "schedule-linear-with-elbo": (
        fixed(np.linspace(1e-4, 0.02, 1000), "linear", Bound, "prior_term vlb_term"),
        {"units": "bits"},
    ),
    "schedule-linear-scaled-ends": (
        fixed(np.linspace(4e-4, 0.08, 250), "linear"),
        {"schedule": {"name": "linear", "start": 4e-4, "end": 0.08}},
    ),
    "schedule-linear-in-root": (
        fixed(_SD, "linear"),
        {"schedule": {"name": "scaled_linear", "start": 0.00085, "end": 0.012}},
    ),
    "schedule-constant-through-logarithms": (
        fixed(
            np.full(100, 0.18240615),
            {"name": "linear", "start": 0.18240615, "end": 0.18240615},
            edited(Textbook, "np.cumprod(self.alphas)", "np.exp(np.cumsum(np.log1p(-self.betas)))"),
        ),
        {},
    ),
    "schedule-own-ends": (
        fixed(np.linspace(1e-3, 0.1, 50), {"name": "linear", "start": 1e-3, "end": 0.1}),
        {},
    ),
    "schedule-cosine-float32": (
        fixed(cosine(0.999, dtype=np.float32), "cosine"),
        {"schedule": {"name": "cosine", "shift": 0.008, "max_beta": 0.999}},
    ),
    "schedule-cosine-other-cap": (
        fixed(cosine(0.9999), "cosine"),
        {"schedule": {"name": "cosine", "shift": 0.008, "max_beta": 0.9999}},
    ),
    "clip-dynamic-on-a-fixed-schedule": (
        fixed(
            np.linspace(1e-4, 0.02, 1000),
            "linear",
            edited(Textbook, THRESHOLD[0], THRESHOLD[1].replace("0.995", "0.99"), clip=(1, 3)),
            STEPS,
        ),
        {"clip": "dynamic", "dynamic_quantile": 0.99, "dynamic_max": 3.0},
    ),
    "loop-two-ranges": (
        edited(Loop, "-1, 1)", "-2, 2)", "return x", "return x.clip(-1, 1)"),
        {"clip": 2.0, "final_clip": 1.0},
    ),
    "loop-final-unit-interval": (
        edited(Ancestral, "return x", "return x.clip(0, 1)"),
        {"final_clip": [0.0, 1.0]},
    ),
    "elbo-clipped-wide": (edited(Bound, clip=(-2, 2), only="vlb_term"), {"elbo_clip": 2.0}),
    "elbo-other-gamma": (edited(Bound, "snr, 5", "snr, 0.5", only="loss_weight"), {"snr_gamma": 0.5}),
    "elbo-float32-at-4000-steps": (
        fixed(cosine(0.999, 4000), "cosine", Bound, "vlb_term"),
        {"elbo_clip": None},
    ),
    "elbo-float32-at-a-tiny-beta": (
        fixed(
            np.linspace(1e-6, 0.01, 1000), {"name": "linear", "start": 1e-6, "end": 0.01}, Bound, "vlb_term"
        ),
        {"elbo_clip": None},
    ),
    "schedule-sigmoid-in-beta": (fixed(1e-4 + 0.0199 * _sigmoid(np.linspace(-6, 6, 1000)), "sigmoid"), {}),
    "schedule-sigmoid-in-alpha-bar": (
        fixed(np.minimum(1 - _SIGNAL[1:] / _SIGNAL[:-1], 0.999), "sigmoid"),
        {"schedule": {"name": "sigmoid_alpha_bar", "span": 3.0, "max_beta": 0.999}},
    ),
    "schedule-zero-terminal-snr": (
        edited(
            fixed(_zero_snr(_SD), "scaled_linear", only=None), conventions=V | {"schedule": "scaled_linear"}
        ),
        {"schedule": {"name": "scaled_linear", "start": 0.00085, "end": 0.012, "zero_terminal_snr": True}},
    ),
}
