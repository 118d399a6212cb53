"""Shows on standard error how far a check has come."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from alphabar._console import say

Update = Callable[[str, float], None]

_QUIET_SECONDS = 15.0


def _safe(text: str) -> str:
    from alphabar.conformance.reports.wording import printable

    return printable(text)


@contextlib.contextmanager
def _lines() -> Iterator[tuple[Update, Callable[[], None]]]:
    """For a log: a line now and then, even during one long call, and none in a short run."""
    started, stopped, state = time.monotonic(), threading.Event(), ("starting", 0.0)

    def update(text: str, done: float) -> None:
        nonlocal state
        state = text, done

    def tick() -> None:
        while not stopped.wait(_QUIET_SECONDS):
            text, done = state
            line = f"[{time.monotonic() - started:.0f} s, {done:.0%}] {_safe(text)}"
            say(line if len(line) <= 80 else f"{line[:59]}…{line[-20:]}", sys.stderr)

    def stop() -> None:
        stopped.set()
        timer.join()

    timer = threading.Thread(target=tick, daemon=True)
    timer.start()
    try:
        yield update, stop
    finally:
        stop()


@contextlib.contextmanager
def progress_bar() -> Iterator[tuple[Update, Callable[[], None]]]:
    """A function that updates it, and one that removes it. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        with _lines() as functions:
            yield functions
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
