"""The report as one page that needs no script and no network."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import plots, wording
from .matrix import matrix
from .report import Report

_ENVIRONMENT = Environment(
    loader=PackageLoader("alphabar.conformance"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(report: Report) -> str:
    subjects = report.subjects
    tables, drawn = list(map(matrix, subjects)), list(map(plots.plots, subjects))
    rows = dict.fromkeys(key for table in tables for key in table.rows)
    tested = {key for table in tables for key, total in table.totals.items() if total.status != "not tested"}
    faulty = {op for each in drawn for op, plot in each.items() if any(line.over for line in plot.lines)}
    plotted = dict.fromkeys(op for each in drawn for op in each)
    context: dict[str, Any] = {
        "report": report,
        "tables": tables,
        "rows": [key for key in rows if key in tested],
        "untested": [" ".join(key) for key in rows if key not in tested],
        "plots": drawn,
        "plotted": sorted(plotted, key=lambda op: op not in faulty),
        "dtypes": list(dict.fromkeys(curve.dtype for subject in subjects for curve in subject.curves)),
        "layout": plots,
        "wording": wording,
    }
    return wording.printable(_ENVIRONMENT.get_template("report.html.jinja").render(context))
