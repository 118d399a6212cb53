"""What runs inside a framework's own process."""

import contextlib
import ctypes
import gc
import os
import platform
import signal
import time
from typing import Any

from alphabar.backends import get_backend
from alphabar.bench import jobs
from alphabar.bench.workloads import Workload

_ENVIRONMENT = {
    # Full float32 in the network: TF32 would be faster, and would not give the same sample.
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    # The frameworks share one GPU, so none may reserve all of it.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


def serve(connection: Any) -> None:
    """Answer (method, arguments) with (result, None) or (None, error), until the other end closes."""
    os.environ.update(_ENVIRONMENT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent is interrupted too, and ends this process
    session = Session()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send((getattr(session, method)(*arguments), None))
            except Exception as error:
                connection.send(
                    (None, (isinstance(error, NotImplementedError), f"{type(error).__name__}: {error}"))
                )


class Session:
    """One job at a time. Every call is synchronised with the device."""

    def open(self, backend: str, device: str) -> tuple[str, str]:
        """Import the framework. Its version, and its GPU's name if it uses one."""
        adapter = get_backend(backend, device)
        return adapter.version, _gpu_name(adapter) if device == "gpu" else ""

    def prepare(self, workload: Workload) -> tuple[int, float, float]:
        """Build a job and run it once: its number of steps, the seconds it took, and its error."""
        self.dtype = workload.dtype
        if workload.implementation == "subject":
            from alphabar.bench import subjects  # which imports the checker

            self.job = subjects.build(workload)
        else:
            self.job = jobs.build(workload)
        backend = self.job.backend
        with backend.scope(self.dtype), backend.inference():
            started = time.perf_counter()
            output = backend.wait(self.job.call())
            seconds = time.perf_counter() - started
            return self.job.steps, seconds, self.job.error(self.job.seeded() if self.job.seeded else output)

    def time(self, calls: int) -> float:
        """Seconds a call, over this many."""
        backend, call = self.job.backend, self.job.call
        with backend.scope(self.dtype), backend.inference():
            started = time.perf_counter()
            for _ in range(calls):
                backend.wait(call())
            return (time.perf_counter() - started) / calls

    def release(self) -> None:
        """Hand freed memory back to the system, so that what the next call needs shows as a rise."""
        gc.collect(1)
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def gpu_peak(self) -> int:
        """The most bytes that the framework holds on the GPU during one call."""
        backend: Any = self.job.backend
        if backend.name == "torch":
            import torch

            torch.cuda.reset_peak_memory_stats()
            self.time(1)
            return int(torch.cuda.max_memory_allocated())
        if backend.name == "tensorflow":
            import tensorflow as tf

            tf.config.experimental.reset_memory_stats("GPU:0")
            self.time(1)
            return int(tf.config.experimental.get_memory_info("GPU:0")["peak"])
        return int(backend.target.memory_stats()["peak_bytes_in_use"])  # JAX cannot reset it


def _gpu_name(backend: Any) -> str:
    if backend.name == "torch":
        import torch

        return str(torch.cuda.get_device_name())
    if backend.name == "tensorflow":
        import tensorflow as tf

        gpu = tf.config.list_physical_devices("GPU")[0]
        return str(tf.config.experimental.get_device_details(gpu).get("device_name", "gpu"))
    return str(backend.target.device_kind)
