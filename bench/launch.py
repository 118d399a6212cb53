"""`alphabar bench`: runs this package's pytest items in a process of their own, and saves what they find."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import msgspec

from alphabar.bench.results import Results
from alphabar.bench.workloads import Selection
from alphabar.conformance import outputs
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.files import read_json, write_atomically
from alphabar.conformance.subjects.offspring import Offspring

_PICTURES = ("png", "svg", "pdf")


def run(
    selection: Selection, json: Path | None = None, plot: Path | None = None, pytest_args: Sequence[str] = ()
) -> int:
    """Time the selection and print its table. 0: done; 1: a row does not conform; 2: something could not run.

    A bad selection or path raises `CannotRun`. If `json` is "-", the table goes to standard error.
    """
    outputs.check_paths({option: path for option, path in (("--json", json), ("--plot", plot)) if path})
    try:
        selection.validate()
        _require_tools(plot)
    except (ValueError, ImportError) as error:
        raise CannotRun(str(error)) from error
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "results.json")
        unseen = ["--benchmark-quiet", f"--benchmark-storage={folder}"]  # pytest-benchmark's table and folder
        arguments = [*_options(selection), f"--results={saved}", *(pytest_args or unseen)]
        status = _pytest(arguments, sys.stderr if json == outputs.STDOUT else None)
        if status not in (0, 1) or not saved.exists():
            return 2
        results = read_json(saved, Results, "a benchmark's results")
        if json:
            outputs.write(json, saved.read_text(encoding="utf-8"))
    if plot:
        from alphabar.bench.plot import draw

        write_atomically(plot, draw(results, plot.suffix[1:].lower()))
    return results.exit_status or status  # pytest also fails on --benchmark-compare-fail


def _options(selection: Selection) -> Iterator[str]:
    """As conftest.py takes them."""
    for axis, given in msgspec.structs.asdict(selection).items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            yield f"--{axis}" if value is True else f"--{axis}={value}"


def _require_tools(plot: Path | None) -> None:
    if plot and plot.suffix[1:].lower() not in _PICTURES:
        raise ValueError(f"the plot's name must end in {', '.join(_PICTURES)}; got {plot}")
    for module in ("pytest_benchmark", *(["matplotlib"] if plot else [])):
        if importlib.util.find_spec(module) is None:
            raise ImportError(
                f'the benchmark needs {module}. In a clone of alphabar, run: pip install ".[bench]"'
            )


def _pytest(arguments: list[str], shown_on: TextIO | None) -> int:
    here = Path(__file__).parent
    # No configuration of the user's project applies. With this root, items have the same names as
    # under `pytest bench`, so that saved runs compare.
    isolation = ["-c", os.devnull, f"--rootdir={here.parent}", f"--confcutdir={here}", "-pno:cacheprovider"]
    style = ["--import-mode=importlib", "-q", "--tb=no", "-rN"]
    command = [sys.executable, "-m", "pytest", str(here), *isolation, *style, *arguments]
    # Started from another pytest's xdist worker, pytest-benchmark would switch itself off.
    offspring = Offspring()
    environment = {name: x for name, x in offspring.environment.items() if not name.startswith("PYTEST_")}
    try:
        return subprocess.run(command, env=environment, stdout=shown_on, check=False).returncode
    finally:
        offspring.kill()
