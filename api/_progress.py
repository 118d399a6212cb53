"""Shows on standard error how far a check has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from alphabar._console import say

Update = Callable[[str, float], None]

_QUIET_SECONDS = 15.0


def _safe(text: str) -> str:
    from alphabar.conformance.reports.wording import printable

    return printable(text)


def _lines() -> Update:
    """For a log: a line now and then, and none in a short run."""
    started = shown = time.monotonic()

    def update(text: str, done: float) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _QUIET_SECONDS:
            shown = time.monotonic()
            say(f"[{shown - started:.0f} s, {done:.0%}] {_safe(text)}", sys.stderr)

    return update


@contextlib.contextmanager
def progress_bar() -> Iterator[tuple[Update, Callable[[], None]]]:
    """A function that updates it, and one that removes it. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield _lines(), lambda: None
        return
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    columns = (
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, transient=True, expand=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=1)
        yield (lambda text, done: bar.update(task, description=_safe(text), completed=done)), bar.stop
