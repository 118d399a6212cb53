"""Finds everything that a process started, even a daemon whose parent has gone."""

import contextlib
import os
import uuid

import psutil


class Offspring:
    """Start a process with `environment`, which holds a mark that its descendants inherit."""

    def __init__(self) -> None:
        self._mark = f"ALPHABAR_CHILD_{uuid.uuid4().hex.upper()}"
        self.environment = os.environ | {self._mark: "1"}

    def kill(self) -> None:
        killed: set[psutil.Process] = set()
        while marked := {each for each in psutil.process_iter() if each not in killed and self._has(each)}:
            killed |= marked  # one may have started another meanwhile
            for each in marked:
                with contextlib.suppress(psutil.Error):
                    each.kill()

    def _has(self, process: psutil.Process) -> bool:
        try:
            return self._mark in process.environ()
        except psutil.Error, OSError:
            return False
