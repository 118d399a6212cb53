"""The forward process, and what every operation of a `Diffusion` shares."""

import dataclasses
import functools
from typing import Any, Self, get_args

import numpy as np

from alphabar.backends import spacing, weights
from alphabar.backends.adapters import get_backend
from alphabar.backends.adapters.base import DTYPES, Array, Floats, to_numpy
from alphabar.backends.conventions import Conventions, Prediction
from alphabar.backends.levels import log_of
from alphabar.backends.operands import Index, Operands
from alphabar.backends.stepping import Limiter, applier
from alphabar.backends.tables import tabulate
from alphabar.backends.validation import checked_alpha_bars, checked_betas, one_of


class Process:
    """A schedule on one backend. Steps count from 0, and clean data is step −1.

    Arrays have shape (batch, ...). A step is one integer, or one for each row. Results are in `dtype`;
    half precision is computed in float32 and rounded once.
    """

    def __init__(
        self,
        betas: Any,
        backend: str = "numpy",
        dtype: str = "float32",
        device: str = "cpu",
        **conventions: Any,
    ) -> None:
        one_of("dtype", dtype, DTYPES)
        self.conventions = Conventions(**conventions)
        betas = checked_betas(betas)
        self.backend, self.dtype = get_backend(backend, device), dtype
        self._apply = applier(Limiter(self.backend, self.conventions))
        self._kept: dict[tuple[Any, ...], Any] = {}
        self._set_schedule(betas, 1 - betas)

    @classmethod
    def from_alpha_bars(cls, alpha_bars: Any, *args: Any, **kwargs: Any) -> Self:
        """From ᾱ, which is DDIM's α: β_t = 1 − ᾱ_t / ᾱ_{t−1}. Other arguments are the constructor's."""
        alpha_bars = checked_alpha_bars(alpha_bars)
        before = np.append(1.0, alpha_bars[:-1])
        # The schedule is set afterwards, because a β near 1 has lost the digits of its α.
        process = cls([0.5], *args, **kwargs)
        process._set_schedule((before - alpha_bars) / before, alpha_bars / before, alpha_bars)
        return process

    def _set_schedule(self, betas: Floats, alphas: Floats, alpha_bars: Floats | None = None) -> None:
        self._operands = Operands(self.backend, self.dtype, tabulate(log_of(alphas, betas), self.conventions))
        self._betas, self._alphas, self._zero_snr = betas, alphas, bool(alphas[-1] == 0)
        self._alpha_bars = self._operands.columns["signal"][1:-1] ** 2 if alpha_bars is None else alpha_bars

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its definition, without device arrays or compiled code."""
        blank = functools.partial(type(self), [0.5], **dataclasses.asdict(self.conventions))
        place = (self.backend.name, self.dtype, self.backend.device)
        return blank, place, (self._betas, self._alphas, self._alpha_bars)

    def __setstate__(self, schedule: tuple[Floats, Floats, Floats]) -> None:
        self._set_schedule(*schedule)

    def __repr__(self) -> str:
        usual = dataclasses.asdict(Conventions())
        chosen = {k: v for k, v in dataclasses.asdict(self.conventions).items() if v != usual[k]}
        settings = {"backend": self.backend.name, "dtype": self.dtype, "device": self.backend.device} | chosen
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"{type(self).__name__}(<{len(self._betas)} betas>, {listed})"

    @property
    def betas(self) -> Floats:
        """β_1..β_T, in float64."""
        return self._betas.copy()

    @property
    def alpha_bars(self) -> Floats:
        """ᾱ_1..ᾱ_T, in float64."""
        return self._alpha_bars.copy()

    def timesteps(self, steps: int | None = None) -> list[int]:
        """The steps that a sampler visits, descending, by the chosen spacing. None is all of them."""
        return spacing.timesteps(self._operands.total, steps, self.conventions)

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
                self._require_signal(index)
            first, second = weights.conversion(o.level(index), self.conventions.prediction, to)
            return o.result(o.rows(index, first, x_t) * x_t + o.rows(index, second, x_t) * output)

    def _mix(self, t: Any, first: str, second: str, subtract: bool = False, **arrays: Array) -> Array:
        """Two arrays, weighted by two columns of the tables."""
        o = self._operands
        with self.backend.scope(self.dtype):
            x, y = o.batch(**arrays)
            a, b = o.weights(o.index(t, x), x, first, second)
            return o.result(a * x - b * y if subtract else a * x + b * y)

    def _require_signal(self, index: Index) -> None:
        """Refuse ε prediction at a step with ᾱ = 0."""
        last = self._operands.total
        at_risk = self._zero_snr and self.conventions.prediction == "epsilon" and index.known
        if at_risk and (index.position == last).any():
            raise ValueError(
                f"ε prediction says nothing about x_0 at step {last - 1}, where ᾱ = 0 (zero terminal SNR); "
                "use prediction='v' or 'x0'"
            )

    def _fraction(self, fraction: Any, like: Array) -> Array:
        """The argument of a learned variance, or None for a fixed one."""
        variance = self.conventions.variance
        if not self.conventions.learned:
            if fraction is not None:
                raise ValueError(f"fraction is for a learned variance, but variance is {variance!r}")
            return None
        if fraction is None:
            raise ValueError(f"variance={variance!r} needs the model's fraction")
        fraction = self._operands.fraction(fraction, like)
        if variance == "learned" and not self.backend.traced(fraction) and (to_numpy(fraction) < 0).any():
            raise ValueError("with variance='learned', fraction is the variance itself, but it is negative")
        return fraction
