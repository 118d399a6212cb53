"""Timestep lists, in integer arithmetic."""

import numpy as np

from alphabar.backends.adapters.base import Array
from alphabar.backends.conventions import Conventions
from alphabar.backends.validation import integer


def timesteps(total: int, steps: int | None, conventions: Conventions) -> list[int]:
    """`steps` of the `total` steps, descending. None is all of them, whatever the spacing."""
    if steps is None:
        return list(range(total - 1, -1, -1))
    n = integer("steps", steps, 1, total)
    spacing, offset = conventions.spacing, conventions.offset
    i = np.arange(n, dtype=np.int64 if total < 10**6 else object)  # 4 T i² must not overflow
    if spacing == "leading":
        rising = i * (total // n) + offset
    elif spacing == "quadratic":
        rising = 4 * total * i**2 // (5 * max(n - 1, 1) ** 2) + offset
    elif spacing == "trailing" or n == 1:
        rising = _nearest((i + 1) * total, n) - 1
    else:
        rising = _nearest(i * (total - 1), n - 1)
    if (rising[1:] == rising[:-1]).any():
        raise ValueError(f"{spacing} spacing repeats a step when it takes {n} of {total}; take fewer")
    if rising[-1] >= total:
        raise ValueError(
            f"{spacing} spacing with offset {offset} leaves the range 0..{total - 1} when it takes {n} steps"
        )
    descending: list[int] = rising[::-1].tolist()
    return descending


def _nearest(numerator: Array, denominator: int) -> Array:
    """The quotient, rounded half up."""
    return (2 * numerator + denominator) // (2 * denominator)
