"""What the shared maths needs from a framework."""

import abc
import contextlib
import dataclasses
import secrets
import sys
from collections.abc import Callable, Hashable, Iterable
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


@dataclasses.dataclass(frozen=True)
class Captured:
    """A traced function. Two are equal if they compute the same from the same values and arguments."""

    structure: Hashable
    operations: int
    call: Function = dataclasses.field(compare=False)
    """Takes the values that the function closed over, and then its own arguments."""


def refuse_fresh_noise(compiler: str) -> ValueError:
    return ValueError(
        f"under {compiler} one draw would be fixed for every call: give a seed, or x_T and noise"
    )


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
    block, threads = 2**17, 1
    """On a CPU, how many elements a chain of eager operations takes at a time, and on how many threads."""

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

    def at(self, table: Array, i: Array) -> Array:
        """table[i], for a traced i."""
        return table[i]

    def alike(self, x: Any, like: Array) -> bool:
        """Whether `x` can stand for `like` without a conversion."""
        return type(x) is type(like) and x.dtype == like.dtype and bool(x.shape == like.shape)

    def copy(self, x: Array) -> Array:
        """An array in C order that does not change with `x`. An immutable one is its own copy."""
        return x

    def fresh_seed(self) -> int:
        """A seed for a call that was given none: from the framework's global generator, if it has one."""
        return secrets.randbits(64)

    def fresh_normals(self, shape: tuple[int, ...], dtype: str) -> Array:
        """From the framework's own generator. XLA has no need of it, as it compiles the stream."""
        raise NotImplementedError

    def capture(self, fn: Function, *example: Array) -> tuple[Captured, list[Array]]:
        """Trace `fn` as it is now, for XLA. Also gives the values that it closed over."""
        raise NotImplementedError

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

    def as_one(self, fn: Function, fixed: Hashable, *arrays: Any) -> Any:
        """fn(fixed, *arrays), for a formula whose operations need not be dispatched one by one."""
        return fn(fixed, *arrays)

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
        """`fn`, which returns a list of arrays, compiled for arrays exactly like these. It skips checks."""
        return self.compile(fn)

    def compile_kernel(self, fn: Function) -> Function:
        """`fn`, specialised at its first call. Later calls must pass the same shapes and dtypes."""
        compiled: Function | None = None

        def call(*arrays: Array) -> Array:
            nonlocal compiled
            compiled = compiled or self.specialise(fn, *arrays)
            return compiled(*arrays)

        return call
