"""What the shared maths needs from a framework."""

import abc
import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

type Array = Any
"""An array of whichever framework is in use."""

type Floats = NDArray[np.float64]
type Function = Callable[..., Any]

DTYPES = ("float64", "float32", "float16", "bfloat16")


def to_numpy(x: Any) -> NDArray[Any]:
    """Any framework's array, a scalar or a list as a NumPy array of the same dtype, on the host."""
    if hasattr(x, "detach"):  # PyTorch, which has no NumPy form of bfloat16
        x = x.detach().cpu()
        if str(x.dtype) == "torch.bfloat16":
            return np.asarray(x.float().numpy(), dtype=ml_dtypes.bfloat16)
        x = x.numpy()
    return np.asarray(x)


class Backend(abc.ABC):
    """A framework on one device. Dtypes go by name; "int" is the framework's usual index type."""

    name: str
    version: str
    xp: Any
    """The array-API functions that the maths calls."""
    target: Any = "cpu"
    integer = "int64"
    widest = "float64"
    """The most precise dtype that can be used beside float32 data."""
    uses_xla = False
    """Whether the compiler is XLA. It takes whole loops, through `loop`."""

    def __init__(self, device: str) -> None:
        self.device = device

    def no_gpu(self) -> RuntimeError:
        why = ": only NVIDIA GPUs are supported, not a Mac's" if sys.platform == "darwin" else ""
        return RuntimeError(f"device 'gpu' was asked for, but {self.name} {self.version} sees no GPU{why}")

    @property
    def native_device(self) -> Any:
        """The device as the framework names it: for PyTorch's `.to`, `jax.device_put` or `tf.device`."""
        return self.target

    def asarray(self, values: Any, dtype: str) -> Array:
        """A fresh copy of host values on the device."""
        with np.errstate(over="ignore"), self.scope(dtype):
            return self.place(np.array(values, dtype=self.integer if dtype == "int" else dtype, order="C"))

    def scope(self, dtype: str) -> contextlib.AbstractContextManager[Any]:
        """The context in which the framework computes in `dtype` on this device."""
        return contextlib.nullcontext()

    def inference(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which a model's calls record nothing for gradients."""
        return contextlib.nullcontext()

    def traced(self, *values: Any) -> bool:
        """Whether any of the values is unknown, because a compiler or a transformation is tracing."""
        return False

    def wait(self, x: Array) -> Array:
        """Return `x` once the device has computed it."""
        return x

    def dtype_of(self, x: Array) -> str:
        return str(x.dtype.name)

    def sort(self, x: Array) -> Array:
        """Ascending along the last axis."""
        return self.xp.sort(x, axis=-1)

    def arange(self, size: int) -> Array:
        return self.xp.arange(size, dtype="int32")

    def full(self, rows: int, step: int) -> Array:
        """One step for each row, as a model gets it."""
        return self.place(np.full(rows, step, self.integer))

    def scalars(self, column: NDArray[Any]) -> Iterable[Array]:
        """Host values one by one, in the form that multiplies an array fastest."""
        return column

    def add_scaled(self, total: Array, weight: Array, x: Array) -> Array:
        """total + weight · x, for one of `scalars`. It may overwrite `total`."""
        total += weight * x
        return total

    def argument(self, host: NDArray[Any]) -> Array:
        """A small host array in the form that a compiled function takes fastest."""
        return host

    def as_one(self, fn: Function, *arrays: Any) -> Any:
        """fn(self, *arrays), for a long formula whose operations need not be dispatched one by one."""
        return fn(self, *arrays)

    def loop(self, start: Array, stop: Array, body: Function, x: Array) -> Array:
        """x = body(i, x) for each i from `start` up to `stop`."""
        for i in range(start, stop):
            x = body(i, x)
        return x

    @abc.abstractmethod
    def owns(self, x: Any) -> bool:
        """Whether `x` is this framework's array."""

    @abc.abstractmethod
    def place(self, host: NDArray[Any]) -> Array:
        """A host array on the device, perhaps sharing its memory."""

    @abc.abstractmethod
    def cast(self, x: Array, dtype: str) -> Array:
        """This framework's array, or a Python number, in `dtype`. Gradients pass."""

    @abc.abstractmethod
    def erfc(self, x: Array) -> Array:
        """The complementary error function."""

    @abc.abstractmethod
    def compile(self, fn: Function) -> Function:
        """`fn` under the framework's compiler."""

    def specialise(self, fn: Function, *example: Array) -> Function:
        """`fn` compiled for arrays exactly like these. Its calls skip the checks that `compile`'s make.

        With several arguments, the first must be `expendable`: the result may take its memory.
        """
        return self.compile(fn)

    def expendable(self, x: Array) -> Array:
        """`x`, or a copy if a kernel would use it up."""
        return x

    def compile_kernel(self, fn: Function) -> Function:
        """`fn`, specialised at its first call. Later calls must pass the same shapes and dtypes."""
        compiled: Function | None = None

        def call(*arrays: Array) -> Array:
            nonlocal compiled
            compiled = compiled or self.specialise(fn, *arrays)
            return compiled(*arrays)

        return call
