"""`alphabar.check` and `alphabar report`: a run or a saved report, with its baseline and its files."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from .baselines import baseline as baselines
from .baselines import comparison
from .errors import CannotRun
from .files import read_json
from .outputs import Location, Outputs
from .reports.report import Report
from .subjects import shell

Show = Callable[[Report], None]


def check(
    *subjects: Any,
    dtype: str | Iterable[str] | None = None,
    device: str = "cpu",
    compile: bool = False,
    command: str | Iterable[str] | None = None,
    steps: int | None = None,
    declare: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    json: Location | None = None,
    junit: Location | None = None,
    html: Location | None = None,
    baseline: Location | None = None,
    write_baseline: Location | None = None,
    progress: Callable[[str, float], None] | None = None,
    show: Show | None = None,
) -> Report:
    """Check each subject: a target as the command takes it, a class, an object, a module or `globals()`.

    The options are those of `alphabar check`. `progress` is told what is running and the share that is done.
    `show` is handed the report even when a file cannot be written.

    A subject that cannot be loaded gets the verdict "error". A bad option, baseline or path raises
    `CannotRun` before the run starts; so does a file that could not be written, once the others are.
    """
    from . import runner  # NumPy and the oracle, which a saved report does not need

    chosen = [each for given in subjects for each in (given if isinstance(given, list | tuple) else [given])]
    commands = listed(command)
    if subjects and not chosen and not commands:  # it must not pass on the backends in their place
        raise CannotRun("the list of subjects is empty, so there is nothing to check")
    options = runner.Options(
        listed(dtype),
        device,
        compile,
        steps,
        runner.TIMEOUT if timeout is None else timeout,
        dict(declare or {}),
    )
    known = None if baseline is None else baselines.read(Path(baseline))
    inputs = _files_named(chosen, commands)
    outputs = Outputs(inputs, baseline, json=json, junit=junit, html=html, write_baseline=write_baseline)
    report = runner.run(chosen, commands, options, progress or (lambda *_: None))
    if known is not None:
        comparison.apply(report, known, str(baseline))
    return _deliver(report, outputs, show)


def reopen(
    path: Location, *, junit: Location | None = None, html: Location | None = None, show: Show | None = None
) -> Report:
    """Read a saved report, and render it again."""
    report = read_json(Path(path), Report, "an alphabar report")
    return _deliver(report, Outputs([path], junit=junit, html=html), show)


def _deliver(report: Report, outputs: Outputs, show: Show | None) -> Report:
    try:
        outputs.write(report)
    finally:
        if show:
            show(report)
    return report


def listed(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _files_named(subjects: list[Any], commands: list[str]) -> list[Path]:
    """The existing files that the targets and the commands name."""
    names = [re.sub(r"(?<=\.py):[\w.]+$", "", str(each)) for each in subjects if isinstance(each, str | Path)]
    for command in commands:
        with contextlib.suppress(ValueError):  # the runner explains a command that cannot be split
            names += shell.words(command)
    return [Path(name) for name in names if os.path.isfile(name)]
