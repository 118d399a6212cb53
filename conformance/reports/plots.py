"""Lays out noise levels and errors against the step, for the page to draw as SVG."""

import math
from dataclasses import dataclass

from .records import Curve, LevelCurve, SubjectReport, Value

WIDTH, HEIGHT = 340, 170
LEFT, RIGHT, TOP, BOTTOM = 40, 326, 12, 146
# Powers of ten of the allowed error. Every plot has the same range, and its ends hold the rest.
_LOWEST, _HIGHEST = -4, 6
_TICKS = {"≤10⁻⁴": 1e-4, "0.01": 1e-2, "1": 1.0, "100": 1e2, "10⁴": 1e4, "≥10⁶": 1e6}
_SHOWN = 1e-4  # the least gap between two shares of noise that a caption's digits show


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    marks: list[tuple[float, float, str]]  # points that are drawn, each with a caption


@dataclass(frozen=True)
class Plot:
    title: str
    remark: str
    across: dict[str, float]  # the ticks of the horizontal axis
    up: dict[str, float]
    lines: list[Line]
    limit: float | None = None  # the height above which a point is a fault


def _x(share: float) -> float:
    return round(LEFT + (RIGHT - LEFT) * share, 1)


def _y(share: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * min(max(share, 0), 1), 1)


def _size(x: Value) -> float:
    """What is not a number is as bad as can be."""
    return math.inf if math.isnan(float(x)) else float(x)


def height_of(ratio: Value) -> float:
    return _y((math.log10(max(_size(ratio), 10.0**_LOWEST)) - _LOWEST) / (_HIGHEST - _LOWEST))


def _error_plot(op: str, curves: list[Curve]) -> Plot:
    steps = [t for curve in curves for t in curve.t]
    first, last = min(steps), max(steps)

    def across(t: int) -> float:
        return _x((t - first) / max(last - first, 1))

    lines = []
    for curve in curves:
        points = [(t, x, (across(t), height_of(x))) for t, x in zip(curve.t, curve.ratio, strict=False)]
        over = [(*at, f"step {t}: {x} times the allowed error") for t, x, at in points if _size(x) > 1]
        lines.append(Line(curve.dtype, [at for _, _, at in points], over))
    ticks = {f"t = {t}": across(t) for t in (first, (first + last + 1) // 2, last)}
    heights = {label: height_of(ratio) for label, ratio in _TICKS.items()}
    return Plot(op, f"{curves[0].schedule} schedule", ticks, heights, lines, height_of(1.0))


def errors(subject: SubjectReport) -> list[Plot]:
    """One for each operation, with a line for each dtype. Those that show a fault come first."""
    by_op: dict[str, list[Curve]] = {}
    for curve in subject.curves:
        if curve.t:
            by_op.setdefault(curve.op, []).append(curve)
    drawn = [_error_plot(op, curves) for op, curves in by_op.items()]
    return sorted(drawn, key=lambda plot: not any(line.marks for line in plot.lines))


def _gaps(curve: LevelCurve) -> list[float]:
    return [_size(abs(float(a) - float(b))) for a, b in zip(curve.labelled, curve.actual, strict=False)]


def _level_plot(curve: LevelCurve) -> Plot:
    gaps = _gaps(curve)
    names = [*(f"call {number}" for number in range(1, len(gaps))), "the result"]
    xs = [_x(place / max(len(gaps) - 1, 1)) for place in range(len(gaps))]
    captions = [
        f"{name}: labelled {float(labelled):.2%} noise, has {float(actual):.2%}"
        for name, labelled, actual in zip(names, curve.labelled, curve.actual, strict=False)
    ]
    lines = []
    for name, shares in (("actual", curve.actual), ("labelled", curve.labelled)):
        places = zip(xs, map(float, shares), captions, strict=False)
        marks = [(x, _y(share), caption) for x, share, caption in places if math.isfinite(share)]
        lines.append(Line(name, [(x, y) for x, y, _ in marks], marks if name == "actual" else []))
    widest = gaps.index(max(gaps))
    return Plot(
        ", ".join(filter(None, (curve.configuration, f"N = {curve.steps}"))),
        f"Widest gap at {captions[widest]}" if gaps[widest] >= _SHOWN else f"They agree to {_SHOWN:.2%}",
        {names[place]: xs[place] for place in (0, len(gaps) // 2, -1)},
        {f"{share:.0%}": _y(share) for share in (0, 0.25, 0.5, 0.75, 1)},
        lines,
    )


def levels(subject: SubjectReport) -> list[Plot]:
    """One for each run, the widest gap between label and truth first."""
    curves = sorted(filter(_gaps, subject.levels), key=lambda curve: -max(_gaps(curve)))
    return list(map(_level_plot, curves))
