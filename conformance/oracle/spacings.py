"""The named timestep lists (TIME-1), in exact integers. Levels count from 1 and descend."""

from dataclasses import dataclass, replace

import numpy as np

from ..dtypes import Array


@dataclass(frozen=True)
class Spacing:
    """One reading of a named spacing. The first of each name is the spec's own."""

    spacing: str
    rounding: str
    offset: int
    variant: str = ""

    def _fraction(self, total: int, count: int) -> tuple[Array, int]:
        """The ascending positions, counted from 0, as numerators over one denominator."""
        i, gaps = np.arange(count, dtype=np.int64), max(count - 1, 1)
        if self.variant == "one more":  # N + 1 points, less the lowest
            numerator, denominator = replace(self, variant="")._fraction(total, count + 1)
            return numerator[1:], denominator
        if self.spacing == "leading":
            return (i * total, count) if self.variant == "fractional" else (i * (total // count), 1)
        if self.spacing == "trailing":
            return (i + 1) * total - count, count
        if self.spacing == "linspace":
            return (i + (count == 1)) * (total - 1), gaps
        if self.variant == "whole":
            return i * i * (total - 1), gaps * gaps
        return 4 * i * i * total, 5 * gaps * gaps

    def bounds(self, total: int, count: int) -> tuple[Array, Array]:
        """The lowest and highest level of each entry: float rounding may settle a tie either way."""
        numerator, denominator = self._fraction(total, count)
        if self.rounding == "rounded":
            numerator, denominator = 2 * numerator + denominator, 2 * denominator
        # A float32 linspace of up to `total` errs by about this much.
        doubt = 0 if denominator == 1 else max(int(denominator * total * 2.0**-22), 1)
        low, high = (numerator - doubt) // denominator, (numerator + max(doubt - 1, 0)) // denominator
        return np.maximum(low, 0)[::-1] + 1 + self.offset, high[::-1] + 1 + self.offset

    def levels(self, total: int, count: int) -> Array:
        """Halves round up."""
        numerator, denominator = self._fraction(total, count)
        half = denominator if self.rounding == "rounded" else 0
        return np.asarray(((2 * numerator + half) // (2 * denominator))[::-1] + 1 + self.offset)

    def fits(self, levels: Array, total: int) -> bool:
        low, high = self.bounds(total, len(levels))
        return len(levels) == 1 or bool(((low <= levels) & (levels <= high)).all())


_READINGS = (
    ("leading", "truncated", ""),
    ("trailing", "rounded", ""),
    ("linspace", "rounded", ""),
    ("quadratic", "truncated", ""),
    ("leading", "truncated", "fractional"),
    ("leading", "rounded", "fractional"),
    ("trailing", "truncated", ""),
    ("linspace", "truncated", ""),
    ("quadratic", "rounded", ""),
    ("quadratic", "truncated", "whole"),
    ("quadratic", "rounded", "whole"),
    ("leading", "truncated", "one more"),
    ("linspace", "rounded", "one more"),
)
SPACINGS = tuple(Spacing(name, how, offset, variant) for offset in (0, 1) for name, how, variant in _READINGS)


def coverage(total: int, count: int) -> tuple[int, int]:
    """The lowest start of the named spacings, and an end twice as high as that of a list even in t²."""
    return min((count - 1) * (total // count), 4 * total // 5 - 1) + 1, int(2 * total / count**0.5)


def flaw(levels: Array, total: int, count: int) -> str | None:
    """What TIME-2 finds wrong with a list that should have `count` entries."""
    if (levels != np.round(levels)).any():
        return "holds steps that are not integers"
    if len(levels) != count:
        return "has the wrong length"
    if levels.min() < 1 or levels.max() > total:
        return "leaves the range"
    if (levels[1:] >= levels[:-1]).any():
        return "repeats a step" if (levels[1:] == levels[:-1]).any() else "does not descend"
    top, bottom = coverage(total, count)
    if levels[0] < top:
        return "starts below every named spacing"
    if levels[-1] > bottom:
        return "stays near the top and then jumps to clean data"
    return None
