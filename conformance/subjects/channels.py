"""Where a Python subject runs: in a child process, or, if it is a live object, in a thread."""

import contextlib
import ctypes
import os
import pickle
import queue
import sys
import threading
from typing import Any

from .child import Child
from .host import Stopped, serve
from .messages import Lost

_VOLUME = 1_500_000


class ProcessChannel:
    intercepts = True
    volume = _VOLUME

    def __init__(self, module: str = f"{__package__}.worker") -> None:
        # -P: a user's `numpy.py` in the working folder must not shadow what the worker imports.
        self.child = Child([sys.executable, "-P", "-m", module, str(os.getpid())])

    def send(self, message: Any, timeout: float) -> None:
        with self.child.within(timeout):
            self.child.input.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            self.child.input.flush()

    def receive(self, timeout: float) -> Any:
        with self.child.within(timeout):
            try:
                return pickle.load(self.child.output)
            except pickle.UnpicklingError as error:  # cut off in the middle of a message
                raise EOFError from error

    def close(self) -> None:
        self.child.close()


class ThreadChannel:
    """It survives exceptions, `sys.exit` and loops that never end, but not the end of the process."""

    intercepts = True
    volume = _VOLUME

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        def reply(message: Any) -> None:
            if self._closed:
                raise Stopped
            self._replies.put(message)

        with contextlib.suppress(Stopped):
            serve(self._requests.get, reply)

    def send(self, message: Any, timeout: float) -> None:
        self._requests.put(message)

    def receive(self, timeout: float) -> Any:
        try:
            return self._replies.get(timeout=timeout)
        except queue.Empty:
            raise Lost("hang", f"it gave no answer in {timeout:g} s") from None

    def close(self) -> None:
        self._closed = True
        self._requests.put(None)
        self._thread.join(0.1)
        if self._thread.is_alive():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(Stopped)
            )
            self._thread.join(0.5)
