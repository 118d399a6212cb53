"""Running error analysis: a float64 value that carries how far rounding could have moved it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dtypes import CONFORMANT, Array

# A weight is rounded to the data's dtype before use, and may take one more operation there.
_CAST = 2.0
_COARSEST = 2.0**-8
# The table error of a logarithm whose argument rounding could have taken to zero: about 1000 nats.
LOST = 2.0**34


@dataclass(slots=True)
class Bounded:
    """|error| ≤ u_data · data + u_table · (table + |drift|), to first order.

    `drift` is signed: it follows the error that the running product leaves in ᾱ_t and ᾱ_s alike, so that
    it cancels in their ratio as it does in real code. Operations on tables alone round at u_table;
    those that touch data round at u_data. None stands for an error of zero.
    """

    value: Any
    data: Any = None
    table: Any = None
    drift: Any = None
    is_data: bool = False

    __array_ufunc__ = None

    def __add__(self, other: Any) -> Bounded:
        return _derived(self.value + _value(other), (self, None), (other, None))

    def __sub__(self, other: Any) -> Bounded:
        return _derived(self.value - _value(other), (self, None), (other, -1.0))

    def __rsub__(self, other: Any) -> Bounded:
        return _derived(other - self.value, (self, -1.0))

    def __neg__(self) -> Bounded:
        return replace(self, value=-self.value, drift=None if self.drift is None else -self.drift)

    def __mul__(self, other: Any) -> Bounded:
        product = _derived(self.value * _value(other), (self, _value(other)), (other, self.value))
        if other is self:  # first order sees no error in the square of a difference that is near zero
            product.table = _plus(product.table, CONFORMANT * self.table_error**2)
            product.data = _plus(product.data, None if self.data is None else _COARSEST * self.data**2)
        return product

    def __truediv__(self, other: Any) -> Bounded:
        inverse = 1 / _value(other)
        quotient = self.value * inverse
        result = _derived(quotient, (self, inverse), (other, -quotient * inverse))
        return other.guarded(result, np.inf) if isinstance(other, Bounded) else result

    def __rtruediv__(self, other: Any) -> Bounded:
        return self.guarded(_derived(other / self.value, (self, -other / self.value**2)), np.inf)

    __radd__ = __add__
    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> Bounded:
        return self.mapped(lambda part: part[index])

    @property
    def table_error(self) -> Any:
        return (0.0 if self.table is None else self.table) + (0.0 if self.drift is None else abs(self.drift))

    def mapped(self, move: Any) -> Bounded:
        """Apply one rearrangement to the value and its errors."""
        parts = [self.value, self.data, self.table, self.drift]
        shape = np.shape(self.value)
        value, data, table, drift = (None if p is None else move(np.broadcast_to(p, shape)) for p in parts)
        return Bounded(value, data, table, drift, self.is_data)

    def guarded(self, result: Bounded, error: float) -> Bounded:
        """`result`, with the given error wherever this number could have been rounded to zero."""
        near_zero = 4 * CONFORMANT * self.table_error > abs(self.value)
        if np.any(near_zero):
            result.table = np.where(near_zero, error, result.table)
        return result

    def cast(self) -> Bounded:
        """Rounded to the data's dtype."""
        return Bounded(self.value, _plus(self.data, _CAST * abs(self.value)), self.table, self.drift, True)

    def widened(self, table: Any) -> Bounded:
        return replace(self, table=_plus(self.table, table))

    def cancelling(self) -> Bounded:
        """For a form that loses digits to cancellation: it can be conformant, but not accurate."""
        return replace(self, data=None, table=_plus(self.table, self.data))

    def sqrt(self) -> Bounded:
        # Near zero a root turns an error of u into √u, so the slope is a chord's, not the tangent's.
        radicand, error = np.maximum(self.value, 0), CONFORMANT * self.table_error
        root = np.sqrt(radicand)
        chord = np.maximum(root + np.sqrt(np.maximum(radicand - error, 0)), np.sqrt(error))
        return _derived(root, (self, 1 / np.where(chord > 0, chord, 1)))

    def log(self) -> Bounded:
        return self.guarded(_derived(np.log(self.value), (self, 1 / self.value)), LOST)

    def exp(self) -> Bounded:
        value = np.exp(self.value)
        return _derived(value, (self, value))

    def cos(self) -> Bounded:
        return _derived(np.cos(self.value), (self, -np.sin(self.value)))

    def gap(self) -> Bounded:
        """r − 1 − log r, which is flat at r = 1."""
        result = _derived(self.value - 1 - np.log(self.value), (self, 1 - 1 / self.value))
        return result.widened(CONFORMANT * (self.table_error / self.value) ** 2)

    def clip(self, low: Any, high: Any) -> Bounded:
        """Errors vanish where even 16-bit rounding could not bring the value back into range."""
        value = np.clip(self.value, low, high)
        reach = 4 * _COARSEST * (0.0 if self.data is None else self.data) + 16 * CONFORMANT * self.table_error
        inside = ~(abs(self.value - value) > reach)
        return replace(self.mapped(lambda part: np.where(inside, part, 0.0)), value=value)

    def sum(self, axis: int) -> Bounded:
        """In any order: n roundings add up like a random walk."""
        result = self.mapped(lambda part: part.sum(axis))
        rounding = (1 + math.sqrt(self.value.shape[axis])) * abs(self.value).sum(axis)
        return replace(result, data=_plus(result.data, rounding), is_data=True)


def select(condition: Array, yes: Any, no: Any) -> Bounded:
    yes, no = (x if isinstance(x, Bounded) else Bounded(x) for x in (yes, no))
    if yes.is_data != no.is_data:
        yes, no = (x if x.is_data else x.cast() for x in (yes, no))
    pairs = [(yes.value, no.value), (yes.data, no.data), (yes.table, no.table), (yes.drift, no.drift)]
    value, data, table, drift = (
        np.where(condition, 0.0 if a is None else a, 0.0 if b is None else b) for a, b in pairs
    )
    return Bounded(value, data, table, drift, yes.is_data)


def through(function: Callable[..., Any], *arguments: Bounded) -> Bounded:
    """`function` as one operation, so that an error in an argument moves all its uses together."""
    values = [x.value for x in arguments]
    result = function(*values)
    steps = [1e-7 * (1e-3 + abs(value)) for value in values]
    slopes = [
        (function(*values[:i], values[i] + h, *values[i + 1 :]) - result) / h for i, h in enumerate(steps)
    ]
    return _derived(result, *zip(arguments, slopes, strict=True))


def _value(x: Any) -> Any:
    return x.value if isinstance(x, Bounded) else x


def _plus(a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else a + b


def _derived(value: Any, *operands: tuple[Any, Any]) -> Bounded:
    """The result of one operation, from its operands and their slopes (None for a slope of 1)."""
    bounded = [(x, slope) for x, slope in operands if isinstance(x, Bounded)]
    result = Bounded(value, is_data=any(x.is_data for x, _ in bounded))
    for x, slope in bounded:
        if result.is_data and not x.is_data:
            x = x.cast()
        size = None if slope is None else abs(slope)
        if x.data is not None:
            result.data = _plus(result.data, x.data if size is None else size * x.data)
        if x.table is not None:
            result.table = _plus(result.table, x.table if size is None else size * x.table)
        if x.drift is not None:
            result.drift = _plus(result.drift, x.drift if slope is None else slope * x.drift)
    if result.is_data:
        result.data = _plus(result.data, abs(value))
    else:
        # Half a unit in the last place: just below 1, where tables lose their digits, that is half of u.
        result.table = _plus(result.table, 2.0**52 * np.spacing(abs(value)))
    return result
