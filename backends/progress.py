"""A progress bar that appears only once a run has turned out to be long."""

import time
from typing import Any, Self

_PATIENCE = 2.0  # seconds


class Progress:
    """Draws on standard error, if that is a terminal or a notebook, and leaves nothing behind."""

    def __init__(self, label: str, total: int, wanted: bool) -> None:
        self.label, self.total, self.wanted = label, total, wanted
        self.started = time.perf_counter()
        self.bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.stop()

    def update(self, done: int) -> None:
        if self.bar is None:
            if not self.wanted or done == self.total or time.perf_counter() - self.started < _PATIENCE:
                return
            import rich.console
            import rich.progress

            console = rich.console.Console(stderr=True)
            if not (console.is_terminal or console.is_jupyter):  # a log would get a blank line
                self.wanted = False
                return
            self.bar = rich.progress.Progress(console=console, transient=True, redirect_stdout=False)
            self.task = self.bar.add_task(self.label, total=self.total, completed=done)
            self.bar.start()
        self.bar.update(self.task, completed=done)
