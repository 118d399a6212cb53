"""Turns a call's steps into weights that meet its arrays row by row.

Known steps are checked, and their weights computed in float64 on the host and rounded once. Traced
steps read the same tables on the device, where an index out of range gives NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array, Backend, Floats, Function, to_numpy
from alphabar.backends.arrays import Arrays, by_row, same_size
from alphabar.backends.conventions import Conventions
from alphabar.backends.levels import Jump, Level, jump, log_of
from alphabar.backends.tables import tabulate
from alphabar.backends.weights import Step


class Index(NamedTuple):
    """Checked steps, as positions in the tables."""

    position: Array
    known: bool


class Setting(NamedTuple):
    """All that a formula needs besides arrays. Schedules share it, and so share what a compiler makes."""

    backend: Backend
    dtype: str
    conventions: Conventions
    limit: stepping.Limiter

    def apply(self, step: Step, x_t: Array, output: Array, noise: Array = None) -> Array:
        """One step, with weights from `Operands.rows`."""
        return stepping.applier(stepping.uses_of(step), self.limit)(step, x_t, output, noise)[0]

    def result(self, x: Array) -> Array:
        return self.backend.cast(x, self.dtype)


class Operands(Arrays):
    """The steps and tables of one `Diffusion`."""

    def __init__(self, backend: Backend, dtype: str, c: Conventions, betas: Floats, alphas: Floats) -> None:
        super().__init__(backend, dtype)
        self.conventions, self._setting = c, Setting(backend, dtype, c, stepping.Limiter.of(backend, c))
        self.columns = columns = tabulate(log_of(alphas, betas), c)
        self.total, self.zero_snr = len(betas), bool(alphas[-1] == 0)
        self.wide = "float64" if dtype == "float64" else backend.widest
        self.device_table = backend.asarray(list(columns.values()), self.wide)  # one transfer, not dozens
        self._places = {name: place for place, name in enumerate(columns)}

    def index(self, t: Any, like: Array | None, *also: Any) -> Index:
        """Steps 0..T−1. They count as traced if any of `also` is."""
        known = not self.backend.traced(t, *also)
        t = self._integers("t", t, like, known)
        if known:
            self._require_range("t", t, 0)
        return self._position(t, (t >= 0) & (t < self.total), known)

    def pair(self, like: Array, upper: tuple[str, Any], lower: tuple[str, Any], *also: Any) -> list[Index]:
        """Two named steps, the lower (None: one below) strictly under the upper. It may be −1."""
        known = not self.backend.traced(upper[1], lower[1], *also)
        high = self._integers(*upper, like, known)
        low = high - 1 if lower[1] is None else self._integers(*lower, like, known)
        valid = (low >= -1) & (low < high) & (high < self.total)
        if known and not valid.all():
            self._require_range(upper[0], high, 0)
            self._require_range(lower[0], low, -1)
            bad = [np.broadcast_to(steps, valid.shape)[~valid][0] for steps in (low, high)]
            raise ValueError(
                f"{lower[0]} must be below {upper[0]}; got {lower[0]} = {bad[0]} and {upper[0]} = {bad[1]}"
            )
        return [self._position(high, valid, known), self._position(low, valid, known)]

    def host_index(self, steps: Any) -> Index:
        """Steps that are already known to be in range."""
        return Index(np.array(steps) + 1, known=True)

    def namespace(self, index: Index) -> Any:
        """The array functions that suit what `read` gives for this index."""
        return np if index.known else self.backend.xp

    def read(self, index: Index, name: str) -> Array:
        """A column at these steps, one-dimensional and not yet rounded."""
        if index.known:
            return self.columns[name][index.position.reshape(-1)]
        return self.backend.xp.take(self.device_column(name), self.backend.xp.reshape(index.position, (-1,)))

    def device_column(self, name: str) -> Array:
        return self.device_table[self._places[name]]

    def level(self, index: Index) -> Level:
        return Level(*[self.read(index, name) for name in Level._fields])

    def jump(self, upper: Index, lower: Index) -> Jump:
        return jump(self.namespace(upper), self.level(upper), self.level(lower))

    def rows(self, index: Index, value: Array, like: Array) -> Array:
        """One unrounded value a row, in the working dtype and shaped to meet `like`. None stays None."""
        if value is None:
            return None
        value = by_row(self.namespace(index), value, like)
        if not index.known:
            return self.backend.cast(value, self.working)
        with np.errstate(over="ignore"):
            return self.backend.argument(value.astype(self.working))

    def weights(self, index: Index, like: Array, *names: str) -> list[Array]:
        """Columns at these steps, ready to multiply `like`. A column that is not kept gives None."""
        return [self.rows(index, self.read(index, n) if n in self.columns else None, like) for n in names]

    def evaluate(self, formula: Function, *arrays: Any) -> Any:
        """formula(setting, *arrays), as one operation of the framework."""
        return self.backend.as_one(formula, self._setting, *arrays)

    def require_signal(self, index: Index) -> None:
        """Refuse ε prediction at a step with ᾱ = 0."""
        at_risk = self.zero_snr and self.conventions.prediction == "epsilon" and index.known
        if at_risk and (index.position == self.total).any():
            raise ValueError(
                f"ε prediction says nothing about x_0 at step {self.total - 1}, where ᾱ = 0 "
                "(zero terminal SNR); use prediction='v' or 'x0'"
            )

    def learned_fraction(self, fraction: Any, like: Array) -> Array:
        """The argument of a learned variance, or None for a fixed one."""
        variance = self.conventions.variance
        if not self.conventions.learned:
            if fraction is not None:
                raise ValueError(f"fraction is for a learned variance, but variance is {variance!r}")
            return None
        if fraction is None:
            raise ValueError(f"variance={variance!r} needs the model's fraction")
        return self.fraction(fraction, like, variance)

    def _integers(self, name: str, t: Any, like: Array | None, known: bool) -> Array:
        if not known and isinstance(t, int):
            return self.backend.cast(t, "int64")
        native = not known and self.backend.owns(t)
        t = t if native else to_numpy(t)
        dtype = self.backend.dtype_of(t) if native else t.dtype.name
        if "int" not in dtype:
            raise TypeError(f"{name} must hold integers; got {dtype}")
        shape = tuple(t.shape)
        if len(shape) > 1 or (
            like is not None and shape not in ((), (1,)) and not same_size(shape[0], like.shape[0])
        ):
            rows = "" if like is None else f" of the batch of {like.shape[0]}"
            raise ValueError(f"{name} must be one integer, or one for each row{rows}; got shape {shape}")
        if not native:  # uint64 and int64 must not wrap into range on their way to a narrower type
            t = np.clip(t.astype(np.float64), -(2**31), 2**31 - 2).astype(np.int64)
        return t if known else self.backend.cast(t, "int64")

    def _require_range(self, name: str, t: Array, lowest: int) -> None:
        outside = (t < lowest) | (t >= self.total)
        if outside.any():
            raise ValueError(
                f"{name} must be in {lowest}..{self.total - 1} (steps count from 0); got {t[outside][0]}"
            )

    def _position(self, t: Array, valid: Array, known: bool) -> Index:
        return Index(t + 1 if known else self.backend.xp.where(valid, t + 1, self.total + 1), known)
