"""Turns a call's arguments into checked arrays, and its steps into weights that meet them row by row.

Known steps are checked, and their weights computed in float64 on the host and rounded once. Traced
steps read the same tables on the device, where an index out of range gives NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from alphabar.backends.adapters.base import Array, Backend, Floats, to_numpy
from alphabar.backends.levels import Level


class Index(NamedTuple):
    """Checked steps, as positions in the tables."""

    position: Array
    known: bool


class Operands:
    """The arrays, steps and tables of one `Diffusion`."""

    def __init__(self, backend: Backend, dtype: str, columns: dict[str, Floats]) -> None:
        self.backend, self.dtype, self.columns = backend, dtype, columns
        self.total = len(columns["signal"]) - 2
        self.working = "float64" if dtype == "float64" else "float32"
        self.wide = "float64" if dtype == "float64" else backend.widest
        self.device_table = backend.asarray(list(columns.values()), self.wide)  # one transfer, not dozens
        self._places = {name: place for place, name in enumerate(columns)}

    def array(self, name: str, x: Any, dtype: str | None = None) -> Array:
        """A floating-point argument on the device, in the working dtype unless another is given."""
        dtype = dtype or self.working
        if self.backend.owns(x):
            if "float" not in self.backend.dtype_of(x):
                raise TypeError(f"{name} must hold floating-point numbers; got {self.backend.dtype_of(x)}")
            return self.backend.cast(x, dtype)
        if isinstance(x, float | int):
            return self.backend.cast(x, dtype)
        host = to_numpy(x)
        if "float" not in host.dtype.name and not (isinstance(x, list | tuple) and host.dtype.kind == "i"):
            raise TypeError(f"{name} must be an array of floating-point numbers; got {x!r:.60}")
        return self.backend.asarray(host, dtype)

    def batch(self, **arrays: Any) -> list[Array]:
        """Arguments that share one shape, (batch, ...)."""
        names, found = list(arrays), [self.array(name, x) for name, x in arrays.items()]
        shape = tuple(found[0].shape)
        if not shape or 0 in shape[1:]:
            raise ValueError(f"{names[0]} must have shape (batch, ...) with rows not empty; got {shape}")
        for name, x in zip(names[1:], found[1:], strict=True):
            if len(x.shape) != len(shape) or not all(map(_same, x.shape, shape)):
                raise ValueError(f"{name} has shape {tuple(x.shape)}, but {names[0]} has shape {shape}")
        return found

    def fraction(self, fraction: Any, like: Array) -> Array:
        """A learned variance's argument: one value, one a row, or as many axes as the data."""
        value = self.array("fraction", fraction)
        shape = tuple(value.shape)
        if len(shape) not in (0, 1, len(like.shape)) or not all(
            size == 1 or _same(size, wanted) for size, wanted in zip(shape, like.shape, strict=False)
        ):
            raise ValueError(f"fraction has shape {shape}, which does not fit data of {tuple(like.shape)}")
        return self._by_row(self.backend.xp, value, like) if len(shape) == 1 else value

    def result(self, x: Array) -> Array:
        return self.backend.cast(x, self.dtype)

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

    def host_index(self, steps: list[int]) -> Index:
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

    def rows(self, index: Index, value: Array, like: Array) -> Array:
        """One unrounded value a row, in the working dtype and shaped to meet `like`. None stays None."""
        if value is None:
            return None
        place: Callable[[Any, str], Array] = self.backend.asarray if index.known else self.backend.cast
        return place(self._by_row(self.namespace(index), value, like), self.working)

    def weights(self, index: Index, like: Array, *names: str) -> list[Array]:
        """Columns at these steps, ready to multiply `like`. A column that is not kept gives None."""
        return [self.rows(index, self.read(index, n) if n in self.columns else None, like) for n in names]

    def _by_row(self, xp: Any, value: Array, like: Array) -> Array:
        return xp.reshape(value, (-1,) + (1,) * (len(like.shape) - 1))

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
            like is not None and shape not in ((), (1,)) and not _same(shape[0], like.shape[0])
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


def _same(size: int | None, other: int | None) -> bool:
    """Whether two lengths agree. TensorFlow traces an unknown one as None."""
    return size is None or other is None or size == other
