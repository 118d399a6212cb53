"""Shares a range among threads, for NumPy's and Numba's loops, which release the interpreter's lock."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def share(work: Callable[..., None], count: int, least: int, most: int, *arguments: Any) -> None:
    """work(begin, end, *arguments) over range(count), in at most `most` parts of at least `least`."""
    if count < 2 * least:
        work(0, count, *arguments)
        return
    parts = min(count // least, most)
    edges = [count * i // parts for i in range(parts + 1)]
    others = [_pool(os.getpid()).submit(work, *edges[i : i + 2], *arguments) for i in range(1, parts)]
    work(0, edges[1], *arguments)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork. Numba's own pools abort after one."""
    return ThreadPoolExecutor(os.process_cpu_count(), "alphabar")
