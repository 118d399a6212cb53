"""Runs the workloads as pytest items, for `pytest bench` and for `alphabar bench`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pytest

from alphabar.bench import table
from alphabar.bench.results import Results
from alphabar.bench.timing import Bench
from alphabar.bench.workloads import DENOISERS, JOBS, MEDIUM, MODES, Selection, Workload
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.files import write_atomically

_RESULTS = pytest.StashKey[Results]()
_REPEATED = {
    "backend": "numpy, torch, jax or tensorflow",
    "job": ", ".join(JOBS),
    "denoiser": " or ".join(DENOISERS),
    "size": f"a shape, such as {MEDIUM}",
    "dtype": "float64, float32, float16 or bfloat16",
    "mode": " or ".join(MODES),
    "subject": "your own, as file.py:Class",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("alphabar bench")
    for axis, values in _REPEATED.items():
        group.addoption(f"--{axis}", action="append", default=[], help=f"{values}; may be repeated")
    group.addoption("--device", default="cpu", help="cpu or gpu")
    group.addoption("--steps", type=int, help="sampling steps, a divisor of 1000")
    group.addoption("--full", action="store_true", help="every combination of the axes")
    group.addoption("--rounds", type=int, help="timed rounds a row (default: enough for 0.2 s, at least 3)")
    group.addoption("--results", type=Path, help="where to write the results as JSON")


def _selection(config: pytest.Config) -> Selection:
    return Selection(**{axis: config.getoption(axis) for axis in Selection.__struct_fields__})


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    selection = _selection(metafunc.config)
    try:
        selection.validate()
    except (ValueError, ImportError) as error:
        pytest.exit(str(error), 2)
    if "workload" in metafunc.fixturenames:  # as plain values, which pytest-benchmark can save
        workloads = {workload.id: msgspec.to_builtins(workload) for workload in selection.workloads()}
        metafunc.parametrize("workload", list(workloads.values()), ids=list(workloads), indirect=True)


@pytest.fixture
def workload(request: pytest.FixtureRequest) -> Workload:
    return Workload(**request.param)


@pytest.fixture(scope="session")
def bench(request: pytest.FixtureRequest) -> Iterator[Bench]:
    items: list[Any] = request.session.items
    chosen = [
        item.callspec.params["workload"] for item in items if "workload" in getattr(item, "fixturenames", ())
    ]
    running = Bench(_selection(request.config), request.config.getoption("rounds"))
    try:
        # With no workload, pytest still makes one item, which it skips.
        running.start([Workload(**each) for each in chosen if isinstance(each, dict)])
        yield running
    except CannotRun as error:
        pytest.exit(str(error), 2)
    finally:
        running.close()
    running.results.compare()
    request.config.stash[_RESULTS] = running.results
    if path := request.config.getoption("results"):
        write_atomically(path, msgspec.json.format(msgspec.json.encode(running.results)) + b"\n")


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if _RESULTS in config.stash:
        terminalreporter.write_line(table.render(config.stash[_RESULTS]))
