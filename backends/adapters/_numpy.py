"""NumPy."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.threads import share

_erfc = np.frompyfunc(math.erfc, 1, 1)


def _box_muller(begin: int, end: int, out: Array, block: int) -> None:
    """Fills these pairs of `out`. NumPy's own normals take twice as long, since they use no SIMD."""
    bits = np.random.SFC64()
    for start in range(2 * begin, 2 * end, block):
        front, back = out[start : min(start + block, 2 * end)].reshape(2, -1)
        first, second = np.asarray(bits.random_raw(len(front))).view(np.int32).reshape(2, -1)
        radius, angle = (first | 1).astype(np.float32), second.astype(np.float32)
        np.abs(radius, radius)
        radius *= 2.0**-31
        np.log(radius, radius)
        radius *= -2
        np.sqrt(radius, radius)
        angle *= math.tau * 2.0**-32
        np.multiply(np.cos(angle, front), radius, front)
        np.multiply(np.sin(angle, back), radius, back)


class Adapter(Backend):
    name = "numpy"
    version = np.__version__
    xp = np
    block, threads = 2**16, min(os.process_cpu_count() or 1, 2)  # each takes the interpreter's lock often

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "gpu":
            raise RuntimeError("device 'gpu' was asked for, but NumPy cannot use a GPU")

    def copy(self, x: Array) -> Array:
        return x.copy()

    def fresh_normals(self, shape: tuple[int, ...], dtype: str) -> Array:
        if dtype == "float64":
            return np.random.default_rng().standard_normal(shape)
        size = math.prod(shape)
        out = np.empty(size + size % 2, np.float32)
        share(_box_muller, len(out) // 2, self.block // 2, self.threads, out, self.block)
        return out[:size].reshape(shape)

    def owns(self, x: Any) -> bool:
        return isinstance(x, np.ndarray)

    def place(self, host: NDArray[Any]) -> Array:
        return host

    def cast(self, x: Array, dtype: str) -> Array:
        if type(x) is np.ndarray and x.dtype == dtype:
            return x
        with np.errstate(over="ignore"):
            return np.asarray(x, dtype=dtype)

    def erfc(self, x: Array) -> Array:
        return np.asarray(_erfc(x), dtype=x.dtype)

    def compile(self, fn: Function) -> Function:
        return fn
