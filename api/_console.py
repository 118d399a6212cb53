"""The process around a command: its streams, its signals and its exit status."""

import functools
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from alphabar.conformance.errors import CannotRun

if TYPE_CHECKING:
    from rich.text import Text


class _Stream(io.TextIOWrapper):
    """A standard stream in UTF-8, which holds the formulas' letters. Its failure changes no exit status."""

    def write(self, text: str) -> int:
        try:
            super().write(text)
        except OSError as error:
            self._abandon(error)
        self.flush()
        return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError as error:
            self._abandon(error)

    def _abandon(self, error: OSError) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader may leave, as `head` does
            say(f"warning: the output was cut short: {error.strerror}", sys.stderr)


def prepare() -> None:
    sys.stdout, sys.stderr = (
        _Stream(each.buffer if each else io.FileIO(os.devnull, "w"), "utf-8", "backslashreplace")
        for each in (sys.stdout, sys.stderr)  # None if it is closed
    )
    stops = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        stops.append(signal.SIGHUP)

    def unwind(number: int, _: object) -> None:
        for each in stops:  # a second signal must not cut short the stopping of the children
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for each in stops:
        signal.signal(each, unwind)


def exits[**P](command: Callable[P, int]) -> Callable[P, None]:
    """Exit with the status that `command` returns, or with 2 if it raises."""

    @functools.wraps(command)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            status = command(*args, **kwargs)
        except CannotRun as error:
            from alphabar.conformance.reports.wording import printable

            say(f"error: {printable(str(error))}", sys.stderr)
            status = 2
        except Exception:
            say(f"{traceback.format_exc()}error: this is a fault in alphabar itself", sys.stderr)
            status = 2
        sys.exit(status)

    return guarded


def say(text: str | Text, stream: TextIO | None = None) -> None:
    """Print, in colour on a terminal."""
    stream = stream or sys.stdout
    if not isinstance(text, str):
        from rich.console import Console

        console = Console(file=stream, soft_wrap=True)
        with console.capture() as captured:
            console.print(text, end="")
        text = captured.get()
    stream.write(f"{text}\n")
