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


def prepare() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # the formulas' letters are not in every encoding
            stream.reconfigure(errors="backslashreplace")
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
        _send("", sys.stdout)  # a flush that fails at exit would change the status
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
    _send(f"{text}\n", stream)


def _send(text: str, stream: TextIO) -> None:
    """A reader that has left, as `head` does, is no error."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
