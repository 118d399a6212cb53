"""`Diffusion`: every operation, on one schedule and one backend."""

import dataclasses
import functools
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import ladders, reverse, samplers, spacing, terms, weights
from alphabar.backends.adapters import get_backend
from alphabar.backends.adapters.base import Array, Backend, Floats, Function
from alphabar.backends.conventions import Conventions, Prediction
from alphabar.backends.elbo import Elbo, bound
from alphabar.backends.levels import jump
from alphabar.backends.operands import Operands, Setting
from alphabar.backends.paths import PATH_COLUMNS, path_weight, require_path
from alphabar.backends.samplers import Calls
from alphabar.backends.sampling import Process
from alphabar.backends.validation import checked_alpha_bars, checked_betas, labels_within, one_of


class Diffusion(Process[Conventions]):
    """A β table on the arrays of one framework: single operations, the samplers and the ELBO.

        d = Diffusion(betas, backend="numpy", dtype="float32", device="cpu", **conventions)

    `betas` is β_1..β_T. The conventions, with their defaults first:

        prediction        "epsilon", "x0", "v"
        variance          "beta_tilde", "beta", "learned_range", "learned"
        clip              None, a bound, (low, high), "dynamic" (with dynamic_quantile, dynamic_max)
        clipped_epsilon   "rederived", "kept"
        final_alpha_bar   "one", "first"
        spacing           "trailing", "leading", "linspace", "quadratic" (with offset 0 or 1), "lcm",
                          "karras", "exponential", "beta"
        decoder           "8bit", "gaussian"
        decoder_variance  "beta_1", "beta_tilde_2"
        weighting         "elbo", "min_snr" (with snr_gamma)

    Steps count from 0, and clean data is step −1. Arrays have shape (batch, ...), and a step is one
    integer or one for each row. Results are in `dtype`; half precision is computed in float32
    and rounded once.
    """

    _samplers = ("ddpm", "ddim", *samplers.SAMPLERS)

    def __init__(
        self,
        betas: Any,
        backend: str = "numpy",
        dtype: str = "float32",
        device: str = "cpu",
        **conventions: Any,
    ) -> None:
        betas = checked_betas(betas)
        self._define(get_backend(backend, device), dtype, Conventions(**conventions), betas, 1 - betas)

    @classmethod
    def from_alpha_bars(cls, alpha_bars: Any, *args: Any, **kwargs: Any) -> Self:
        """From ᾱ, which is DDIM's α: β_t = 1 − ᾱ_t / ᾱ_{t−1}. Other arguments are the constructor's."""
        alpha_bars = checked_alpha_bars(alpha_bars)
        before = np.append(1.0, alpha_bars[:-1])
        # The schedule is set afterwards, because a β near 1 has lost the digits of its α.
        diffusion = cls([0.5], *args, **kwargs)
        diffusion.__setstate__(((before - alpha_bars) / before, alpha_bars / before, alpha_bars))
        return diffusion

    def _define(
        self,
        backend: Backend,
        dtype: str,
        c: Conventions,
        betas: Floats,
        alphas: Floats,
        alpha_bars: Floats | None = None,
    ) -> None:
        self._operands = o = Operands(backend, dtype, c, betas, alphas)
        super().__init__(o, c)
        self._betas, self._alphas, self._learned = betas, alphas, c.learned
        self._alpha_bars = o.columns["signal"][1:-1] ** 2 if alpha_bars is None else alpha_bars
        self._log_noise = o.columns["log_noise"][1:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its definition, without device arrays or compiled code."""
        blank = functools.partial(type(self), [0.5], **dataclasses.asdict(self.conventions))
        place = (self.backend.name, self.dtype, self.backend.device)
        return blank, place, (self._betas, self._alphas, self._alpha_bars)

    def __setstate__(self, schedule: tuple[Floats, Floats, Floats]) -> None:
        self._define(self.backend, self.dtype, self.conventions, *schedule)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{len(self._betas)} betas>, {self._settings()})"

    @property
    def betas(self) -> Floats:
        """β_1..β_T, in float64."""
        return self._betas.copy()

    @property
    def alpha_bars(self) -> Floats:
        """ᾱ_1..ᾱ_T, in float64."""
        return self._alpha_bars.copy()

    def timesteps(self, steps: int | None = None) -> list[int] | list[float]:
        """The labels that a sampler visits, descending, by the chosen spacing. None is every step."""
        if steps is not None and self.conventions.spacing in spacing.FRACTIONAL:
            self._require_finite_noise()
        return spacing.timesteps(self._log_noise, steps, self.conventions)

    def noise_level(self, t: Any) -> tuple[Floats, Floats]:
        """√ᾱ and √(1 − ᾱ) at steps that may be fractional, in float64 on the host."""
        level = ladders.level_at(self._log_noise, labels_within(t, self._operands.total - 1))
        return level.signal, level.spread

    def q_step(self, x_s: Array, t: Any, noise: Array) -> Array:
        """x_t = √α_t x_{t−1} + √β_t noise (DDPM eq 2, DDIM eq 3)."""
        return self._mix(t, "decay", "root_beta", x_s=x_s, noise=noise)

    def q_sample(self, x0: Array, t: Any, noise: Array) -> Array:
        """x_t = √ᾱ_t x_0 + √(1 − ᾱ_t) noise (DDPM eq 4)."""
        return self._mix(t, "signal", "spread", x0=x0, noise=noise)

    def v_target(self, x0: Array, t: Any, noise: Array) -> Array:
        """v = √ᾱ_t noise − √(1 − ᾱ_t) x_0."""
        return self._mix(t, "signal", "spread", subtract=True, noise=noise, x0=x0)

    def q_posterior(self, x0: Array, x_t: Array, t: Any) -> tuple[Array, Array]:
        """The mean and variance of q(x_{t−1} | x_t, x_0) (DDPM eq 7). The variance broadcasts by row."""
        mean, o = self._mix(t, "mean_x0", "mean_x_t", x0=x0, x_t=x_t), self._operands
        with self.backend.scope(self.dtype):
            return mean, o.result(o.weights(o.index(t, mean), mean, "beta_tilde")[0])

    def convert(self, x_t: Array, output: Array, t: Any, to: Prediction) -> Array:
        """The model's output as a prediction of "epsilon", "x0" or "v". Nothing is clipped."""
        one_of("to", to, get_args(Prediction))
        o = self._operands
        with self.backend.scope(self.dtype):
            x_t, output = o.batch(x_t=x_t, output=output)
            index = o.index(t, x_t)
            if to != "epsilon":
                o.require_signal(index)
            first, second = weights.conversion(o.level(index), self.conventions.prediction, to)
            return o.evaluate(_sum, o.rows(index, first, x_t), x_t, o.rows(index, second, x_t), output)

    def ddpm_step(
        self, x_t: Array, output: Array, t: Any, s: Any = None, noise: Array = None, fraction: Any = None
    ) -> Array:
        """x_s: the posterior mean at x̂_0, plus scaled `noise` unless s = −1. s is t − 1 by default.

        `fraction` is the model's f for variance="learned_range", and the variance itself for "learned".
        """
        o = self._operands
        with self.backend.scope(self.dtype):
            x_t, output, noise = reverse.step_arrays(o, x_t, output, noise)
            upper, lower = o.pair(x_t, ("t", t), ("s", s))
            fraction = o.learned_fraction(fraction, x_t)
            o.require_signal(upper)
            step = weights.ddpm(o.namespace(upper), o.jump(upper, lower), self.conventions)
            return reverse.take(o, step, upper, x_t, output, noise, fraction)

    def ddim_step(
        self, x_t: Array, output: Array, t: Any, s: Any = None, eta: Any = 0.0, noise: Array = None
    ) -> Array:
        """x_s by DDIM's eq 12, with σ = η √β̃ (eq 16). s is t − 1 by default. η = 0 needs no noise."""
        o = self._operands
        with self.backend.scope(self.dtype):
            x_t, output, noise = reverse.step_arrays(o, x_t, output, noise)
            upper, lower = o.pair(x_t, ("t", t), ("s", s), eta)
            o.require_signal(upper)
            step = reverse.ddim_weights(o, o.jump(upper, reverse.floor(o, lower)), eta, upper.known)
            return reverse.take(o, step, upper, x_t, output, noise)

    def ddim_inverse_step(self, x_t: Array, output: Array, t: Any, s: Any) -> Array:
        """The η = 0 step upward, to s > t, with the output read at level t. t may be −1."""
        o, c = self._operands, self.conventions
        with self.backend.scope(self.dtype):
            x_t, output = o.batch(x_t=x_t, output=output)
            upper, lower = o.pair(x_t, ("s", s), ("t", t))
            lower = reverse.floor(o, lower)
            if c.prediction == "x0" and lower.known and (lower.position == 0).any():
                raise ValueError(
                    "x0 prediction says nothing about ε at t = -1, where the data holds no noise"
                )
            step = weights.ddim_inverse(o.namespace(upper), o.jump(upper, lower), c)
            return reverse.take(o, step, upper, x_t, output, None)

    def prior_term(self, x0: Array) -> Array:
        """L_T = KL(q(x_T | x_0) ‖ N(0, 1)): for each row, the mean over its dimensions."""
        with self.backend.scope(self.dtype):
            return self._operands.result(terms.prior(self._operands, *self._operands.batch(x0=x0)))

    def vlb_term(self, x0: Array, x_t: Array, output: Array, t: Any, fraction: Any = None) -> Array:
        """L_{t−1}, or the decoder's L_0 at t = 0: for each row, the mean over its dimensions."""
        with self.backend.scope(self.dtype):
            return self._operands.result(terms.vlb(self._operands, x0, x_t, output, t, fraction))

    def loss_weight(self, t: Any) -> Array:
        """The weight of the mean square error of the model's output, by the chosen weighting.

        With "elbo" the product is L_{t−1} less its variance part. At t = 0 it is the Gaussian decoder's.
        """
        o, c = self._operands, self.conventions
        if c.weighting == "elbo" and c.learned:
            raise ValueError("with a learned variance the ELBO's weight depends on the model; use vlb_term")
        with self.backend.scope(self.dtype):
            index = o.index(t, None)
            if c.weighting == "elbo":
                o.require_signal(index)
            place = self.backend.asarray if index.known else self.backend.cast
            weight = o.read(index, "loss_weight")
            return place(weight if len(index.position.shape) else weight[0], self.dtype)

    def path_terms(self, path: Array, means: Array, variances: Array) -> dict[str, Array]:
        """W = log p(x_{0:T}) − log q(x_{1:T} | x_0) in three forms, and their parts: one sum a row.

        `path` is x_0..x_T, (T + 1, batch, ...). The model's p(x_{t−1} | x_t), t = 1..T, has `means`
        (T, batch, ...) and `variances` (T,).
        """
        o = self._operands
        with self.backend.scope(self.dtype):
            path, means = o.array("path", path, o.wide), o.array("means", means, o.wide)
            variances = o.array("variances", variances, o.wide)
            require_path(o.total, tuple(path.shape), tuple(means.shape), tuple(variances.shape))
            columns = {name: o.device_column(name) for name in PATH_COLUMNS}
            parts = self.backend.as_one(path_weight, self.backend, columns, path, means, variances)
            return {name: o.result(value) for name, value in parts.items()}

    def elbo(
        self,
        model: Function,
        x0: Array,
        seed: int | None = None,
        *,
        steps: int | None = None,
        max_elements: int = 2**17,
        first_row: int = 0,
        progress: bool = True,
    ) -> Elbo:
        """−ELBO of each row of `x0`, from one draw of x_t at each step.

        Without a `seed` each call draws afresh. With `steps`, only that many are taken and the sum is
        estimated without bias. The model is given several steps at once, but at most `max_elements`
        values, or else one row.
        """
        return bound(self._operands, model, x0, seed, steps, max_elements, first_row, progress)

    def _mix(self, t: Any, first: str, second: str, subtract: bool = False, **arrays: Array) -> Array:
        """Two arrays, weighted by two columns of the tables."""
        o = self._operands
        with self.backend.scope(self.dtype):
            x, y = o.batch(**arrays)
            index = o.index(t, x)
            a, b = o.read(index, first), o.read(index, second)
            return o.evaluate(_sum, o.rows(index, a, x), x, o.rows(index, -b if subtract else b, x), y)

    def _calls(self, labels: NDArray[Any], sampler: str, eta: float | None) -> tuple[NDArray[Any], Calls]:
        o, c = self._operands, self.conventions
        labels_within(labels, o.total - 1)
        lands = np.append(labels[1:], 0 if c.final_alpha_bar == "first" and sampler != "ddpm" else -1)
        if labels.dtype.kind == "i":
            o.require_signal(o.host_index(labels))
            j = o.jump(o.host_index(labels), o.host_index(lands))
        else:
            self._require_finite_noise()
            j = jump(np, *(ladders.level_at(self._log_noise, each) for each in (labels, lands)))
        if sampler == "ddpm":
            calls = Calls.one_a_step(weights.ddpm(np, j, c))
        elif sampler == "ddim":
            calls = Calls.one_a_step(reverse.ddim_weights(o, j, eta, known=True))
        else:
            calls = samplers.derive(sampler, ladders.on_table(j, c.prediction), eta, c.clip is not None)
        return np.append(labels[:1], lands), calls

    def _require_finite_noise(self) -> None:
        if self._operands.zero_snr:
            raise ValueError(
                "fractional steps are placed by log(σ/α), which is infinite at zero terminal SNR; "
                "use a spacing of whole steps, or end ᾱ on a small number such as 2**-24"
            )


def _sum(k: Setting, a: Array, x: Array, b: Array, y: Array) -> Array:
    return k.result(a * x + b * y)
