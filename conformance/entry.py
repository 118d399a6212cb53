"""`alphabar.check` and `alphabar report`: a run or a saved report, with its baseline and its files."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .baselines import baseline as baselines
from .baselines import comparison
from .files import read_json
from .outputs import Location, Outputs
from .reports.report import Report

Show = Callable[[Report], None]


def check(
    *subjects: Any,
    dtype: str | Iterable[str] | None = None,
    device: str = "cpu",
    compile: bool = False,
    command: str | Iterable[str] | None = None,
    steps: int | None = None,
    timeout: float | None = None,
    json: Location | None = None,
    junit: Location | None = None,
    html: Location | None = None,
    baseline: Location | None = None,
    write_baseline: Location | None = None,
    progress: Callable[[str, float], None] | None = None,
    show: Show | None = None,
) -> Report:
    """Check each subject: a target as the command takes it, a class, an instance, or a live scheduler.

    The options are those of `alphabar check`. `progress` is told what is running and the share that is done.
    `show` is handed the report even when a file cannot be written.

    A subject that cannot be loaded gets the verdict "error". A bad option, baseline or path raises
    `CannotRun` before the run starts; so does a file that could not be written, once the others are.
    """
    from . import runner  # NumPy and the oracle, which a saved report does not need

    commands = [command] if isinstance(command, str) else list(command or [])
    known = None if baseline is None else baselines.read(Path(baseline))
    inputs = list(_files_named(subjects, commands))
    outputs = Outputs(inputs, baseline, json=json, junit=junit, html=html, write_baseline=write_baseline)
    report = runner.check(
        *subjects,
        dtype=dtype,
        device=device,
        compile=compile,
        command=commands,
        steps=steps,
        timeout=runner.TIMEOUT if timeout is None else timeout,
        progress=progress,
    )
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


def _files_named(subjects: Iterable[Any], commands: Iterable[str] = ()) -> Iterator[Path]:
    """The existing files that the targets and the commands name."""
    names = []
    for subject in subjects:
        if isinstance(subject, list | tuple):
            yield from _files_named(subject)
        elif isinstance(subject, str | Path):
            names.append(re.sub(r"(?<=\.py):[\w.]+$", "", str(subject)))
    for command in commands:
        with contextlib.suppress(ValueError):  # the runner explains a command that cannot be split
            names += shlex.split(command)
    yield from (Path(name) for name in names if os.path.isfile(name))
