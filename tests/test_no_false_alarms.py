"""Correct subjects, generated: any schedule, algebraic form and precision must conform."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from subjects import edited, samplers
from subjects.right import cosine
from subjects.styles import box_muller, col

import alphabar
from alphabar.conformance.dtypes import DTYPES


def doubling_scan(alphas):
    """The product as a GPU takes it, with no partial result shared between neighbours."""
    result, shift = alphas.copy(), 1
    while shift < len(result):
        result[shift:] = result[shift:] * result[:-shift]
        shift *= 2
    return result


PRODUCTS = {
    "running": lambda betas: np.cumprod(1 - betas),
    "logarithms": lambda betas: np.exp(np.cumsum(np.log1p(-betas))),
    "doubling": lambda betas: doubling_scan(1 - betas),
    "wider": lambda betas: np.cumprod(1 - betas.astype(np.float64)).astype(betas.dtype),
}


@st.composite
def schedules(draw):
    total = draw(st.one_of(st.integers(2, 40), st.sampled_from([100, 250, 1000])))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    top = min(draw(st.floats(0.5, 30)) / total, 0.95)
    bottom = min(draw(st.sampled_from([1e-5, 1e-4, 1e-2])), top / 2)
    betas = {
        "linear": np.linspace(bottom, top, total),
        "constant": np.full(total, top),
        "uneven": random.uniform(bottom, top, total),
        "scattered": np.exp(random.uniform(np.log(bottom), np.log(top), total)),
        "cosine": cosine(0.999, total),
    }[draw(st.sampled_from(["linear", "constant", "uneven", "scattered", "cosine"]))]
    if draw(st.integers(0, 4)) == 0:
        betas[-1] = 1
    return betas


@dataclass
class Style:
    table_dtype: type
    product: str
    beta_from_ratio: bool
    mean_form: str
    log_variance: bool
    rounds_weights: bool  # and then computes in the data's dtype, however narrow
    dtype: str
    prediction: str
    variance: str
    clip: float | None
    noise: str
    methods: str
    spacing: str
    steps: int
    guidance: float


styles = st.builds(
    Style,
    table_dtype=st.sampled_from([np.float32, np.float64]),
    product=st.sampled_from(list(PRODUCTS)),
    beta_from_ratio=st.booleans(),
    mean_form=st.sampled_from(["x0", "epsilon", "ddim", "gain", "precision"]),
    log_variance=st.booleans(),
    rounds_weights=st.booleans(),
    dtype=st.sampled_from(list(DTYPES)),
    prediction=st.sampled_from(["epsilon", "x0", "v"]),
    variance=st.sampled_from(["beta_tilde", "beta"]),
    clip=st.sampled_from([None, None, 1.0, 3.0]),
    noise=st.sampled_from(["given"] * 12 + ["own"] * 6 + ["hidden"]),
    methods=st.sampled_from(["steps", "steps", "ddpm loop", "ddim loop", "elbo"]),
    spacing=st.sampled_from(["leading", "trailing", "linspace"]),
    steps=st.integers(1, 40),
    guidance=st.sampled_from([1.0, 1.0, 7.5]),
)


def subject_of(schedule, style):
    class Generated:
        dtypes = (style.dtype,)
        conventions = {"prediction": style.prediction}

        def __init__(self):
            self.betas = schedule.astype(style.table_dtype)
            self.ab = np.append(style.table_dtype(1), PRODUCTS[style.product](self.betas))

        def mix(self, *pairs):
            weights = [col(w, x).astype(x.dtype) if style.rounds_weights else col(w, x) for w, x in pairs]
            return sum(
                (w * x for w, (_, x) in zip(weights[1:], pairs[1:], strict=True)), weights[0] * pairs[0][1]
            )

        def levels(self, t, s):
            a, b = self.ab[t + 1], self.ab[s + 1]
            beta = 1 - a / b if style.beta_from_ratio else np.where(t - s == 1, self.betas[t], 1 - a / b)
            alpha = a / b if style.beta_from_ratio else np.where(t - s == 1, 1 - self.betas[t], a / b)
            return a, b, alpha, beta, (1 - b) * beta / (1 - a)

        def epsilon(self, a, x_t, x0):
            return self.mix((1 / np.sqrt(1 - a), x_t), (-np.sqrt(a / (1 - a)), x0))

        def x0(self, a, x_t, output):
            if style.prediction == "epsilon":
                output = self.mix((1 / np.sqrt(a), x_t), (-np.sqrt((1 - a) / a), output))
            elif style.prediction == "v":
                output = self.mix((np.sqrt(a), x_t), (-np.sqrt(1 - a), output))
            return output if style.clip is None else output.clip(-style.clip, style.clip)

        def mean(self, x0, x_t, t, s):
            a, b, alpha, beta, tilde = self.levels(t, s)
            plain = self.mix((np.sqrt(b) * beta / (1 - a), x0), (np.sqrt(alpha) * (1 - b) / (1 - a), x_t))
            if style.mean_form == "epsilon":
                other = self.mix(
                    (alpha**-0.5, x_t), (-beta / np.sqrt(alpha * (1 - a)), self.epsilon(a, x_t, x0))
                )
                return np.where(col(alpha, x0) > 1e-4, other, plain)
            if style.mean_form == "ddim":
                return self.mix(
                    (np.sqrt(b), x0), (np.sqrt(np.maximum(1 - b - tilde, 0)), self.epsilon(a, x_t, x0))
                )
            if style.mean_form == "gain":
                gain = np.sqrt(alpha) * (1 - b) / (1 - a)
                return self.mix((np.sqrt(b) - gain * np.sqrt(a), x0), (gain, x_t))
            if style.mean_form == "precision":
                precision = alpha / beta + 1 / (1 - b)
                other = self.mix(
                    (np.sqrt(b) / (1 - b) / precision, x0), (np.sqrt(alpha) / beta / precision, x_t)
                )
                return np.where(col(s, x0) >= 0, other, x0)
            return plain

        def q_sample(self, x0, t, noise):
            return self.mix((np.sqrt(self.ab[t + 1]), x0), (np.sqrt(1 - self.ab[t + 1]), noise)).astype(
                x0.dtype
            )

        def q_posterior(self, x0, x_t, t):
            return self.mean(x0, x_t, t, t - 1).astype(x0.dtype), self.levels(t, t - 1)[4]

        def ddpm_step(self, x_t, output, t, s, noise):
            a, _, _, beta, tilde = self.levels(t, s)
            variance = beta if style.variance == "beta" else tilde
            std = np.exp(np.log(variance).astype(x_t.dtype) / 2) if style.log_variance else np.sqrt(variance)
            mean = self.mean(self.x0(a, x_t, output), x_t, t, s)
            return (mean + self.mix((np.where(s >= 0, std, 0 * std), noise))).astype(x_t.dtype)

        def ddim_step(self, x_t, output, t, s, eta, noise):
            a, b, _, _, tilde = self.levels(t, s)
            x0, variance = self.x0(a, x_t, output), eta**2 * tilde
            direction = np.sqrt(np.maximum(1 - b - variance, 0))
            return self.mix(
                (np.sqrt(b), x0), (direction, self.epsilon(a, x_t, x0)), (np.sqrt(variance), noise)
            ).astype(x_t.dtype)

    class OwnNoise(Generated):
        def ddpm_step(self, x_t, output, t, s):
            noise = np.random.standard_normal(x_t.shape) if style.noise == "own" else box_muller(x_t.shape)
            return super().ddpm_step(x_t, output, t, s, noise.astype(x_t.dtype))

    def draw(shape):
        return (box_muller(shape) if style.noise == "hidden" else np.random.standard_normal(shape)).astype(
            dtype
        )

    class Loop(Generated):
        q_sample = q_posterior = ddpm_step = ddim_step = None
        step_counts = (min(style.steps, len(schedule)),)

        def timesteps(self, steps):
            total, i = len(schedule), np.arange(steps)
            trailing = total - 1 - i * total // steps
            linspace = np.linspace(total - 1, 0, steps).round().astype(int)
            return {"leading": i[::-1] * (total // steps), "trailing": trailing, "linspace": linspace}[
                style.spacing
            ]

        def loop(self, model, shape, steps, step, **options):
            x, labels = draw(shape), self.timesteps(steps)
            for t, s in zip(labels, [*labels[1:], -1], strict=True):
                t, s = np.full(len(x), t), np.full(len(x), s)
                output = model(x, t)
                if style.guidance != 1:
                    output = output + dtype(style.guidance - 1) * (output - model(x, t, None))
                x = step(self, x, output, t, s, noise=draw(shape), **options)
            return x

    class DDPMLoop(Loop):
        def sample(self, model, shape, steps):
            return self.loop(model, shape, steps, Generated.ddpm_step)

    class DDIMLoop(Loop):
        def sample(self, model, shape, steps, eta):
            return self.loop(model, shape, steps, Generated.ddim_step, eta=eta)

    class Elbo(Generated):
        q_sample = q_posterior = ddpm_step = ddim_step = None
        dtypes = (style.dtype if "16" not in style.dtype else "float32",)
        conventions = Generated.conventions | {"decoder": "gaussian", "elbo_clip": style.clip}

        def prior_term(self, x0):
            a = self.ab[-1]
            return ((a * x0**2 - a - np.log(1 - a)) / 2).reshape(len(x0), -1).mean(1).astype(x0.dtype)

        def vlb_term(self, x0, x_t, output, t):
            a, _, _, beta, tilde = self.levels(t, t - 1)
            variance = col(np.where((t == 0) | (style.variance == "beta"), beta, tilde), x0)
            gap = self.mean(x0, x_t, t, t - 1) - self.mean(self.x0(a, x_t, output), x_t, t, t - 1)
            ratio = col(tilde, x0) / variance
            rest = np.where(col(t, x0) == 0, np.log(2 * np.pi * variance), ratio - 1 - np.log(ratio))
            return ((gap**2 / variance + rest) / 2).reshape(len(x0), -1).mean(1).astype(x0.dtype)

    dtype = DTYPES[style.dtype]
    steps = Generated if style.noise == "given" else OwnNoise
    return {"steps": steps, "ddpm loop": DDPMLoop, "ddim loop": DDIMLoop, "elbo": Elbo}[style.methods]


@st.composite
def formulas(draw):
    schedule, style = draw(schedules()), draw(styles)
    # Where ᾱ is zero, ε says nothing of x_0. A loop has to start there, and 16 bits overflow near there.
    if style.prediction == "epsilon" and np.prod(1 - schedule) <= 1e-6 * ("loop" in style.methods):
        style.prediction = "v"
    return (len(schedule), schedule[[0, -1]], style), subject_of(schedule, style)


@st.composite
def solvers(draw):
    """A solver in y = x / α and s = σ / α, on any process, list and label."""
    name, base, members = draw(st.sampled_from(SOLVERS))
    process = draw(st.sampled_from(["plain", "flow", "table", "rounded table"]))
    top, bottom = draw(st.floats(5, 14.6 if "table" in process else 150)), draw(st.floats(0.0292, 0.045))
    rho, steps = (
        draw(st.sampled_from([1.5, 3, 7, 100])),
        draw(st.one_of(st.integers(1, 8), st.integers(9, 60))),
    )
    members = members | {
        "levels": lambda self, n: samplers.karras(n, top, bottom, rho),
        "step_counts": (steps,),
    }
    if "eta" in members:
        members["eta"] = draw(st.sampled_from([1.0, 1.0, 0.5, 0.37]))
    if "table" in process:
        subject = samplers.on_table(base, *[samplers.ROUNDED] * (process != "table"), **members)
    elif process == "flow":
        members["wrapped"] = lambda self, model: (
            lambda y, s: (y - s * model(y / (1 + s), s / (1 + s))) / (1 + s)
        )
        subject = edited(
            base, noise_level=samplers.Flow.noise_level, conventions={"prediction": "velocity"}, **members
        )
    else:
        subject = edited(base, **members)
    return (name, process, top, bottom, rho, steps, members.get("eta")), subject


SOLVERS = [
    ("euler", samplers.Euler, {}),
    ("ancestral", samplers.Ancestral, {"eta": 1}),
    ("heun", samplers.Heun, {}),
    ("dpm2", samplers.Dpm2, {}),
    ("dpm2 ancestral", samplers.Dpm2, {"eta": 1}),
    ("2s ancestral", edited(samplers.Dpm2, *samplers.TWO_S), {"eta": 1}),
    ("2m", samplers.Multistep, {}),
    ("2m sde", samplers.Multistep, {"eta": 1}),
    ("3m", samplers.Multistep, {"order": 3}),
    ("3m sde", samplers.Multistep, {"order": 3, "eta": 1}),
    ("lms", samplers.Lms, {}),
]


@pytest.mark.parametrize("count", [25, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("generated", [formulas(), solvers()], ids=["formulas", "solvers"])
def test_generated_subjects_conform(generated, count):
    rejected = []

    @settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=["generate"],
    )
    @given(generated)
    def check(pair):
        description, subject = pair
        (report,) = alphabar.check(subject).subjects
        if report.verdict != "conforms":
            rejected.append((description, [finding.message for finding in report.findings] or report.error))

    check()
    assert not rejected, "\n".join(map(str, rejected))


def _scattered(seed, total, top):
    return np.exp(np.random.default_rng(seed).uniform(np.log(1e-5), np.log(top), total))


def _loop(betas, **changes):
    settings = np.float32, "logarithms", True, "precision", False, True, "bfloat16", "epsilon", "beta", 1.0
    style = Style(*settings, "given", "ddpm loop", "linspace", 25, 7.5)
    return subject_of(betas, replace(style, **changes))


def _solver(base, top, bottom, rho, steps, **members):
    return edited(
        base, levels=lambda self, n: samplers.karras(n, top, bottom, rho), step_counts=(steps,), **members
    )


HARD = {
    "faint-noise-from-the-first-draw": _loop(
        _scattered(0, 25, 0.04), mean_form="ddim", methods="ddim loop", guidance=1.0
    ),
    "noise-that-passes-for-rounding": _loop(
        np.array([5e-5, 1e-5]),
        table_dtype=np.float64,
        mean_form="gain",
        dtype="float16",
        variance="beta_tilde",
        guidance=1.0,
    ),
    "a-last-step-that-cancels": _loop(
        _scattered(0, 1000, 0.001), table_dtype=np.float64, dtype="float64", spacing="leading", steps=3
    ),
    "a-range-under-guidance-in-16-bits": _loop(
        np.random.default_rng(3).uniform(0.01, 0.45, 4), prediction="x0", clip=3.0
    ),
    "earlier-noise-under-rounded-labels": _solver(
        samplers.on_table(samplers.Multistep, samplers.ROUNDED), 5, 0.0292, 1.5, 8, order=3, eta=1.0
    ),
    "a-huge-state-before-the-last-step": _solver(samplers.Heun, 150, 0.04089, 7, 2),
    "faint-noise-after-a-huge-state": _solver(samplers.Dpm2, 82.09851062621, 0.0292, 100, 2, eta=0.37),
    "an-eta-of-many-digits": _solver(samplers.Dpm2, 150, 0.0292, 100, 2, eta=0.3712345),
    "a-faint-history": _solver(samplers.on_table(samplers.Lms, samplers.ROUNDED), 14.6, 0.033333, 3, 2),
}


@pytest.mark.parametrize("name", HARD)
def test_a_subject_at_the_edge_of_rounding_conforms(name):
    (report,) = alphabar.check(HARD[name]).subjects
    assert report.verdict == "conforms", [finding.message for finding in report.findings] or report.error


@pytest.mark.parametrize(("spacing", "steps"), [("beta", 7), ("karras", 6), ("linspace", 3)])
def test_a_long_step_whose_digits_cancel_conforms(spacing, steps):
    class Heun:
        def __init__(self, betas):
            self.diffusion = alphabar.Diffusion(betas, spacing=spacing, dtype="float32")

        def noise_level(self, t):
            return self.diffusion.noise_level(t)

        def sample(self, model, shape, steps, start_noise, step_noise):
            return self.diffusion.sample(model, shape, steps, sampler="heun", x_T=start_noise)

    (report,) = alphabar.check(Heun, steps=steps, dtype="float32").subjects
    assert report.verdict == "conforms", [finding.message for finding in report.findings] or report.error
