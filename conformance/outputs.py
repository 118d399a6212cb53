"""The files that a run writes: checked before it starts, and written whatever becomes of each other."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .baselines import baseline
from .errors import CannotRun
from .files import write_atomically
from .reports import json_text, junit
from .reports.report import Report

Location = str | os.PathLike[str]

STDOUT = Path("-")
# In `--json subject.py`, the name of the output was forgotten and the target took its place.
_TARGET = re.compile(r".*\.py(:[\w.]+)?|scheduler_config\.json|model_index\.json")


def _html(report: Report) -> str:
    from .reports import html  # Jinja2 is imported only for this

    return html.render(report)


def _obstacle(path: Path) -> str:
    if path.is_dir():
        return "it is a folder"
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    if path.exists() and not path.is_file():
        return ""
    folder = next(each for each in path.resolve().parents if each.exists())
    if not folder.is_dir():
        return f"{folder} is not a folder"
    return "" if os.access(folder, os.W_OK | os.X_OK) else f"{folder} is read-only"


def check_paths(paths: Mapping[str, Path], inputs: Iterable[Location] = ()) -> None:
    """Refuse outputs, given by option, that cannot be written, or would replace an input or each other."""
    taken = {os.path.realpath(each): "an input of this run" for each in inputs}
    for option, path in paths.items():
        try:
            problem = "" if path == STDOUT else _obstacle(path)
        except (OSError, RuntimeError) as error:  # a name that is too long, or a loop of links
            problem = str(error)
        place = os.path.realpath(path)
        if place in taken and place != os.devnull:
            problem = f"it is {taken[place]}"
        elif _TARGET.fullmatch(path.name):
            problem = f"that looks like a target; is the file name after {option} missing?"
        if problem:
            raise CannotRun(f"{option} cannot write {path}: {problem}")
        taken[place] = f"also the file of {option}"


def write(path: Path, text: str) -> None:
    if path != STDOUT:
        write_atomically(path, text)
        return
    with contextlib.suppress(BrokenPipeError):  # the reader wants no more
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


class Outputs:
    """Building it raises `CannotRun` for a bad path. The path "-" is standard output."""

    def __init__(
        self,
        inputs: Iterable[Location] = (),
        compared: Location | None = None,
        *,
        json: Location | None = None,
        junit: Location | None = None,
        html: Location | None = None,
        write_baseline: Location | None = None,
    ) -> None:
        """`compared` is the baseline in use: the one input that `write_baseline` may replace."""
        given = {"--json": json, "--junit": junit, "--html": html, "--write-baseline": write_baseline}
        self.paths = {option: Path(path) for option, path in given.items() if path is not None}
        check_paths(self.paths, inputs)
        others = {option: path for option, path in self.paths.items() if option != "--write-baseline"}
        check_paths(others, [] if compared is None else [compared])
        self._previous_baseline()

    def _previous_baseline(self) -> baseline.Baseline | None:
        path = self.paths.get("--write-baseline")
        if path is None or not path.is_file() or not path.stat().st_size:
            return None
        try:
            return baseline.read(path)
        except CannotRun as error:
            raise CannotRun(
                f"{error}. Mend or delete it: writing over it would lose what it holds"
            ) from error

    def write(self, report: Report) -> None:
        """Try every file, then raise `CannotRun` for those that failed."""
        renderers: dict[str, Callable[[Report], str]] = {
            "--json": json_text.render,
            "--write-baseline": lambda r: json_text.render(baseline.record(r, self._previous_baseline())),
            "--junit": junit.render,
            "--html": _html,
        }
        failures = []
        for option, render in renderers.items():
            try:
                if option in self.paths:
                    write(self.paths[option], render(report))
            except CannotRun as error:
                failures.append(str(error))
        if failures:
            raise CannotRun("; ".join(failures))
