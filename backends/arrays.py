"""Turns a call's arguments into checked arrays of one framework and dtype."""

import math
from typing import Any

from alphabar.backends.adapters.base import DTYPES, Array, Backend, to_numpy
from alphabar.backends.validation import one_of

_FRACTION_RULES = {
    "learned_range": "must be in [0, 1]; for a network's v in about [-1, 1], give clip((v + 1) / 2, 0, 1)",
    "learned": "is the variance itself, but it is negative",
}


class Arrays:
    """Results are in `dtype`. Half precision is computed in float32, the `working` dtype."""

    def __init__(self, backend: Backend, dtype: str) -> None:
        one_of("dtype", dtype, DTYPES)
        self.backend, self.dtype = backend, dtype
        self.working = "float64" if dtype == "float64" else "float32"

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
            if len(x.shape) != len(shape) or not all(
                same_size(*pair) for pair in zip(x.shape, shape, strict=True)
            ):
                raise ValueError(f"{name} has shape {tuple(x.shape)}, but {names[0]} has shape {shape}")
        return found

    def fraction(self, fraction: Any, like: Array, variance: str) -> Array:
        """A learned variance's argument: one value, one a row, or as many axes as the data.

        A traced one cannot be refused, so out of range it becomes NaN.
        """
        value, xp = self.array("fraction", fraction), self.backend.xp
        shape = tuple(value.shape)
        if len(shape) not in (0, 1, len(like.shape)) or not all(
            size == 1 or same_size(size, wanted) for size, wanted in zip(shape, like.shape, strict=False)
        ):
            raise ValueError(f"fraction has shape {shape}, which does not fit data of {tuple(like.shape)}")
        outside = self.backend.as_one(_outside, 1.0 if variance == "learned_range" else math.inf, value)
        if self.backend.traced(outside):
            value = xp.where(outside, value * math.nan, value)
        elif xp.any(outside):
            raise ValueError(f"with variance={variance!r}, fraction {_FRACTION_RULES[variance]}")
        return by_row(xp, value, like) if len(shape) == 1 else value

    def result(self, x: Array) -> Array:
        return self.backend.cast(x, self.dtype)


def _outside(most: float, value: Array) -> Array:
    return (value < 0) | (value > most)


def by_row(xp: Any, value: Array, like: Array) -> Array:
    """One value a row, shaped to meet `like`."""
    return xp.reshape(value, (-1,) + (1,) * (len(like.shape) - 1))


def same_size(size: int | None, other: int | None) -> bool:
    """Whether two lengths agree. TensorFlow traces an unknown one as None."""
    return size is None or other is None or size == other
