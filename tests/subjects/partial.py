"""Image-to-image and inversion loops."""

from itertools import pairwise

import numpy as np

from . import edited


class Table:
    def __init__(self, alpha_bars):
        self.table = alpha_bars

    def level(self, t):
        alpha_bar = self.table[t] if t >= 0 else 1.0
        return float(np.sqrt(alpha_bar)), float(np.sqrt(1 - alpha_bar))

    def labels(self, steps):
        return np.round(np.linspace(len(self.table), 0, steps + 1)).astype(int)[:-1] - 1

    def move(self, x, epsilon, start, end):
        (signal, noise), (then_signal, then_noise) = self.level(start), self.level(end)
        return then_signal * (x - noise * epsilon) / signal + then_noise * epsilon


class Partial(Table):
    def partial_sample(self, model, x0, steps, strength):
        labels = self.labels(steps)
        kept = labels[steps - int(steps * strength) :]
        signal, noise = self.level(kept[0])
        x = signal * x0 + noise * np.random.randn(*x0.shape).astype(x0.dtype)
        for t, s in zip(kept, [*kept[1:], -1], strict=True):
            x = self.move(x, model(x, t), t, s)
        return x


class PartialHeun:
    conventions = {"prediction": "velocity"}

    def noise_level(self, t):
        return 1 - t, t

    def partial_sample(self, model, x0, steps, strength):
        sigmas = np.linspace(1, 0, steps + 1)[steps - int(steps * strength) :].tolist()
        x = (1 - sigmas[0]) * x0 + sigmas[0] * np.random.randn(*x0.shape).astype(x0.dtype)
        for now, then in pairwise(sigmas):
            slope = model(x, now)
            if then > 0:
                slope = (slope + model(x + (then - now) * slope, then)) / 2
            x = x + (then - now) * slope
        return x


class Inversion(Table):
    def inversion_loop(self, model, x0, steps):
        x, labels = x0, self.labels(steps)[::-1]
        for i, (t, s) in enumerate(zip([-1, *labels], labels, strict=False)):  # noqa: B007
            x = self.move(x, model(x, s), t, s)
        return x


class Float32Inversion:
    """From the table's first step, so that it has at most T − 1 steps."""

    betas = np.linspace(1e-4, 0.02, 1000, dtype=np.float32)

    def inversion_loop(self, model, x0, steps):
        if steps >= len(self.betas):
            raise ValueError("too many steps")
        x, bar = x0, np.cumprod(1 - self.betas)
        for t, s in pairwise(np.linspace(0, 999, steps + 1).round().astype(int)):
            epsilon = model(x, t)
            clean = (x - epsilon * np.sqrt(1 - bar[t])) / np.sqrt(bar[t])
            x = np.sqrt(bar[s]) * clean + np.sqrt(1 - bar[s]) * epsilon
        return x


class FlowInversion:
    conventions = {"prediction": "velocity"}

    def noise_level(self, t):
        return 1 - t, t

    def inversion_loop(self, model, x0, steps):
        x, sigmas = x0, np.linspace(0, 1, steps + 1).tolist()
        for now, then in pairwise(sigmas):
            x = x + (then - now) * model(x, now)
        return x


RIGHT = {
    "partial": Partial,
    "partial-flow-heun": PartialHeun,
    "partial-own-generator": edited(
        Partial,
        "np.random.randn(*x0.shape)",
        "np.random.default_rng(np.random.randint(2**31)).normal(size=x0.shape)",
    ),
    "inversion-by-target": Inversion,
    "inversion-by-source": edited(Inversion, "model(x, s)", "model(x, t)"),
    "inversion-from-the-first-step": edited(
        Inversion, "[-1, *labels]", "[0, *labels]", "model(x, s)", "model(x, t)"
    ),
    "inversion-in-float32": Float32Inversion,
    "inversion-on-flow": FlowInversion,
}
WRONG = {
    "noised-one-entry-higher": (
        edited(Partial, "self.level(kept[0])", "self.level(labels[max(steps - len(kept) - 1, 0)])"),
        "wrong-start-scale",
    ),
    "noised-one-step-lower": (edited(Partial, "level(kept[0])", "level(kept[0] - 1)"), "wrong-start-scale"),
    "signal-not-scaled": (edited(Partial, "signal * x0", "x0"), "wrong-start-scale"),
    "strength-ignored": (edited(Partial, "int(steps * strength)", "steps"), "bad-timesteps"),
    "starts-on-a-second-stage": (
        edited(
            PartialHeun,
            "if then > 0:",
            "if then > 0 and now < sigmas[0]:",
            conventions={"prediction": "velocity", "sampler": "heun"},
        ),
        "wrong-solver-weight",
    ),
    "labelled-by-counter": (edited(Inversion, "model(x, s)", "model(x, i)"), "wrong-label"),
    "inversion-with-an-even-stride": (
        edited(Inversion, "s), t, s)", "s), s - len(self.table) // steps, s)"),
        "wrong-solver-weight",
    ),
    "inversion-stays-low": (edited(Inversion, "self.labels(steps)[::-1]", "np.arange(steps)"), "stops-short"),
    "inversion-goes-down": (edited(FlowInversion, "(then - now)", "(now - then)"), "wrong-solver-weight"),
}
