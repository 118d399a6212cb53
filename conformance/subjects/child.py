"""A child process that cannot hang its parent, flood it, or outlive it."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from typing import IO

import psutil

from .messages import Lost
from .offspring import Offspring

_TAIL_BYTES = 1500


class Child:
    """Reads and writes block; a watchdog ends them by killing the child when its time is up."""

    def __init__(self, command: list[str]) -> None:
        pipe, self._offspring = subprocess.PIPE, Offspring()
        self.process = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
            env=self._offspring.environment,
        )
        assert self.process.stdin
        assert self.process.stdout
        self.input: IO[bytes] = self.process.stdin
        self.output: IO[bytes] = self.process.stdout
        self._deadline: float | None = None
        self._hung = False
        self._tail = b""
        self._family: set[psutil.Process] = set()
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._drain, self._watch)]
        for thread in self._threads:
            thread.start()

    def _drain(self) -> None:
        assert self.process.stderr
        with self.process.stderr as errors:
            while chunk := os.read(errors.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    def _watch(self) -> None:
        started = noted = time.monotonic()
        while not self._closed.wait(0.1):
            if (now := time.monotonic()) - noted >= min((now - started) / 10, 1):  # it reads every process
                noted = now
                self._note_family()
            deadline = self._deadline
            self._hung = deadline is not None and time.monotonic() > deadline
            if self._hung or self.process.poll() is not None:  # its own children may hold the pipes open
                self._kill()
                return

    def _note_family(self) -> None:
        """Those that left both the group and the environment can be found only while their parents live."""
        with contextlib.suppress(psutil.Error):
            self._family |= set(psutil.Process(self.process.pid).children(recursive=True))

    def _kill(self) -> None:
        if hasattr(os, "killpg"):
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        for member in list(self._family):
            with contextlib.suppress(psutil.Error):
                member.kill()
        self._offspring.kill()

    @contextlib.contextmanager
    def within(self, timeout: float) -> Iterator[None]:
        """Turn a broken pipe, or the end of the output, into `Lost`."""
        self._deadline = time.monotonic() + timeout
        try:
            yield
        except (OSError, EOFError) as error:
            raise self._loss(timeout) from error
        finally:
            self._deadline = None

    def _loss(self, timeout: float) -> Lost:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.close()
        if self._hung:
            return Lost("hang", f"it gave no answer in {timeout:g} s")
        status = self.process.returncode
        how = (
            f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited with status {status}"
        )
        said = self._tail.decode(errors="replace").strip()
        return Lost("crash", f"its process {how}" + (f". Its last output:\n{said}" if said else ""))

    def close(self) -> None:
        self._closed.set()
        self._note_family()
        self._kill()
        self.process.wait()
        for thread in self._threads:
            thread.join(1)
        for stream in (self.input, self.output):
            with contextlib.suppress(OSError):
                stream.close()
