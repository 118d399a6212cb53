"""`alphabar bench`: runs this package's pytest items in a process of their own, and saves what they find."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from alphabar.bench.results import Results
from alphabar.bench.workloads import Selection
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.files import read_json, write_atomically

_PICTURES = ("png", "svg", "pdf")


def run(
    backends: Sequence[str] | None = None,
    device: str = "cpu",
    json_path: Path | None = None,
    plot_path: Path | None = None,
    subjects: Sequence[str] = (),
    full: bool = False,
    pytest_args: Sequence[str] = (),
    *,
    jobs: Sequence[str] | None = None,
    denoisers: Sequence[str] | None = None,
    sizes: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    modes: Sequence[str] | None = None,
    steps: int | None = None,
) -> int:
    """Time the selection and print its table. 0: done; 1: a row does not conform; 2: could not run."""
    axes = {"backend": backends, "job": jobs, "denoiser": denoisers, "size": sizes, "dtype": dtypes}
    axes |= {"mode": modes, "subject": subjects}
    lists = {axis: list(values or ()) for axis, values in axes.items()}
    try:
        selection = msgspec.convert(lists | {"device": device, "steps": steps, "full": full}, Selection)
        selection.validate()
        _require_tools(plot_path)
    except (ValueError, ImportError, msgspec.ValidationError) as error:
        return _refuse(error)
    options = [f"--{axis}={value}" for axis, values in lists.items() for value in values]
    options += [f"--device={device}", *(["--full"] if full else []), *([f"--steps={steps}"] if steps else [])]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "results.json")
        unseen = ["--benchmark-quiet", f"--benchmark-storage={folder}"]  # pytest-benchmark's table and folder
        status = _pytest([*options, f"--results={saved}", *(pytest_args or unseen)])
        if status not in (0, 1) or not saved.exists():
            return 2
        try:
            results = read_json(saved, Results, "a benchmark's results")
            if json_path:
                write_atomically(Path(json_path), saved.read_bytes())
            if plot_path:
                from alphabar.bench import plot

                write_atomically(Path(plot_path), plot.draw(results, Path(plot_path).suffix[1:].lower()))
        except CannotRun as error:
            return _refuse(error)
    return results.exit_status or status  # pytest also fails on --benchmark-compare-fail


def _require_tools(plot_path: Path | None) -> None:
    if plot_path and Path(plot_path).suffix[1:].lower() not in _PICTURES:
        raise ValueError(f"the plot's name must end in {', '.join(_PICTURES)}; got {plot_path}")
    for module in ("pytest_benchmark", *(["matplotlib"] if plot_path else [])):
        if importlib.util.find_spec(module) is None:
            raise ImportError(
                f'the benchmark needs {module}. In a clone of alphabar, run: pip install ".[bench]"'
            )


def _pytest(arguments: list[str]) -> int:
    here = Path(__file__).parent
    # No configuration of the user's project applies. With this root, items have the same names as
    # under `pytest bench`, so that saved runs compare.
    isolation = [
        "-c",
        os.devnull,
        f"--rootdir={here.parent}",
        f"--confcutdir={here}",
        "-p",
        "no:cacheprovider",
    ]
    style = ["--import-mode=importlib", "-q", "--tb=no", "-rN"]
    command = [sys.executable, "-m", "pytest", str(here), *isolation, *style, *arguments]
    # Started from another pytest's xdist worker, pytest-benchmark would switch itself off.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, env=environment, check=False).returncode


def _refuse(error: Exception) -> int:
    print(f"error: {error}", file=sys.stderr)
    return 2
