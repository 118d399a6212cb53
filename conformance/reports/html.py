"""The report as one page that needs no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import plots, wording
from .matrix import matrix
from .records import Results

_ENVIRONMENT = Environment(
    loader=PackageLoader("alphabar.conformance"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(report: Results) -> str:
    tables = list(map(matrix, report.subjects))
    rows = sorted(dict.fromkeys(row for table in tables for row in table.rows), key=lambda row: not row[2])
    page = _ENVIRONMENT.get_template("report.html.jinja")
    return wording.printable(
        page.render(report=report, tables=tables, rows=rows, plots=plots, wording=wording)
    )
