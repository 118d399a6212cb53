"""Results as a picture."""

import io
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from alphabar.bench.results import Curve, Results, Row
from alphabar.bench.table import label, title
from alphabar.bench.workloads import LOOPS

_COLOURS = {"alphabar": "#0072B2", "diffusers": "#D55E00", "plain": "#999999", "subject": "#009E73"}
_DEFAULT_CALL = "#56B4E9"
_COLUMNS = 3


def draw(results: Results, kind: str) -> bytes:
    """Error curves, then bars for each sampling cell, or every cell if none samples. `kind` is "png"..."""
    timed = [[row for row in rows if row.ns_per_element_step] for rows in results.cells().values()]
    timed = [rows for rows in timed if rows]
    cells = [rows for rows in timed if rows[0].workload.job in LOOPS] or timed
    families = results.curves()
    columns = min(len(families) + len(cells), _COLUMNS) or 1
    lines = math.ceil((len(families) + len(cells)) / columns) or 1
    figure = Figure(figsize=(4.8 * columns, 3.1 * lines + 0.4), layout="constrained")
    for number, curves in enumerate(families.values(), 1):
        _errors(figure.add_subplot(lines, columns, number), curves)
    for number, rows in enumerate(cells, len(families) + 1):
        _times(figure.add_subplot(lines, columns, number), rows)
    for axes in figure.axes:
        axes.tick_params(labelsize=8)
        axes.tick_params(which="minor", bottom=False, labelbottom=False)
        axes.spines[["top", "right"]].set_visible(False)
    if families:
        figure.axes[0].legend(fontsize=7, frameon=False, loc="lower left")
    if cells:
        hardware = ", ".join(f"{name} {value}" for name, value in results.hardware.items())
        figure.supxlabel(f"Bars: ns per element and step, less is faster\n{hardware}", fontsize=9)
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=100)
    return picture.getvalue()


def _errors(axes: Axes, curves: list[Curve]) -> None:
    for curve, marker in zip(curves, "osD^vPX*<>", strict=False):
        axes.loglog(curve.calls, curve.errors, marker=marker, markersize=4, label=curve.sampler)
    axes.set_xticks(curves[0].calls, map(str, curves[0].calls))
    axes.set(xlabel="model calls", ylabel="error")
    axes.set_title(f"{curves[0].levels} levels", fontsize=10)


def _times(axes: Axes, rows: list[Row]) -> None:
    values = [row.ns_per_element_step or 0.0 for row in rows]
    colours = [
        _DEFAULT_CALL if (w.implementation, w.mode) == ("alphabar", "eager") else _COLOURS[w.implementation]
        for w in (row.workload for row in rows)
    ]
    bars = axes.barh(range(len(rows)), values, color=colours, tick_label=[label(row) for row in rows])
    axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=2, fontsize=8)
    axes.set(xscale="log", xlim=(min(values) / 3, max(values) * 3), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title(rows[0]), fontsize=10)
