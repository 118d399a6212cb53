"""Arrays of normals from the noise stream (spec/noise.md)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import threefry
from alphabar.backends.adapters.base import Array, Backend, Function
from alphabar.backends.threefry import QUARTER_TURN, Primitives, signed
from alphabar.backends.validation import integer

ELBO_DRAWS = 2**31
_host_threefry = threefry.generator(Primitives())


class Source(NamedTuple):
    """Where in the stream a batch reads, as signed words."""

    key_0: int
    key_1: int
    first_row: int

    @classmethod
    def of(cls, seed: int, first_row: int, rows: int) -> Source:
        """NOISE-2 and NOISE-7."""
        seed = integer("seed", seed, 0, 2**64 - 1)
        first_row = integer("first_row", first_row, 0, 2**32 - rows)
        key_0, key_1 = _host_threefry(signed(seed), signed(seed >> 32), 0, 0)
        return cls(key_0, key_1, signed(first_row))

    def words(self, draws: Sequence[int] | NDArray[Any]) -> NDArray[np.int32]:
        """The key's two words and the first row: a line for each draw."""
        lines = np.empty((len(draws), 3), np.int64)
        lines[:] = self
        lines[:, 1] += draws
        return lines.astype(np.int32)


def checked_shape(shape: Any) -> tuple[int, ...]:
    if not hasattr(shape, "__len__") or len(shape) == 0:
        raise TypeError(f"shape must be a sequence (batch, ...); got {shape!r}")
    sizes = tuple(integer("each size in shape", size, 1) for size in shape)
    if math.prod(sizes) >= 2**31:
        raise ValueError(f"shape {sizes} holds 2³¹ elements or more; split the batch, and give first_row")
    return sizes


def stream(backend: Backend, dtype: str, shape: tuple[int, ...], layout: tuple[int, ...]) -> Function:
    """A traceable function from `Source.words` to a batch of normals for each, reshaped to `layout`."""
    xp, rows, size = backend.xp, shape[0], math.prod(shape[1:])
    half = (size + 1) // 2
    primitives = Primitives(
        word=threefry.unchanged,
        left=xp.bitwise_left_shift,
        right=xp.bitwise_right_shift,
        real=lambda word: backend.cast(word, dtype),
        log=xp.log,
        sqrt=xp.sqrt,
    )
    generate = threefry.generator(primitives)
    radius, cosine = threefry.box_muller(primitives, dtype)

    def normals(words: Array) -> Array:
        if backend.uses_xla or backend.device == "gpu":
            # Computing each block twice beats storing it: on a CPU XLA fuses only loops with one
            # output, and on a GPU memory is the scarcer of the two.
            key_0, key_1, first_row = (xp.reshape(words[:, i], (-1, 1, 1)) for i in range(3))
            element, row = backend.arange(size), xp.reshape(backend.arange(rows), (-1, 1))
            side = backend.cast(element >= half, "int32")
            first, second = generate(key_0, key_1, element - side * half, first_row + row)
            return xp.reshape(radius(first) * cosine(second - side * QUARTER_TURN), layout)
        # Inductor fuses the rounds into one loop only if all of them run over one flat axis.
        place = backend.arange(rows * half)
        row = place // half
        first, second = generate(words[:, :1], words[:, 1:2], place - row * half, words[:, 2:] + row)
        r = radius(first)
        sides = xp.reshape(xp.concat([r * cosine(second), r * cosine(second - QUARTER_TURN)]), (2, -1, half))
        z = xp.reshape(sides.swapaxes(0, 1), (-1, 2 * half))[:, :size]
        return xp.reshape(z, layout)

    return normals


@functools.lru_cache(maxsize=64)
def drawer(backend: Backend, dtype: str, shape: tuple[int, ...], compiled: bool, single: bool) -> Function:
    """A function from `Source.words` on the host to normals: (draws, *shape), or `shape` if `single`."""
    layout = shape if single else (-1, *shape)
    if compiled and backend.name == "numpy":
        from alphabar.backends import numba_kernels

        return lambda words: numba_kernels.normals(dtype, shape, words).reshape(layout)
    normals = stream(backend, dtype, shape, layout)
    # XLA compiles each eager operation too, so there one compilation is the cheaper way in any mode.
    if not (compiled or backend.uses_xla):
        return lambda words: normals(backend.argument(words))
    kernel = functools.cache(lambda draws: backend.compile_kernel(lambda words: [normals(words)]))
    return lambda words: kernel(len(words))(backend.argument(words))[0]
