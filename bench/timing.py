"""Measures one workload in its worker, under pytest-benchmark."""

import importlib.metadata
import math
import os
import platform
import time
from typing import Any

import psutil

from alphabar.bench.results import Results, Row
from alphabar.bench.workers import Worker, WorkerError
from alphabar.bench.workloads import Selection, Workload
from alphabar.conformance.entry import check
from alphabar.conformance.errors import CannotRun

_ROUND, _ROW = 0.01, 0.2  # seconds: the least that a round lasts, and what a row aims at
_FEWEST_ROUNDS = 3
_PACKAGES = ("alphabar", "numpy", "numba", "diffusers")


class Clock:
    """pytest-benchmark's timer. It runs only by what workers report, so no figure includes the pipe."""

    now = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.now


class Bench:
    """The workers and the rows of one run."""

    def __init__(self, selection: Selection, rounds: int | None) -> None:
        self.selection, self.rounds = selection, rounds
        self.workers: dict[str, Worker] = {}
        self.faults: dict[str, str] = {}
        memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
        hardware = {
            "cpu": _processor(),
            "cores": str(os.cpu_count()),
            "memory": memory,
            "on": platform.system(),
        }
        versions = {"python": platform.python_version()} | _installed_versions()
        self.results = Results(
            format=1, versions=versions, hardware=hardware, notes=selection.notes(), rows=[]
        )

    def start(self, workloads: list[Workload]) -> None:
        """Start every framework at once, and check each subject. Raises CannotRun."""
        for name in dict.fromkeys(w.backend for w in workloads if w.implementation != "subject"):
            self._worker(name).send("open", name, self.selection.device)
        for name, worker in self.workers.items():
            try:
                self.results.versions[name], gpu = worker.receive()
            except WorkerError as error:
                raise CannotRun(f"cannot time {name}: {error}") from error
            self.results.hardware |= {"gpu": gpu} if gpu else {}
        for target in self.selection.subject:
            report = check(target, device=self.selection.device)
            if report.exit_status == 2:
                raise CannotRun(f"cannot time {target}: {report.subjects[0].error}")
            if not report.ok:
                self.faults[target] = (
                    f"{report.subjects[0].findings[0].message} (see alphabar check {target})"
                )

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def measure(self, workload: Workload, benchmark: Any) -> Row:
        try:
            row = self._measured(workload, benchmark)
        except NotImplementedError as error:
            row = Row(workload=workload, status="unsupported", message=str(error))
        except WorkerError as error:
            row = Row(workload=workload, status="error", message=str(error))
        self.results.rows.append(row)
        return row

    def _measured(self, workload: Workload, benchmark: Any) -> Row:
        subject = workload.implementation == "subject"
        if subject and workload.backend in self.faults:
            return Row(workload=workload, status="fails", message=self.faults[workload.backend])
        worker = self._worker(f"subject {workload.backend}" if subject else workload.backend)
        steps, first_call, error = worker.ask("prepare", workload)
        if not error <= 1:
            message = f"its output in {workload.cell} is off by {error:.3g} times what rounding allows"
            return Row(workload=workload, status="fails", message=message)
        peak = worker.peak_memory(workload.device)
        once = worker.ask("time", 1)  # warm again, after the memory was handed back
        calls, seconds = math.ceil(_ROUND / once), list[float]()

        def one_round() -> None:
            seconds.append(worker.ask("time", calls))
            Clock.now += seconds[-1]

        benchmark.group, started, others = workload.cell, time.perf_counter(), worker.others_cpu_seconds()
        benchmark.pedantic(one_round, rounds=self.rounds or max(int(_ROW / (calls * once)), _FEWEST_ROUNDS))
        row = Row(workload=workload, status="conforms", error_over_allowed=error, peak_memory_bytes=peak)
        row.others_load = max(worker.others_cpu_seconds() - others, 0) / (time.perf_counter() - started)
        row.set_times(seconds, first_call, steps)
        for name in ("ns_per_element_step", "compile_seconds", "peak_memory_bytes"):
            benchmark.extra_info[name] = getattr(row, name)
        return row

    def _worker(self, name: str) -> Worker:
        if name not in self.workers or not self.workers[name].process.is_alive():
            self.workers[name] = Worker()
        return self.workers[name]


def _processor() -> str:
    from pytest_benchmark.plugin import get_cpu_info

    return str(get_cpu_info().get("brand_raw", platform.machine()))


def _installed_versions() -> dict[str, str]:
    found = {name: next(iter(importlib.metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {name: package.version for name, package in found.items() if package}
