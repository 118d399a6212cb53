"""The terms of the ELBO, in nats."""

from typing import Any

import numpy as np

from alphabar.backends import gaussians
from alphabar.backends.adapters.base import Array
from alphabar.backends.paths import PATH_COLUMNS, path_weight
from alphabar.backends.process import Process
from alphabar.backends.weights import Step

_MODEL_MEAN = tuple(f"model_{name}" for name in Step._fields[:5])


class Terms(Process):
    """Adds −ELBO = L_T + Σ L_{t−1} + L_0 term by term (DDPM eq 5), and along one path (Luo eqs 53, 54)."""

    def prior_term(self, x0: Array) -> Array:
        """L_T = KL(q(x_T | x_0) ‖ N(0, 1)): for each row, the mean over its dimensions."""
        with self.backend.scope(self.dtype):
            return self._operands.result(self._prior(*self._operands.batch(x0=x0)))

    def vlb_term(self, x0: Array, x_t: Array, output: Array, t: Any, fraction: Any = None) -> Array:
        """L_{t−1}, or the decoder's L_0 at t = 0: for each row, the mean over its dimensions."""
        with self.backend.scope(self.dtype):
            return self._operands.result(self._vlb(x0, x_t, output, t, fraction))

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
                self._require_signal(index)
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
            self._require_path(tuple(path.shape), tuple(means.shape), tuple(variances.shape))
            columns = {name: o.device_column(name) for name in PATH_COLUMNS}
            terms = self.backend.as_one(path_weight, columns, path, means, variances)
            return {name: o.result(value) for name, value in terms.items()}

    def _require_path(
        self, path: tuple[int, ...], means: tuple[int, ...], variances: tuple[int, ...]
    ) -> None:
        total = self._operands.total
        if len(path) < 2 or path[0] != total + 1:
            raise ValueError(f"path must hold x_0..x_T, shape ({total + 1}, batch, ...); got {path}")
        if means != (total, *path[1:]):
            raise ValueError(f"means must have shape {(total, *path[1:])}; got {means}")
        if variances != (total,):
            raise ValueError(f"variances must have shape ({total},); got {variances}")

    def _prior(self, x0: Array) -> Array:
        o = self._operands
        weight, constant = o.weights(o.index(o.total - 1, x0), x0, "prior_weight", "prior_constant")
        return self._row_mean(weight * x0 * x0 + constant)

    def _vlb(self, x0: Array, x_t: Array, output: Array, t: Any, fraction: Any) -> Array:
        """`vlb_term` before it is rounded to the data's dtype."""
        o, xp = self._operands, self.backend.xp
        x0, x_t, output = o.batch(x0=x0, x_t=x_t, output=output)
        index, fraction = o.index(t, x0), self._fraction(fraction, x0)
        self._require_signal(index)
        weight, variance, spread_kl = o.weights(index, x0, "mean_x0", "model_variance", "variance_kl")
        gap = weight * x0 - self._apply(x_t, output, None, *o.weights(index, x0, *_MODEL_MEAN))
        if self.conventions.variance == "learned_range":
            older, log_older = o.weights(index, x0, "older", "log_older")
            variance, spread_kl = variance * older**-fraction, gaussians.variance_kl(xp, fraction * log_older)
        elif self.conventions.variance == "learned":
            variance, spread_kl = (
                fraction + 0 * variance,
                gaussians.variance_kl(xp, xp.log(variance / fraction)),
            )
        kl = 0.5 * gap * gap / variance + spread_kl
        if index.known and np.all(index.position != 1):
            return self._row_mean(kl)
        first = o.weights(index, x0, "first")[0] > 0
        return self._row_mean(xp.where(first, self._decoder(x0, gap, variance), kl))

    def _decoder(self, x0: Array, gap: Array, variance: Array) -> Array:
        xp = self.backend.xp
        if self.conventions.decoder == "gaussian":
            return -gaussians.log_density(xp, gap, variance)
        deviation = xp.sqrt(variance)
        return -self.backend.as_one(gaussians.log_bin_mass, x0, gap / deviation, (1 / 255) / deviation)

    def _row_mean(self, x: Array) -> Array:
        axes = tuple(range(1, len(x.shape)))
        return self.backend.xp.mean(x, axis=axes) if axes else x
