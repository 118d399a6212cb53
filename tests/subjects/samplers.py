"""Samplers beyond DDPM and DDIM, as their users write them: on y = x / α and s = σ / α, or on flow."""

import math
from itertools import pairwise

import numpy as np
from scipy import integrate, stats

from . import edited
from .styles import box_muller

SD = np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2


def karras(steps, top=80.0, bottom=0.002, rho=7):
    return np.linspace(top ** (1 / rho), bottom ** (1 / rho), steps) ** rho


def ancestral(s, then, eta=1.0):
    """The level to step down to, and the noise that brings it back up."""
    up = min(then, eta * math.sqrt(then**2 * (s**2 - then**2) / s**2))
    return math.sqrt(then**2 - up**2), up


def over_batch(x0):
    bound = max(np.quantile(abs(x0), 0.995), 1)
    return x0.clip(-bound, bound) / bound


class Euler:
    """The model takes y and s, and gives x̂_0."""

    conventions = {"prediction": "x0"}
    step_counts = (13, 30, 3, 2, 1)

    def noise_level(self, t):
        return np.ones_like(t), t

    def levels(self, steps):
        return karras(steps)

    def draw(self, shape):
        return np.random.randn(*shape).astype(np.float32)

    def wrapped(self, model):
        return model

    def sample(self, model, shape, steps):
        sigmas = [*self.levels(steps).astype(np.float32).tolist(), 0.0]
        return self.solve(self.wrapped(model), sigmas[0] * self.draw(shape), sigmas)

    def solve(self, denoise, y, sigmas):
        for s, then in pairwise(sigmas):
            y = y + (then - s) * (y - denoise(y, s)) / s
        return y


class Ancestral(Euler):
    eta = 1.0

    def solve(self, denoise, y, sigmas):
        for s, then in pairwise(sigmas):
            down, up = ancestral(s, then, self.eta)
            y = y + (down - s) * (y - denoise(y, s)) / s + up * self.draw(y.shape)
        return y


class Heun(Euler):
    churn = 0.0

    def solve(self, denoise, y, sigmas):
        for s, then in pairwise(sigmas):
            raised = s * (1 + (min(self.churn / (len(sigmas) - 1), 2**0.5 - 1) if 0.05 <= s <= 50 else 0))
            y = y + math.sqrt(raised**2 - s**2) * self.draw(y.shape)
            slope = (y - denoise(y, raised)) / raised
            ahead = y + (then - raised) * slope
            if then > 0:
                slope = (slope + (ahead - denoise(ahead, then)) / then) / 2
            y = y + (then - raised) * slope
        return y


class Dpm2(Euler):
    eta = 0.0

    def solve(self, denoise, y, sigmas):
        for s, then in pairwise(sigmas):
            down, up = ancestral(s, then, self.eta)
            slope = (y - denoise(y, s)) / s
            if down > 0:
                middle = math.sqrt(s * down)
                half = y + (middle - s) * slope
                estimate = denoise(half, middle)
                slope = (half - estimate) / middle
            y = y + (down - s) * slope + up * self.draw(y.shape)
        return y


class Multistep(Euler):
    """DPM-Solver++ 2M and 3M."""

    eta, order = 0.0, 2

    def solve(self, denoise, y, sigmas):
        past = []
        for s, then in pairwise(sigmas):
            now = denoise(y, s)
            if then == 0:
                return now
            h = math.log(s / then)
            total = h * (1 + self.eta)
            y = math.exp(-total) * y - math.expm1(-total) * now
            if len(past) > 1 and self.order == 3:
                (one, h1), (two, h2) = past[-1], past[-2]
                r0, r1, c1 = h1 / h, h2 / h, math.expm1(-total) / total + 1
                new, old = (now - one) / r0, (one - two) / r1
                y = (
                    y
                    + c1 * (new + (new - old) * r0 / (r0 + r1))
                    - (c1 / total - 0.5) * (new - old) / (r0 + r1)
                )
            elif past:
                y = y - 0.5 * math.expm1(-total) * (h / past[-1][1]) * (now - past[-1][0])
            if self.eta:
                y = y + then * math.sqrt(-math.expm1(-2 * h * self.eta)) * self.draw(y.shape)
            past.append((now, h))
        return y


class Lms(Euler):
    def solve(self, denoise, y, sigmas):
        slopes = []
        for i, s in enumerate(sigmas[:-1]):
            slopes = [(y - denoise(y, s)) / s, *slopes[:3]]
            knots = [sigmas[i - j] for j in range(len(slopes))]
            for knot, slope in zip(knots, slopes, strict=True):

                def basis(u, knot=knot, knots=knots):
                    return math.prod((u - k) / (knot - k) for k in knots if k != knot)

                y = y + integrate.quad(basis, s, sigmas[i + 1])[0] * slope
        return y


class Invented(Euler):
    """It keeps the laws, and is no known method."""

    def solve(self, denoise, y, sigmas):
        smooth = None
        for s, then in pairwise(sigmas):
            now = denoise(y, s)
            blend = now if smooth is None else 1.2 * now - 0.2 * smooth
            y, smooth = blend + then / s * (y - blend), now
        return y


class Flow:
    conventions = {"prediction": "velocity"}
    shift = 3.0
    step_counts = (13, 30, 3, 2, 1)

    def noise_level(self, t):
        return 1 - t, t

    def sample(self, model, shape, steps):
        grid = np.linspace(1, 0, steps + 1)
        sigmas = (self.shift * grid / (1 + (self.shift - 1) * grid)).astype(np.float32)
        x = np.random.randn(*shape).astype(np.float32)
        for now, then in pairwise(sigmas):
            x = x + (then - now) * model(x, np.full(len(x), now))
        return x


class EulerMaruyama:
    """The reverse-time SDE of a β that is linear in t."""

    step_counts = (200, 50)

    def noise_level(self, t):
        log_alpha = -0.05 * t - 4.975 * t**2
        return np.exp(log_alpha), np.sqrt(-np.expm1(2 * log_alpha))

    def sample(self, model, shape, steps):
        x = np.random.randn(*shape)
        for t, then in pairwise(np.linspace(1, 1e-3, steps + 1)):
            beta = (0.1 + 19.9 * t) * (t - then)
            mean = x + beta * (x / 2 - model(x, t) / self.noise_level(t)[1])
            x = mean + math.sqrt(beta) * np.random.randn(*shape)
        return mean


def on_table(base, label="np.interp(np.log(s), logs, np.arange(1000))", **members):
    """An ε model on Stable Diffusion's table, behind the interface of the solvers above."""
    ratios = np.sqrt(1 / np.cumprod(1 - SD) - 1)
    scope = {"np": np, "logs": np.log(ratios)}

    def wrapped(self, model):
        return lambda y, s: y - s * model(y / math.hypot(1, s), eval(label, scope, {"s": s}))

    def levels(self, steps):
        return karras(steps, ratios[-1], ratios[0])

    members = {
        "betas": SD,
        "noise_level": None,
        "conventions": {},
        "levels": levels,
        "wrapped": wrapped,
    } | members
    return type(base.__name__, (base,), members)


def declaring(base, sampler, *edits, **members):
    return edited(base, *edits, conventions=base.conventions | {"sampler": sampler}, **members)


def _preconditioned(self, model):
    def denoise(y, s):
        size = math.hypot(s, 0.5)
        return 0.25 / size**2 * y + 0.5 * s / size * model(y / size, math.log(s) / 4)

    return denoise


def _edm_level(self, t):
    s = np.exp(4 * t)
    return 1 / np.hypot(s, 0.5), s / np.hypot(s, 0.5)


ROUNDED = "round(np.interp(np.log(s), logs, np.arange(1000)))"
STEP = "x = x + (then - now) * model(x, np.full(len(x), now))"
FLOW_HEUN = "u = model(x, now); x = x + (then - now) * (u + model(x + (then - now) * u, then)) / 2"
FLOW_MIDPOINT = "h = then - now; x = x + h * model(x + h / 2 * model(x, now), now + h / 2)"
RENEWING = (
    "x0 = x - now * model(x, now); x = (1 - then) * x0 + then * np.random.randn(*shape).astype(np.float32)"
)
VE_ON_FLOW = (
    "down, up = ancestral(float(now), float(then)); "
    "x = x + (down - now) * model(x, now) + up * np.random.randn(*shape).astype(np.float32)"
)
SECOND_ORDER = "(h / past[-1][1])"
TWO_S = ("slope = (half - estimate) / middle", "slope = (y - estimate) / s")

RIGHT = {
    "euler": (Euler, {"sampler": "euler", "spacing": "karras", "rho": 7.0}),
    "other-rho": (edited(Euler, "karras(steps)", "karras(steps, rho=5)"), {"rho": 5.0}),
    "exponential": (
        edited(Euler, "karras(steps)", "np.geomspace(14.6, 0.03, steps)"),
        {"spacing": "exponential"},
    ),
    "beta": (
        edited(Euler, "karras(steps)", "0.03 + 14 * stats.beta.ppf(np.linspace(1, 0, steps), 0.6, 0.6)"),
        {"spacing": "beta"},
    ),
    "ancestral": (Ancestral, {"sampler": "euler_ancestral"}),
    "ancestral-own-eta": (edited(Ancestral, eta=0.6), {"sampler": "euler_ancestral"}),
    "ancestral-hidden-noise": (
        edited(Ancestral, "np.random.randn(*shape)", "box_muller(shape)"),
        {"sampler": "euler_ancestral"},
    ),
    "heun": (Heun, {"sampler": "heun"}),
    "heun-churn": (edited(Heun, churn=4.0), {"sampler": "heun", "renewal": "churn"}),
    "edm": (
        edited(Heun, wrapped=_preconditioned, noise_level=_edm_level, conventions={"prediction": "edm"}),
        {"sampler": "heun"},
    ),
    "dpm2": (Dpm2, {"sampler": "dpm2"}),
    "dpm2-ancestral": (edited(Dpm2, eta=1.0), {"sampler": "dpm2", "renewal": "ancestral"}),
    "2s-ancestral": (edited(Dpm2, *TWO_S, eta=1.0), {"sampler": "dpmpp_2s"}),
    "2m": (Multistep, {"sampler": "dpmpp_2m", "solver": "midpoint"}),
    "2m-sde": (edited(Multistep, eta=1.0), {"sampler": "dpmpp_2m_sde"}),
    "2m-sde-own-eta": (edited(Multistep, eta=0.5), {"sampler": "dpmpp_2m_sde"}),
    "2m-sde-hidden-noise": (
        edited(Multistep, "np.random.randn(*shape)", "box_muller(shape)", eta=1.0),
        {"sampler": "dpmpp_2m_sde"},
    ),
    "3m": (edited(Multistep, order=3), {"sampler": "dpmpp_3m"}),
    "3m-sde": (edited(Multistep, order=3, eta=1.0), {"sampler": "dpmpp_3m_sde"}),
    "lms": (Lms, {"sampler": "lms", "solver_order": 4}),
    "custom": (declaring(Invented, "custom"), {"sampler": "custom"}),
    "table-fractional-labels": (on_table(Multistep), {"sampler": "dpmpp_2m", "spacing": "karras"}),
    "table-rounded-labels": (on_table(Multistep, ROUNDED), {"sampler": "dpmpp_2m", "spacing": "karras"}),
    "table-rounded-heun": (on_table(Heun, ROUNDED), {"sampler": "heun"}),
    "table-rounded-ancestral": (on_table(Ancestral, ROUNDED), {"spacing": "karras"}),
    "flow": (Flow, {"sampler": "euler", "spacing": "shifted", "shift": 3.0}),
    "flow-upward": (
        edited(
            Flow,
            *("return 1 - t, t", "return t, 1 - t", STEP, "x = x + (now - then) * model(x, 1 - now)"),
            conventions={"prediction": "negative_velocity"},
        ),
        {"sampler": "euler"},
    ),
    "flow-ending-on-a-little-noise": (
        edited(
            Flow,
            *(
                "return 1 - t, t",
                "return t, 1 - (1 - 1e-4) * t",
                STEP,
                "x = x + (now - then) * model(x, 1 - now)",
            ),
            conventions={"prediction": "negative_velocity"},
        ),
        {"sampler": "euler", "sigma_min": 1e-4},
    ),
    "flow-truncated-labels": (
        edited(
            Flow,
            "return 1 - t, t",
            "return 1 - t / 1000, t / 1000",
            "len(x), now)",
            "len(x), int(1000 * now))",
        ),
        {"sampler": "euler"},
    ),
    "flow-heun": (edited(Flow, STEP, FLOW_HEUN), {"sampler": "heun", "clock": "sigma"}),
    "flow-midpoint": (edited(Flow, STEP, FLOW_MIDPOINT), {"sampler": "dpm2", "middle": "arithmetic"}),
    "flow-renewing": (edited(Flow, STEP, RENEWING), {"sampler": "lcm"}),
    "flow-of-points": (edited(Flow, data_shape=(2,)), {"sampler": "euler"}),
    "flow-guided": (
        edited(
            Flow, "model(x, np.full(len(x), now))", "(8.3 * model(x, now, 1) - 7.3 * model(x, now, None))"
        ),
        {"sampler": "euler"},
    ),
}
# With the id that each should get.
WRONG = {
    "no-last-step": (edited(Flow, "pairwise(sigmas)", "pairwise(sigmas[: max(steps, 2)])"), "stops-short"),
    "ends-on-noise": (edited(Flow, "linspace(1, 0,", "linspace(1, 0.1,"), "stops-short"),
    "even-steps-on-a-shifted-list": (edited(Flow, "(then - now) *", "-1 / steps *"), "wrong-label"),
    "told-the-next-level": (edited(Flow, "len(x), now)", "len(x), then)"), "wrong-label"),
    "wrong-sign": (edited(Flow, "(then - now)", "(now - then)"), "prediction-mixup"),
    "variance-exploding-on-flow": (edited(Flow, STEP, VE_ON_FLOW), "wrong-solver-weight"),
    "heun-told-the-old-level": (edited(Heun, "denoise(ahead, then)", "denoise(ahead, s)"), "wrong-label"),
    "one-draw-for-all-steps": (
        edited(
            Ancestral,
            "for s, then",
            "z = self.draw(y.shape)\n    for s, then",
            "up * self.draw(y.shape)",
            "up * z",
        ),
        "wrong-noise",
    ),
    "one-threshold-for-the-batch": (
        edited(Euler, "return model", "return lambda y, s: over_batch(model(y, s))"),
        "wrong-clipping",
    ),
    "start-not-scaled": (edited(Euler, "sigmas[0] * self.draw", "self.draw"), "wrong-start-scale"),
    "no-step-down": (edited(Ancestral, "(down - s)", "(then - s)"), "wrong-noise-level"),
    "too-much-noise": (edited(Ancestral, "+ up *", "+ 1.1 * up *"), "wrong-noise-level"),
    "variance-for-std": (edited(Ancestral, "+ up *", "+ up**2 *"), "variance-for-std"),
    "noise-for-all-rows": (edited(Ancestral, "draw(y.shape)", "draw(y.shape[1:])"), "wrong-noise"),
    "inverted-ratio": (
        declaring(Multistep, "dpmpp_2m", SECOND_ORDER, "(past[-1][1] / h)"),
        "wrong-solver-weight",
    ),
    "no-history": (declaring(Multistep, "dpmpp_2m", "past.append((now, h))", "pass"), "wrong-solver-weight"),
    "slightly-off": (declaring(Multistep, "dpmpp_2m", "y - 0.5 *", "y - 0.502 *"), "wrong-solver-weight"),
    "on-rounded-labels": (
        edited(
            on_table(Multistep, ROUNDED),
            SECOND_ORDER,
            "(past[-1][1] / h)",
            conventions={"sampler": "dpmpp_2m"},
        ),
        "wrong-solver-weight",
    ),
    "heun-divides-by-the-old-level": (
        edited(Heun, "then)) / then)", "then)) / raised)"),
        "wrong-solver-weight",
    ),
    "history-survives": (
        edited(Multistep, "past = []", "past = self.__dict__.setdefault('past', [])"),
        "mutates-state",
    ),
    "custom-breaks-a-law": (declaring(Invented, "custom", "- 0.2 *", "- 0.25 *"), "wrong-solver-weight"),
    "divides-by-zero": (
        edited(Heun, "if then > 0", "if True", "/ then)", "/ np.float32(then))"),
        "not-finite",
    ),
    "heun-on-a-steep-list-that-is-not-the-declared": (
        on_table(
            Heun,
            levels=lambda self, n: np.linspace(14.6, 0.0292, n),
            conventions={"spacing": "beta"},
            step_counts=(9,),
        ),
        "bad-timesteps",
    ),
    "other-list-than-declared": (
        edited(Euler, conventions={"prediction": "x0", "spacing": "exponential"}),
        "bad-timesteps",
    ),
}
__all__ = ["RIGHT", "WRONG", "box_muller", "stats"]  # the edits use them
