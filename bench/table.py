"""Results as text."""

import io
import os

from rich import box
from rich.console import Console
from rich.table import Table

from alphabar.backends import BACKENDS
from alphabar.bench.results import Results, Row, fastest

_COLUMNS = ("ns", "±IQR", "ms/call", "diffusers", "plain", "copy", "compile s", "MiB")
_KEY = (
    "ns: the median, per element and step. diffusers, plain: how many times faster than diffusers and than "
    "the fastest plain loop. copy: how many copies of the array a step costs. MiB: peak memory of one call."
)


def render(results: Results) -> str:
    text = io.StringIO()
    console = Console(file=text, width=104, markup=False, highlight=False)
    for table in (_details(results), _summary(results)):
        if table.row_count:
            console.print(table)
    console.print(_KEY)
    for facts in (results.versions, results.hardware):
        console.print(", ".join(f"{name} {value}" for name, value in facts.items()))
    for note in results.notes:
        console.print(note)
    if disturbed := sum(map(_disturbed, results.rows)):
        console.print(f"! Other processes were busy during {disturbed} rows, so those may be too slow.")
    problems = {
        f"{label(r)} {_STATUS[r.status]}: {r.message}" for r in results.rows if r.status != "conforms"
    }
    for problem in sorted(problems):
        console.print(problem)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


_STATUS = {"fails": "does not conform", "error": "could not run", "unsupported": "is unsupported"}


def label(row: Row) -> str:
    w = row.workload
    if w.implementation in ("subject", "diffusers"):
        return w.backend if w.implementation == "subject" else "diffusers"
    return w.backend if w.job == "copy" else f"{w.implementation} {w.backend} {w.mode}"


def title(row: Row) -> str:
    w = row.workload
    return " ".join(filter(None, (w.job, w.denoiser, w.size, w.dtype)))


def _disturbed(row: Row) -> bool:
    return (row.others_load or 0) > (os.cpu_count() or 1) / 5


def _details(results: Results) -> Table:
    table = _table("", *_COLUMNS)
    for rows in results.cells().values():
        table.add_row(title(rows[0]))
        for row in rows:
            table.add_row(
                f"{'!' if _disturbed(row) else ' '} {label(row)}", *_figures(row), end_section=row is rows[-1]
            )
    return table


def _figures(row: Row) -> list[str]:
    if row.median_seconds is None or row.iqr_seconds is None:
        return [row.status]
    return [
        _number(row.ns_per_element_step),
        f"{row.iqr_seconds / row.median_seconds:.0%}",
        _number(row.median_seconds * 1e3),
        *(
            _number(ratio, "x")
            for ratio in (row.speedup_over_diffusers, row.speedup_over_plain, row.times_a_copy)
        ),
        f"{row.compile_seconds:.1f}",
        f"{(row.peak_memory_bytes or 0) / 2**20:.1f}",
    ]


def _summary(results: Results) -> Table:
    """Each backend in its faster mode, against diffusers."""
    table = _table("times faster than diffusers", *BACKENDS, "best / plain")
    for rows in results.cells().values():
        diffusers, plain, best = (fastest(rows, name) for name in ("diffusers", "plain", "alphabar"))
        if diffusers and best:
            times = [fastest(rows, "alphabar", backend) for backend in BACKENDS]
            ratios = [*(own and diffusers / own for own in times), plain and plain / best]
            mark = " !" if any(map(_disturbed, rows)) else ""
            table.add_row(title(rows[0]) + mark, *(_number(ratio, "x") for ratio in ratios))
    return table


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for name in others:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def _number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return f"{value:.{0 if value >= 100 else 1 if value >= 3 else 2 if value >= 0.03 else 4}f}{unit}"
