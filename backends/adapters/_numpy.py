"""NumPy."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Array, Backend, Function

_erfc = np.frompyfunc(math.erfc, 1, 1)


class Adapter(Backend):
    name = "numpy"
    version = np.__version__
    xp = np

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "gpu":
            raise RuntimeError("device 'gpu' was asked for, but NumPy cannot use a GPU")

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
