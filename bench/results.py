"""What a run found: the saved JSON, from which the table and the plot are drawn."""

import itertools
import math
import statistics
from typing import Literal

import msgspec

from alphabar.bench.workloads import Workload


class Row(msgspec.Struct, kw_only=True):
    """One workload's figures. Only a row that conforms has any."""

    workload: Workload
    status: Literal["conforms", "fails", "error", "unsupported"]
    message: str = ""
    error_over_allowed: float | None = None
    rounds: int | None = None
    median_seconds: float | None = None
    iqr_seconds: float | None = None
    ns_per_element_step: float | None = None
    compile_seconds: float | None = None
    """How much longer the first call took than the median."""
    peak_memory_bytes: int | None = None
    others_load: float | None = None
    """How many cores other processes kept busy during the timed rounds."""
    speedup_over_diffusers: float | None = None
    speedup_over_plain: float | None = None
    """Over the fastest plain loop, in any framework."""
    times_a_copy: float | None = None
    """One step's time over that of the fastest copy of the array."""

    def set_times(self, seconds: list[float], first_call: float, steps: int) -> None:
        self.rounds, self.median_seconds = len(seconds), statistics.median(seconds)
        quartiles = statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else seconds
        self.iqr_seconds = quartiles[-1] - quartiles[0]
        self.ns_per_element_step = 1e9 * self.median_seconds / (steps * math.prod(self.workload.shape))
        self.compile_seconds = max(first_call - self.median_seconds, 0.0)


class Curve(msgspec.Struct, kw_only=True):
    """A sampler's error against the exact solution, for each number of model calls."""

    levels: str
    sampler: str
    calls: list[int]
    errors: list[float]


class Results(msgspec.Struct, kw_only=True):
    format: Literal[1]
    versions: dict[str, str]
    hardware: dict[str, str]
    notes: list[str]
    rows: list[Row]
    accuracy: list[Curve] = []

    @property
    def exit_status(self) -> int:
        statuses = {row.status for row in self.rows}
        if "error" in statuses:
            return 2
        return 1 if "fails" in statuses else 0 if "conforms" in statuses or self.accuracy else 2

    def cells(self) -> dict[str, list[Row]]:
        cells: dict[str, list[Row]] = {}
        for row in self.rows:
            cells.setdefault(row.workload.cell, []).append(row)
        return cells

    def curves(self) -> dict[str, list[Curve]]:
        """By their levels."""
        return {levels: list(group) for levels, group in itertools.groupby(self.accuracy, lambda c: c.levels)}

    def compare(self) -> None:
        """Fill in each row's ratios."""
        cells = self.cells()
        for row in self.rows:
            if (own := row.ns_per_element_step) is None:
                continue
            w = row.workload
            copy = fastest(cells.get(msgspec.structs.replace(w, job="copy", denoiser="").cell, []), "plain")
            row.times_a_copy = copy and own / copy
            if w.job != "copy":
                diffusers, plain = fastest(cells[w.cell], "diffusers"), fastest(cells[w.cell], "plain")
                row.speedup_over_diffusers = diffusers and diffusers / own
                row.speedup_over_plain = plain and plain / own


def fastest(rows: list[Row], implementation: str, **also: str) -> float | None:
    """The least ns per element and step among an implementation's rows that conform, and match `also`."""
    wanted = {"implementation": implementation, **also}.items()
    chosen = [row for row in rows if all(getattr(row.workload, key) == value for key, value in wanted)]
    return min((r.ns_per_element_step for r in chosen if r.ns_per_element_step is not None), default=None)
