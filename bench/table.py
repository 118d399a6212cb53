"""Results as text."""

import io
import os

from rich import box
from rich.console import Console
from rich.table import Table

from alphabar.backends import BACKENDS
from alphabar.bench.results import Results, Row, fastest
from alphabar.bench.workloads import MODES

_COLUMNS = ("ns", "±IQR", "ms/call", "diffusers", "plain", "copy", "compile s", "MiB")
_KEY = (
    "ns: the median, per element and step. diffusers, plain: how many times faster than diffusers and than "
    "the fastest plain loop. copy: how many copies of the array a step costs. MiB: peak memory of one call."
)


def render(results: Results) -> str:
    text = io.StringIO()
    console = Console(file=text, width=104, markup=False, highlight=False)
    for table in (_details(results), _summary(results), _accuracy(results)):
        if table.row_count:
            console.print(table)
    if results.rows:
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
    """Each backend against diffusers: the default call, and then the compiled one."""
    names = [name.replace("tensorflow", "tf") for name in BACKENDS]
    headings = [f"{mode * (name == names[0])}\n{name}" for mode in ("default", "compiled") for name in names]
    table = _table("\ntimes faster than diffusers", *headings)
    for rows in results.cells().values():
        if (diffusers := fastest(rows, "diffusers")) and fastest(rows, "alphabar"):
            times = [
                fastest(rows, "alphabar", backend=name, mode=mode) for mode in MODES for name in BACKENDS
            ]
            figures = [_number(own and diffusers / own) for own in times]
            table.add_row(title(rows[0]) + (" !" if any(map(_disturbed, rows)) else ""), *figures)
    return table


def _accuracy(results: Results) -> Table:
    calls = results.accuracy[0].calls if results.accuracy else []
    table = _table("error on a Gaussian mixture, by model calls", *map(str, calls))
    for levels, curves in results.curves().items():
        table.add_row(f"{levels} levels")
        for curve in curves:
            errors = (f"{error:.1e}" for error in curve.errors)
            table.add_row(f"  {curve.sampler}", *errors, end_section=curve is curves[-1])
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
    decimals = sum(value < bound for bound in (100, 3, 0.1, 0.01))
    return f"{value:.{decimals}f}{unit}"
