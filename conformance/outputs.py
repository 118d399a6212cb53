"""The files that a run writes: checked before it starts, and written whatever becomes of each other."""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .baselines import baseline
from .errors import CannotRun
from .files import read_json, write_atomically
from .reports import json_text, junit
from .reports.report import Report

Location = str | os.PathLike[str]

STDOUT = Path("-")
# In `--json subject.py`, the name of the output was forgotten and the target took its place.
_TARGET = re.compile(r".*\.py(:[\w.]+)?|scheduler_config\.json|model_index\.json")


def _html(report: Report) -> str:
    from .reports import html  # Jinja2 is imported only for this

    return html.render(report)


def _mode(path: Path) -> int:
    """0 if nothing is there. Unlike `Path.is_dir` and its kind, it raises for a path that cannot exist."""
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return 0


def _obstacle(path: Path) -> str:
    if mode := _mode(path):
        return (
            "it is a folder" if stat.S_ISDIR(mode) else "" if os.access(path, os.W_OK) else "it is read-only"
        )
    path = path.resolve()
    folder = next(filter(_mode, path.parents), None)
    if folder is None or not folder.is_dir():
        return f"{folder or path.anchor} is not a folder"
    for name in path.relative_to(folder).parts:
        _mode(folder / name)  # a name that is too long shows only in a folder that exists
    return "" if os.access(folder, os.W_OK | os.X_OK) else f"{folder} is read-only"


def _is_baseline(path: Path) -> bool:
    try:
        return path.is_file() and bool(read_json(path, baseline.Baseline, "a baseline"))
    except CannotRun:
        return False


def check_paths(paths: Mapping[str, Path], inputs: Iterable[Location] = ()) -> None:
    """Refuse outputs, given by option, that cannot be written, or would replace an input or each other."""
    taken = {os.path.realpath(each): "an input of this run" for each in inputs}
    for option, path in paths.items():
        try:
            problem = "" if path == STDOUT else _obstacle(path)
            place = os.path.realpath(path)
        except (OSError, ValueError) as error:  # a name that is too long, a loop of links, a null byte
            raise CannotRun(f"{option} cannot write {path}: {error}") from error
        if place in taken and place != os.devnull:
            problem = f"it is {taken[place]}"
        elif _TARGET.fullmatch(path.name):
            problem = f"that looks like a target; is the file name after {option} missing?"
        elif option != "--write-baseline" and path != STDOUT and _is_baseline(path):
            problem = "it is a baseline. To use it, give --baseline; to renew it, --write-baseline"
        if problem:
            raise CannotRun(f"{option} cannot write {path}: {problem}")
        taken[place] = f"also the file of {option}"


def write(path: Path, text: str) -> None:
    if path != STDOUT:
        write_atomically(path, text)
        return
    try:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        pass  # the reader wants no more
    except OSError as error:
        raise CannotRun(f"cannot write to standard output: {error.strerror}") from error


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
