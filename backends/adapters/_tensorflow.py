"""TensorFlow. Its NumPy mode would change every tensor in the process, so the names are mapped here."""

import contextlib
import functools
import types
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from alphabar.backends.adapters.base import Array, Backend, Captured, Function, refuse_fresh_noise

# TensorFlow 2.22 sets an attribute on this function as it loads, which NumPy 2.6's built-in refuses.
with mock.patch.object(np, "issubdtype", functools.partial(np.issubdtype)):
    import tensorflow as tf


def _clip(x: Array, low: Any, high: Any) -> Array:
    x = x if low is None else tf.maximum(x, low)
    return x if high is None else tf.minimum(x, high)


class Adapter(Backend):
    name = "tensorflow"
    version = str(tf.__version__)
    xp = types.SimpleNamespace(
        abs=tf.abs,
        any=tf.reduce_any,
        arange=tf.range,
        bitwise_left_shift=tf.bitwise.left_shift,
        bitwise_right_shift=tf.bitwise.right_shift,
        broadcast_to=tf.broadcast_to,
        clip=_clip,
        concat=tf.concat,
        exp=tf.exp,
        expm1=tf.math.expm1,
        log=tf.math.log,
        log1p=tf.math.log1p,
        mean=tf.reduce_mean,
        minimum=tf.minimum,
        reshape=tf.reshape,
        sort=tf.sort,
        sqrt=tf.sqrt,
        stack=tf.stack,
        sum=tf.reduce_sum,
        take=tf.gather,
        where=tf.where,
        zeros_like=tf.zeros_like,
    )
    integer = "int32"
    uses_xla = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        if device == "gpu" and not tf.config.list_physical_devices("GPU"):
            raise self.no_gpu()
        self.target = f"/{device.upper()}:0"

    def scope(self, dtype: str) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = tf.device(self.target)
        return context

    def traced(self, *values: Any) -> bool:
        return not tf.executing_eagerly() and any(tf.is_tensor(value) for value in values)

    def wait(self, x: Array) -> Array:
        if self.device == "gpu":
            tf.test.experimental.sync_devices()
        return x

    def loop(self, start: Array, stop: Array, body: Function, x: Array) -> Array:
        return tf.while_loop(lambda i, _: i < stop, lambda i, x: (i + 1, body(i, x)), (start, x))[1]

    def owns(self, x: Any) -> bool:
        return bool(tf.is_tensor(x))

    def place(self, host: NDArray[Any]) -> Array:
        with tf.init_scope(), tf.device(self.target):  # a table made while tracing must outlive the trace
            return tf.identity(host)

    def cast(self, x: Array, dtype: str) -> Array:
        if not tf.is_tensor(x):
            return tf.constant(x, dtype)
        return tf.convert_to_tensor(x) if x.dtype == dtype else tf.cast(x, dtype)  # it may be a variable

    def erfc(self, x: Array) -> Array:
        return tf.math.erfc(x)

    def argument(self, host: NDArray[Any]) -> Array:
        return tf.constant(host)

    def at(self, table: Array, i: Array) -> Array:
        return tf.gather(table, i)  # XLA would compile a slice again for each value of i

    def fresh_seed(self) -> int:
        if not tf.executing_eagerly():
            raise refuse_fresh_noise("tf.function")
        return int(tf.random.uniform((), 0, tf.int64.max, tf.int64))

    def capture(self, fn: Function, *example: Array) -> tuple[Captured, list[Array]]:
        # A variable is read on each call. Any other value is part of the graph, or one of its captures.
        traced = tf.function(fn, autograph=False).get_concrete_function(
            *map(tf.TensorSpec.from_tensor, example)
        )
        graph, captures = traced.graph.as_graph_def(), tuple(each.ref() for each in traced.captured_inputs)
        structure = graph.SerializeToString(deterministic=True), captures
        operations = len(graph.node) + sum(len(inner.node_def) for inner in graph.library.function)
        return Captured(structure, operations, lambda values, *arrays: traced(*arrays)), []

    def specialise(self, fn: Function, *example: Array) -> Function:
        traced: Any = self.compile(lambda *arrays: fn(*arrays))
        concrete = traced.get_concrete_function(*map(tf.TensorSpec.from_tensor, example))
        # The public call spends longer on matching its arguments than this one does on a small step.
        return lambda *arrays: concrete._call_flat(list(arrays), concrete.captured_inputs)

    def compile(self, fn: Function) -> Function:
        compiled: Function = tf.function(fn, jit_compile=True, autograph=False)
        return compiled
