"""NumPy."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Array, Backend, Function

_erfc = np.frompyfunc(math.erfc, 1, 1)


def _box_muller(bits: np.random.BitGenerator, block: int, shape: tuple[int, ...]) -> Array:
    """float32 normals, in a third of the time of NumPy's own: these functions use SIMD, and its do not."""
    size, half = math.prod(shape), block // 2
    out = np.empty(size + size % 2, np.float32)
    for start in range(0, size, 2 * half):
        front, back = out[start : start + 2 * half].reshape(2, -1)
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
    return out[:size].reshape(shape)


class Adapter(Backend):
    name = "numpy"
    version = np.__version__
    xp = np

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "gpu":
            raise RuntimeError("device 'gpu' was asked for, but NumPy cannot use a GPU")

    def copy(self, x: Array) -> Array:
        return x.copy()

    def generator(self, dtype: str) -> Function:
        bits = np.random.SFC64()
        if dtype == "float64":
            return np.random.Generator(bits).standard_normal
        return functools.partial(_box_muller, bits, self.block)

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
