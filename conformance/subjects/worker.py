"""The child process in which a Python subject runs. Messages are pickles on its standard streams."""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def _die_with(pid: int) -> None:
    """The checker kills this process when it can; this covers a checker that was itself killed outright.

    It need not be the parent: on Windows, the launcher of a virtual environment stands between the two.
    """
    with contextlib.suppress(psutil.NoSuchProcess):
        checker = psutil.Process(pid)
        while checker.is_running() and checker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.25)
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            each.kill()
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    psutil.Process().kill()


def connect() -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """Set up a child process of the checker. Gives the functions that receive and send its messages."""
    # Keep the real streams for messages, so that what the subject prints or reads cannot disturb them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":  # a daemon that the subject starts stays among this process's children
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Left to themselves, JAX and TensorFlow each take most of a GPU's memory at their first use.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_die_with, args=(int(sys.argv.pop()),), daemon=True).start()

    def send(message: Any) -> None:
        replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        replies.flush()

    return lambda: pickle.load(requests), send


def main() -> None:
    ends = connect()  # before anything is imported that may print

    from .host import serve

    serve(*ends)


if __name__ == "__main__":
    main()
