"""Results as a picture."""

import io
import math

from matplotlib.figure import Figure

from alphabar.bench.results import Results
from alphabar.bench.table import label, title
from alphabar.bench.workloads import LOOPS

_COLOURS = {"alphabar": "#0072B2", "diffusers": "#D55E00", "plain": "#999999", "subject": "#009E73"}


def draw(results: Results, kind: str) -> bytes:
    """A panel of bars for each sampling cell, or for every cell if none samples. `kind` is "png", "svg"..."""
    timed = [[row for row in rows if row.ns_per_element_step] for rows in results.cells().values()]
    timed = [rows for rows in timed if rows]
    cells = [rows for rows in timed if rows[0].workload.job in LOOPS] or timed
    cells.sort(key=lambda rows: (rows[0].workload.denoiser, rows[0].workload.job != "ddpm"))
    columns = min(len(cells), 3) or 1
    lines = math.ceil(len(cells) / columns) or 1
    figure = Figure(figsize=(4.8 * columns, 3.1 * lines + 0.4), layout="constrained")
    for number, rows in enumerate(cells, 1):
        axes = figure.add_subplot(lines, columns, number)
        values = [row.ns_per_element_step or 0.0 for row in rows]
        colours = [_COLOURS[row.workload.implementation] for row in rows]
        bars = axes.barh(range(len(rows)), values, color=colours, tick_label=[label(row) for row in rows])
        axes.bar_label(bars, [f"{value:.3g}" for value in values], padding=2, fontsize=8)
        axes.set(xscale="log", xlim=(min(values) / 3, max(values) * 3), ylim=(len(rows) - 0.4, -0.6))
        axes.set_title(title(rows[0]), fontsize=10)
        axes.tick_params(labelsize=8)
        axes.tick_params(which="minor", labelbottom=False)
        axes.spines[["top", "right"]].set_visible(False)
    hardware = ", ".join(f"{name} {value}" for name, value in results.hardware.items())
    figure.supxlabel(f"ns per element and step, less is faster\n{hardware}", fontsize=9)
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=100)
    return picture.getvalue()
