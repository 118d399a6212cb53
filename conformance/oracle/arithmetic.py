"""Functions that work alike on arrays of balls, on `Bounded` numbers and on arrays of floats."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from flint import arb, ctx

from ..dtypes import Array
from . import bounds
from .bounds import Bounded

Number = Any

balls = np.frompyfunc(arb, 1, 1)
# A radicand that is exactly zero is a ball around zero, and so partly negative.
_ball_sqrt = np.frompyfunc(lambda x: x.nonnegative_part().sqrt(), 1, 1)
_ball_erfc = np.frompyfunc(arb.erfc, 1, 1)
_float_erfc = np.vectorize(math.erfc, otypes=[float])


def precise(bits: int = 192) -> AbstractContextManager[None]:
    """By default, enough bits that the root of a cancelled radicand still has its 53."""
    context: AbstractContextManager[None] = ctx.workprec(bits)
    return context


def is_ball(x: Number) -> bool:
    return isinstance(x, arb) or (isinstance(x, np.ndarray) and x.dtype == object)


def floats(x: Number) -> Array:
    """The nearest float64 values, without errors."""
    return np.asarray(x.value if isinstance(x, Bounded) else x).astype(np.float64, copy=False)


def pi_like(x: Number) -> Number:
    """π in the arithmetic of `x`."""
    return arb.pi() if is_ball(x) else math.pi


def sqrt(x: Number) -> Number:
    return x.sqrt() if isinstance(x, Bounded) else _ball_sqrt(x) if is_ball(x) else np.sqrt(x)


def erfc(x: Number) -> Number:
    return _ball_erfc(x) if is_ball(x) else _float_erfc(x)


def log(x: Number) -> Number:
    return x.log() if isinstance(x, Bounded) else np.log(x)


def exp(x: Number) -> Number:
    return x.exp() if isinstance(x, Bounded) else np.exp(x)


def cos(x: Number) -> Number:
    return x.cos() if isinstance(x, Bounded) else np.cos(x)


def gap(r: Number) -> Number:
    """r − 1 − log r: twice the KL between two normals of one mean whose variances have the ratio r."""
    return r.gap() if isinstance(r, Bounded) else r - 1 - log(r)


def square(x: Number) -> Number:
    return x * x


def where(condition: Array, yes: Number, no: Number) -> Number:
    if isinstance(yes, Bounded) or isinstance(no, Bounded):
        return bounds.select(condition, yes, no)
    if is_ball(yes) != is_ball(no):
        yes, no = balls(yes), balls(no)
    return np.where(condition, yes, no)


def clip(x: Number, low: float, high: float) -> Number:
    if isinstance(x, Bounded):
        return x.clip(low, high)
    plain = floats(x)
    return where(plain < low, low, where(plain > high, high, x))


def take(x: Number, columns: Array) -> Number:
    """One entry from each row."""
    if isinstance(x, Bounded):
        return x.mapped(lambda part: np.take_along_axis(part, columns, -1))
    return np.take_along_axis(x, columns, -1)


def row_mean(x: Number) -> Number:
    return (x.sum(-1) / floats(x).shape[-1])[..., None]
