"""A process for each framework, so that none shares a thread pool, an allocator or a library with another."""

import multiprocessing
from typing import Any

import psutil

from alphabar.bench.session import serve

_POLL = 0.0005  # seconds


class WorkerError(Exception):
    """A request raised in the worker, or the worker died."""


class Worker:
    """The near end of a `Session`."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, far = context.Pipe()
        self.process = context.Process(target=serve, args=(far,), daemon=True)
        self.process.start()
        far.close()

    def send(self, method: str, *arguments: Any) -> None:
        self.connection.send((method, arguments))

    def receive(self) -> Any:
        try:
            result, failure = self.connection.recv()
        except (EOFError, ConnectionError) as error:
            self.process.join()
            raise WorkerError(f"its process ended with status {self.process.exitcode}") from error
        if failure is not None:
            unsupported, message = failure
            raise (NotImplementedError if unsupported else WorkerError)(message)
        return result

    def ask(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def peak_memory(self, device: str) -> int:
        """Bytes: on a CPU, the rise in resident memory during one call."""
        if device == "gpu":
            return int(self.ask("gpu_peak"))
        self.ask("release")
        process = psutil.Process(self.process.pid)
        before = peak = int(process.memory_info().rss)
        self.send("time", 1)
        while not self.connection.poll(_POLL):
            peak = max(peak, process.memory_info().rss)
        self.receive()
        return max(peak, int(process.memory_info().rss)) - before

    def others_cpu_seconds(self) -> float:
        """A running total of the processor time of everything but this process and the worker."""
        machine = psutil.cpu_times()
        ours = [psutil.Process(pid).cpu_times() for pid in (None, self.process.pid)]
        busy = machine.user + machine.system + getattr(machine, "nice", 0)
        return float(busy - sum(times.user + times.system for times in ours))

    def close(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.join()
