"""PyTorch."""

import contextlib
import operator
import sys
import threading
import types
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Array, Backend, Function

_NATIVE = """abs any bitwise_left_shift bitwise_right_shift broadcast_to clip concat empty_like exp log
log1p mean minimum reshape sqrt stack sum where zeros_like"""
# Inductor traces a value again for each use, which is exponential in Threefry's rounds unless the
# chain is cut short and then fused again: 4 s to compile, not 50.
_FUSION = {"realize_opcount_threshold": 16, "max_fusion_size": 256, "cpp.max_horizontal_fusion_size": 256}
_COMPILING = threading.Lock()  # tracing keeps its state in globals
_LEAN_CALLS = {"size_asserts": False, "cpp.min_chunk_size": 2**13}  # small arrays wake no threads


def _expm1(x: Array) -> Array:
    # Inductor's CPU code for expm1 is exp(x) − 1, which cancels.
    return torch.tanh(x / 2) * (torch.exp(x) + 1)


def _import_compiler() -> None:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # PyTorch's, about itself
        import torch._inductor.compile_fx
        import torch.fx.experimental.optimization
        import torch.fx.experimental.proxy_tensor  # noqa: F401


class Adapter(Backend):
    name = "torch"
    version = str(torch.__version__)
    xp = types.SimpleNamespace(
        expm1=_expm1, take=operator.getitem, **{name: getattr(torch, name) for name in _NATIVE.split()}
    )

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "gpu" and not torch.cuda.is_available():
            raise self.no_gpu()
        self.target = torch.device("cuda" if device == "gpu" else "cpu")

    @property
    def native_device(self) -> str:
        return str(self.target)

    def inference(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = torch.no_grad()
        return context

    def traced(self, *values: Any) -> bool:
        return torch.compiler.is_compiling() or any(
            self.owns(value) and torch.func.debug_unwrap(value) is not value for value in values
        )

    def wait(self, x: Array) -> Array:
        if self.device == "gpu":
            torch.cuda.synchronize()
        return x

    def dtype_of(self, x: Array) -> str:
        return str(x.dtype).removeprefix("torch.")

    def sort(self, x: Array) -> Array:
        return torch.sort(x, dim=-1).values

    def arange(self, size: int) -> Array:
        return torch.arange(size, dtype=torch.int32, device=self.target)

    def alike(self, x: Any, like: Array) -> bool:
        return type(x) is type(like) and (x.dtype, x.shape, x.device) == (like.dtype, like.shape, like.device)

    def copy(self, x: Array) -> Array:
        return x.clone(memory_format=torch.contiguous_format)

    def fresh_seed(self) -> int:
        return int(torch.randint(2**63 - 1, (), device="cpu"))

    def fresh_normals(self, shape: tuple[int, ...], dtype: str) -> Array:
        return torch.randn(shape, dtype=getattr(torch, dtype), device=self.target)

    def scalars(self, column: NDArray[Any]) -> Iterable[Array]:
        # A GPU's kernels lose their wide loads beside a tensor that is broadcast.
        return list(column.tolist() if self.device == "gpu" else self.place(column.copy()))

    def add_scaled(self, total: Array, weight: Array, x: Array) -> Array:
        return total.add_(x, alpha=weight) if self.device == "gpu" else total.addcmul_(x, weight)

    def argument(self, host: NDArray[Any]) -> Array:
        return self.place(host)

    def owns(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor)

    def place(self, host: NDArray[Any]) -> Array:
        if host.dtype.name == "bfloat16":
            return self.place(host.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(host).to(self.target)

    def cast(self, x: Array, dtype: str) -> Array:
        if self.owns(x) and x.device.type != "cpu" and x.device != torch.empty(0, device=self.target).device:
            raise ValueError(
                f"got a tensor on {x.device}, but device={self.device!r} computes on {self.target}; "
                "move the tensor, or choose the other device"
            )
        return torch.as_tensor(x, dtype=getattr(torch, dtype), device=self.target)

    def erfc(self, x: Array) -> Array:
        return torch.erfc(x)

    def specialise(self, fn: Function, *example: Array) -> Function:
        # torch.compile's own compiler, without the guards that take five times as long as a small step.
        arrays = [self.copy(x) for x in example]  # tracing runs `fn`, which may write to them
        with _COMPILING:
            _import_compiler()
            graph = torch.fx.experimental.proxy_tensor.make_fx(fn)(*arrays)
            kernel = torch._inductor.compile(graph, arrays, _FUSION | _LEAN_CALLS)
        return lambda *arrays: kernel(*map(torch.Tensor.contiguous, arrays))

    def compile(self, fn: Function) -> Function:
        _import_compiler()
        compiled: Function = torch.compile(
            fn, fullgraph=True, dynamic=False, recompile_limit=sys.maxsize, isolate_recompiles=True
        )
        return compiled
