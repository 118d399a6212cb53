"""The benchmark's models. Each is written once, and has the same weights in every framework."""

import numpy as np

from alphabar.backends import Backend
from alphabar.backends.adapters.base import Array, Floats, Function

_HIDDEN = 128


def denoiser(
    kind: str, backend: Backend, dtype: str, shape: tuple[int, ...], betas: Floats | None
) -> Function:
    """A model for one label or one a row, on flow if there are no betas. It acts along the last axis."""
    by_row = (-1,) + (1,) * (len(shape) - 1)
    half = backend.asarray(0.5, dtype)
    if betas is not None:  # one more entry than steps, for a subject that counts from 1
        spreads = backend.asarray(np.append(np.sqrt(1 - np.cumprod(1 - betas)), 1).reshape(by_row), dtype)

    def sigma(t: Array) -> Array:
        if betas is None:
            return backend.xp.reshape(
                t if dtype in ("float32", "float64") else backend.cast(t, dtype), by_row
            )
        # Outside a compiled loop, JAX's indexing takes far longer than a step.
        return backend.xp.take(spreads, t, axis=0) if backend.uses_xla else spreads[t]

    def closed(x: Array, t: Array) -> Array:
        """One multiplication. On a table it is E[ε | x_t] for standard normal data."""
        return x * (half if betas is None else sigma(t))

    if kind == "closed":
        return closed
    random, width = np.random.default_rng(0), shape[-1]
    inward = backend.asarray(random.normal(size=(width, _HIDDEN)) / np.sqrt(width), dtype)
    outward = backend.asarray(random.normal(size=(_HIDDEN, width)) / _HIDDEN, dtype)
    embedding = backend.asarray(random.normal(size=_HIDDEN), dtype)

    def network(x: Array, t: Array) -> Array:
        """The closed form, plus a two-layer ReLU network that is told the level."""
        return closed(x, t) + backend.xp.clip(x @ inward + sigma(t) * embedding, 0.0, None) @ outward

    return network
