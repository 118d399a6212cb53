"""Lays out error against the step, for the page to draw as SVG."""

import math
from dataclasses import dataclass

from .report import Curve, SubjectReport, Value

WIDTH, HEIGHT = 340, 170
LEFT, RIGHT, TOP, BOTTOM = 40, 326, 12, 146
# Powers of ten of the budget. Every plot has the same range, so that they compare; the ends hold the rest.
_LOWEST, _HIGHEST = -4, 6
_TICKS = {"≤10⁻⁴": 1e-4, "0.01": 1e-2, "1": 1.0, "100": 1e2, "10⁴": 1e4, "≥10⁶": 1e6}


@dataclass(frozen=True)
class Line:
    dtype: str
    points: list[tuple[float, float]]
    over: list[tuple[float, float, str]]  # the points over the budget, each with a caption


@dataclass(frozen=True)
class Plot:
    schedule: str
    steps: list[tuple[float, int]]  # the ticks of the horizontal axis
    lines: list[Line]


def height_of(ratio: Value) -> float:
    """An error that is not a number is as bad as can be."""
    size = math.inf if math.isnan(float(ratio)) else float(ratio)
    power = min(math.log10(max(size, 10.0**_LOWEST)), _HIGHEST)
    return round(BOTTOM - (BOTTOM - TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST), 1)


LEVELS = {label: height_of(ratio) for label, ratio in _TICKS.items()}


def _plot(curves: list[Curve]) -> Plot:
    steps = [t for curve in curves for t in curve.t]
    first, last = min(steps), max(steps)

    def across(t: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * ((t - first) / max(last - first, 1)), 1)

    lines = []
    for curve in curves:
        pairs = list(zip(curve.t, curve.ratio, strict=False))
        over = [(t, ratio) for t, ratio in pairs if not float(ratio) <= 1]
        lines.append(
            Line(
                curve.dtype,
                [(across(t), height_of(ratio)) for t, ratio in pairs],
                [(across(t), height_of(ratio), f"step {t}: {ratio} budgets") for t, ratio in over],
            )
        )
    ticks = sorted({first, (first + last + 1) // 2, last})
    return Plot(curves[0].schedule, [(across(t), t) for t in ticks], lines)


def plots(subject: SubjectReport) -> dict[str, Plot]:
    """One for each operation, with a line for each dtype."""
    by_op: dict[str, list[Curve]] = {}
    for curve in subject.curves:
        if curve.t:
            by_op.setdefault(curve.op, []).append(curve)
    return {op: _plot(curves) for op, curves in by_op.items()}
