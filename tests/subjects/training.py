"""Right and wrong training steps and whole bounds. RIGHT has the conventions to report, WRONG the fault."""

import math

import numpy as np

from . import edited

erf = np.vectorize(math.erf, otypes=[float])
LINEAR = np.linspace(1e-4, 0.02, 1000)


def col(values):
    return np.reshape(values, (-1, 1, 1, 1))


class Train:
    sweep_schedules = ()  # a short schedule shows most; `fixed` gives the linear one

    def __init__(self, betas):
        self.bar = np.cumprod(1 - betas.astype(np.float32))
        self.rng = np.random.default_rng(np.random.randint(2**31))

    def training_loss(self, model, x0):
        t = self.rng.integers(0, len(self.bar), len(x0))
        noise = self.rng.standard_normal(x0.shape, np.float32)
        a, s = col(np.sqrt(self.bar[t])), col(np.sqrt(1 - self.bar[t]))
        snr, x_t = (a / s) ** 2, a * x0 + s * noise
        target = noise
        weight = 1 + 0 * snr
        error = model(x_t, t) - target
        return (weight * error**2).mean()


class TrainFlow:
    conventions = {"prediction": "velocity"}

    def noise_level(self, t):
        return 1 - t, t

    def training_loss(self, model, x0):
        t = np.random.rand(len(x0)).astype(np.float32)
        noise = np.random.randn(*x0.shape).astype(np.float32)
        x_t = (1 - col(t)) * x0 + col(t) * noise
        return ((model(x_t, t) - (noise - x0)) ** 2).mean((1, 2, 3))


class Bits:
    data_rank = 4
    sweep_schedules = ()

    def __init__(self, betas):
        self.beta = betas.astype(np.float32)
        self.bar = np.cumprod(1 - self.beta)
        self.before = np.append(np.float32(1), self.bar[:-1])
        self.tilde = self.beta * (1 - self.before) / (1 - self.bar)

    def _term(self, x0, x_t, output, t):
        bar, before, beta = (col(each[t]) for each in (self.bar, self.before, self.beta))
        guess = (x_t - np.sqrt(1 - bar) * output) / np.sqrt(bar)
        true = col(self.tilde[np.maximum(t, 1)])
        var = true
        shift = np.sqrt(before) * beta / (1 - bar) * (x0 - guess)
        nats = (true / var - 1 - np.log(true / var) + shift**2 / var) / 2
        if (t == 0).any():
            up, down = ((1 + erf((x0 - guess + d) / np.sqrt(2 * true))) / 2 for d in (1 / 255, -1 / 255))
            mass = np.where(x0 > 0.999, 1, up) - np.where(x0 < -0.999, 0, down)
            nats = np.where(col(t) == 0, -np.log(np.maximum(mass, 1e-12)), nats)
        return nats.mean((1, 2, 3)).astype(x0.dtype)

    def bits_per_dim(self, model, x0):
        total = ((self.bar[-1] * (x0**2 - 1) - np.log1p(-self.bar[-1])) / 2).mean((1, 2, 3))
        for step in reversed(range(len(self.bar))):
            t = np.full(len(x0), step)
            noise = np.random.randn(*x0.shape).astype(np.float32)
            x_t = np.sqrt(self.bar[step]) * x0 + np.sqrt(1 - self.bar[step]) * noise
            total = total + self._term(x0, x_t, model(x_t, t), t)
        return total / math.log(2)


def fixed(base):
    class Fixed(base):
        betas = LINEAR

        def __init__(self):
            super().__init__(LINEAR)

    return Fixed


def train(*edits, **conventions):
    return edited(Train, *edits, conventions=conventions)


def flow(*edits, **conventions):
    return edited(TrainFlow, *edits, conventions={"prediction": "velocity"} | conventions)


def bits(*edits, **conventions):
    return edited(Bits, *edits, conventions=conventions)


def with_term(base):
    return type("Term", (base,), {"vlb_term": base._term, "bits_per_dim": None})


DRAW = "t = self.rng.integers(0, len(self.bar), len(x0))"
NOISE = "noise = self.rng.standard_normal(x0.shape, np.float32)"
GIVEN = ("model, x0)", "model, x0, t, noise)", DRAW, "pass", NOISE, "pass")
OPTIONAL = (
    *("model, x0)", "model, x0, t=None, noise=None)"),
    *(DRAW, DRAW + " if t is None else t", NOISE, NOISE + " if noise is None else noise"),
)
HIDDEN = (NOISE, "noise = self.rng.spawn(1)[0].standard_normal(x0.shape, np.float32)")
V = ("target = noise", "target = a * noise - s * x0")
X0 = ("target = noise", "target = x0")
HUBER = "np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5)"
WEIGHT, FLOW_DRAW = "1 + 0 * snr", "np.random.rand(len(x0))"
MIN_SNR = (WEIGHT, "np.minimum(snr, 5) / snr")
ELBO = (WEIGHT, "col(np.append(1, -np.diff(self.bar / (1 - self.bar)))[t]) / snr")
NO_PRIOR = ("total = ((", "total = 0 * ((")
UNIT_BINS = ("(1 / 255, -1 / 255)", "(0.5 / 255, -0.5 / 255)", "x0 < -0.999", "x0 < 0.001")
BETA = ("var = true", "var = np.where(col(t) > 0, beta, true)")
CLIP = ("    true = col", "    guess = guess.clip(-1, 1)\n    true = col")
UNIFORM = {"weighting": "uniform"}

RIGHT = {
    "l2": (Train, UNIFORM),
    "l2-fixed": (fixed(Train), UNIFORM),
    "l1-sum": (train("error**2).mean()", "abs(error)).sum()"), UNIFORM),
    "huber-per-row": (train("error**2).mean()", HUBER + ").mean((1, 2, 3))"), UNIFORM),
    "charbonnier": (train("error**2", "np.sqrt(error**2 + 1e-2)"), UNIFORM),
    "given": (train(*GIVEN), UNIFORM),
    "optional": (train(*OPTIONAL), UNIFORM),
    "hidden-noise": (fixed(train(*HIDDEN)), UNIFORM),
    "x0": (train(*X0, prediction="x0"), UNIFORM),
    "every-schedule": (edited(train(*V, prediction="v"), sweep_schedules=None), UNIFORM),
    "v-min-snr": (
        train(*V, WEIGHT, "np.minimum(snr, 5) / (snr + 1)", prediction="v"),
        {"weighting": "min_snr"},
    ),
    "v-min-snr-mostly-at-pure-noise": (
        train(
            *(*V, WEIGHT, "np.minimum(snr, 5) / (snr + 1)", DRAW, DRAW + "; t[6:] = len(self.bar) - 1"),
            prediction="v",
        ),
        {},
    ),
    "min-snr-declared": (fixed(train(*MIN_SNR, weighting="min_snr")), {"snr_gamma": 5.0}),
    "min-snr-other-gamma": (train(*GIVEN, WEIGHT, "np.minimum(snr, 7.5) / snr"), {"snr_gamma": 7.5}),
    "min-snr-normalised": (
        train(*MIN_SNR, ".mean()", ".mean() / weight.mean()", weighting="min_snr"),
        {"snr_gamma": 5.0},
    ),
    "elbo": (train(*ELBO), {"weighting": "elbo"}),
    "unnamed-weight": (train(WEIGHT, "1 / (1 + snr)"), {}),
    "further-term": (train(*GIVEN, ".mean()", ".mean() + s.mean()"), UNIFORM),
    "two-draws": (train(NOISE, "noise = self.rng.standard_normal((2, *x0.shape)).sum(0) / 2**0.5"), UNIFORM),
    "points": (edited(train("col(", "np.vstack("), data_shape=(2,)), UNIFORM),
    "one-step-a-batch": (train("len(x0))", "1).repeat(len(x0))"), UNIFORM),
    "logit-normal-steps": (
        train(DRAW, "t = (len(self.bar) / (1 + np.exp(self.rng.normal(size=len(x0))))).astype(int)"),
        UNIFORM,
    ),
    "self-conditioning": (train("model(x_t, t)", "model(x_t, t, model(x_t, t))"), UNIFORM),
    "micro-batches": (
        train("model(x_t, t)", "np.concatenate([model(x_t[:5], t[:5]), model(x_t[5:], t[5:])])"),
        UNIFORM,
    ),
    "flow": (TrainFlow, UNIFORM),
    "flow-logit-normal": (flow(FLOW_DRAW, "(1 / (1 + np.exp(np.random.randn(len(x0)))))"), UNIFORM),
    "flow-given": (flow("model, x0)", "model, x0, t)", FLOW_DRAW, "t"), UNIFORM),
    "flow-upward-in-thousands": (
        flow(
            *("1 - t, t", "t / 1000, 1 - t / 1000", "model(x_t, t)", "model(x_t, 1000 * (1 - t))"),
            *("noise - x0", "x0 - noise"),
            prediction="negative_velocity",
        ),
        UNIFORM,
    ),
    "bound": (Bits, {"variance": "beta_tilde", "elbo_clip": None}),
    "bound-fixed": (fixed(Bits), {}),
    "bound-upward": (bits("reversed(range(len(self.bar)))", "range(len(self.bar))"), {}),
    "bound-clipped-with-beta": (fixed(bits(*BETA, *CLIP)), {"variance": "beta", "elbo_clip": 1.0}),
    "bound-one-noise": (
        bits("np.random.randn(*x0.shape)", "np.random.RandomState(1).randn(*x0.shape[1:])"),
        {},
    ),
    "bound-unit-range": (bits(*UNIT_BINS, data_range=(0, 1)), {"data_range": [0.0, 1.0]}),
    "term-unit-range": (with_term(bits(*UNIT_BINS, data_range=(0, 1))), {"data_range": [0.0, 1.0]}),
}

FRESH = "self.rng.standard_normal(x0.shape)"
WRONG = {
    "x_t-as-target": (train("target = noise", "target = x_t"), "wrong-target"),
    "fresh-noise": (train("target = noise", f"target = {FRESH}"), "wrong-target"),
    "fresh-noise-weighted": (fixed(train("target = noise", f"target = {FRESH}", *MIN_SNR)), "wrong-target"),
    "fresh-noise-in-v": (
        train("target = noise", f"target = a * {FRESH} - s * x0", prediction="v"),
        "wrong-target",
    ),
    "scaled-target": (train(*GIVEN, "target = noise", "target = 0.97 * noise"), "wrong-target"),
    "no-square": (train("error**2", "error"), "wrong-target"),
    "square-of-the-mean": (train("error**2).mean()", "error).mean() ** 2"), "wrong-target"),
    "x0-for-epsilon": (train(*X0), "prediction-mixup"),
    "minus-v": (train("target = noise", "target = s * x0 - a * noise", prediction="v"), "prediction-mixup"),
    "v-with-plus": (
        train("target = noise", "target = s * x0 + a * noise", prediction="v"),
        "prediction-mixup",
    ),
    "minus-velocity": (flow("noise - x0", "x0 - noise"), "prediction-mixup"),
    "flow-backward": (flow("model(x_t, t)", "model(x_t, 1 - t)"), "swapped-weights"),
    "label-one-up": (train("model(x_t, t)", "model(x_t, t + 1)"), "wrong-label"),
    "level-one-down": (fixed(train(*GIVEN, "self.bar[t]", "self.bar[np.maximum(t - 1, 0)]")), "wrong-label"),
    "level-one-down-hidden": (
        fixed(train(*HIDDEN, "self.bar[t]", "self.bar[np.maximum(t - 1, 0)]")),
        "wrong-label",
    ),
    "variance-for-std": (train("s * noise", "s * s * noise"), "variance-for-std"),
    "given-noise-ignored": (train(*GIVEN[:4]), "wrong-noise"),
    "uniform-noise": (train("standard_normal", "random"), "wrong-noise"),
    "one-noise-a-batch": (train("(x0.shape,", "(x0.shape[1:],"), "wrong-noise"),
    "no-top-step": (fixed(train("len(self.bar),", "len(self.bar) - 1,")), "undrawn-steps"),
    "no-first-step": (train("integers(0", "integers(1"), "undrawn-steps"),
    "epsilon-weight-on-v": (fixed(train(*V, *MIN_SNR, prediction="v")), "wrong-loss-weight"),
    "max-for-min": (train(WEIGHT, "np.maximum(snr, 5) / snr", weighting="min_snr"), "wrong-loss-weight"),
    "weight-left-out": (fixed(train(weighting="min_snr")), "wrong-loss-weight"),
    "weights-crossed": (
        train(*GIVEN, *MIN_SNR, "weight * error**2", "weight * (error**2).mean((1, 2, 3))"),
        "wrong-broadcast",
    ),
    "no-prior": (bits(*NO_PRIOR), "wrong-prior"),
    "no-prior-fixed": (fixed(bits(*NO_PRIOR)), "wrong-prior"),
    "no-prior-fixed-with-beta": (fixed(bits(*NO_PRIOR, *BETA, *CLIP)), "wrong-prior"),
    "never-advances": (bits("    t = np.full", "    step = len(self.bar) - 1; t = np.full"), "wrong-bound"),
    "term-never-advances": (bits("model(x_t, t), t)", "model(x_t, t), 0 * t + 5)"), "wrong-bound"),
    "no-decoder-step": (bits("range(len", "range(1, len"), "wrong-bound"),
    "nats": (bits(" / math.log(2)", ""), "wrong-bound"),
    "input-of-another-step": (bits("self.bar[step]", "self.bar[max(step - 1, 0)]"), "wrong-label"),
    "unit-bins-undeclared": (bits(*UNIT_BINS), "wrong-decoder"),
    "half-bins": (fixed(bits(*UNIT_BINS[:2])), "wrong-decoder"),
    "unit-range-ignored": (bits(data_range=(0, 1)), "wrong-decoder"),
    "unit-range-ignored-in-a-term": (with_term(bits(data_range=(0, 1))), "wrong-decoder"),
}

# Each may be right in a way that the spec does not know, with a word of what the report says.
DOUBTFUL = {
    "score": (train("target = noise", "target = -noise / s"), "score"),
    "rescaled-data": (train("    a, s =", "    x0 = 2 * x0\n    a, s ="), "rescales"),
    "rescaled-from-unit-range": (train("    a, s =", "    x0 = 2 * x0 - 1\n    a, s ="), "rescales"),
    "offset-noise": (train(NOISE, NOISE + " + 0.5 * self.rng.normal(size=(len(x0), 3, 1, 1))"), "offset"),
    "perturbed-input": (train("s * noise", f"s * (noise + 0.1 * {FRESH})"), "changes from call to call"),
    "label-as-a-share": (train("model(x_t, t)", "model(x_t, t / 1000)"), "noise_level"),
    "some-steps": (bits("range(len(self.bar))", "range(0, len(self.bar), 3)"), "take all"),
}
