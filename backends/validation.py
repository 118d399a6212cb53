"""Checks of values that are known on the host."""

import math
import numbers
from typing import Any

import numpy as np

from alphabar.backends.adapters.base import Floats, to_numpy


def integer(name: str, value: Any, low: int, high: int | None = None) -> int:
    """`value` as an int in low..high, or an error that names it."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < low or (high is not None and int(value) > high):
        wanted = f"at least {low}" if high is None else f"in {low}..{high}"
        raise ValueError(f"{name} must be {wanted}; got {value}")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def checked_eta(eta: Any) -> float:
    if not isinstance(eta, float | int):
        host = to_numpy(eta)
        if host.shape or not (host.dtype.kind in "iu" or "float" in host.dtype.name):
            raise TypeError(f"eta must be one number; got {eta!r:.60}")
        eta = float(host)
    if not 0 <= eta < math.inf:
        raise ValueError(f"eta must be finite and not negative; got {eta}")
    return float(eta)


def labels_within(labels: Any, top: int) -> Floats:
    """Labels in float64, each from 0 to `top`."""
    values = to_numpy(labels).astype(np.float64)
    inside = (values >= 0) & (values <= top)
    if not inside.all():
        raise ValueError(f"each label must lie in [0, {top}]; got {values[~inside][0]:g}")
    return values


def checked_betas(betas: Any) -> Floats:
    """A float64 copy of β_1..β_T, each in (0, 1). The last may be 1: zero terminal SNR."""
    values = _sequence("betas", betas)
    good = (values > 0) & (values < 1)
    good[-1] |= values[-1] == 1
    _require_all("betas", values, good, "lie in (0, 1), and only the last may be 1")
    return values


def checked_alpha_bars(alpha_bars: Any) -> Floats:
    """A float64 copy of ᾱ_1..ᾱ_T, falling strictly from below 1. The last may be 0."""
    values = _sequence("alpha_bars", alpha_bars)
    good = (values >= 0) & (values < np.append(1.0, values[:-1]))
    _require_all("alpha_bars", values, good, "fall strictly, from below 1 to no less than 0")
    return values


def _sequence(name: str, given: Any) -> Floats:
    try:
        values = np.array(to_numpy(given), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers; got {given!r:.60}") from error
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"{name} must be one-dimensional and not empty; got shape {values.shape}")
    return values


def _require_all(name: str, values: Floats, good: Any, rule: str) -> None:
    if not good.all():
        first = int(np.argmin(good))
        raise ValueError(f"{name} must {rule}; {name}[{first}] is {values[first]}")
