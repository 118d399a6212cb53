"""JAX."""

import contextlib
import functools
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from alphabar.backends.adapters import _jaxprs
from alphabar.backends.adapters.base import Array, Backend, Captured, Function, refuse_fresh_noise

_zero = jax.jit(lambda: 0)
_jitted = functools.cache(functools.partial(jax.jit, static_argnums=0))


class Adapter(Backend):
    name = "jax"
    version = str(jax.__version__)
    xp = jnp
    integer = "int32"
    widest = "float32"
    uses_xla = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        try:
            self.target = jax.devices(device)[0]
        except RuntimeError as error:
            raise self.no_gpu() from error

    @contextlib.contextmanager
    def scope(self, dtype: str) -> Iterator[None]:
        precision = jax.enable_x64(True) if dtype == "float64" else contextlib.nullcontext()
        with precision, jax.default_device(self.target):
            yield

    def traced(self, *values: Any) -> bool:
        return any(isinstance(value, jax.core.Tracer) for value in values)

    def wait(self, x: Array) -> Array:
        return jax.block_until_ready(x)

    def as_one(self, fn: Function, fixed: Hashable, *arrays: Any) -> Any:
        return _jitted(fn)(fixed, *arrays)  # one compilation, not one for each operation

    def loop(self, start: Array, stop: Array, body: Function, x: Array) -> Array:
        return jax.lax.fori_loop(start, stop, body, x)

    def owns(self, x: Any) -> bool:
        return isinstance(x, jax.Array)

    def place(self, host: NDArray[Any]) -> Array:
        # A table made while tracing must outlive the trace. It is not committed to the device, so that
        # it follows data that is sharded.
        with jax.ensure_compile_time_eval(), jax.default_device(self.target):
            return jax.device_put(host)

    def cast(self, x: Array, dtype: str) -> Array:
        if self.owns(x) and x.dtype == dtype:
            return x
        return jnp.asarray(x, dtype=jax.dtypes.canonicalize_dtype(dtype))

    def erfc(self, x: Array) -> Array:
        return jax.lax.erfc(x)

    def fresh_seed(self) -> int:
        if self.traced(_zero()):
            raise refuse_fresh_noise("jax.jit")
        return super().fresh_seed()

    def capture(self, fn: Function, *example: Array) -> tuple[Captured, list[Array]]:
        return _jaxprs.capture(fn, *example)

    def compile(self, fn: Function) -> Function:
        compiled: Function = jax.jit(fn)
        return compiled
