"""The benchmark's models. Each is written once, and has the same weights in every framework."""

import numpy as np

from alphabar.backends import Backend
from alphabar.backends.adapters.base import Array, Floats, Function

_HIDDEN = 128


def denoiser(kind: str, backend: Backend, dtype: str, shape: tuple[int, ...], betas: Floats) -> Function:
    """An ε model, for a step that is one integer or one for each row. It acts along the last axis only."""
    by_row = (-1,) + (1,) * (len(shape) - 1)
    # One more entry than steps, for a subject that counts from 1.
    spreads = np.append(np.sqrt(1 - np.cumprod(1 - betas)), 1).reshape(by_row)
    spread = backend.asarray(spreads, dtype)

    def at(table: Array, t: Array) -> Array:
        return backend.xp.take(table, t) if backend.name == "tensorflow" else table[t]

    def closed(x: Array, t: Array) -> Array:
        """E[ε | x_t] for standard normal data: one multiplication."""
        return x * at(spread, t)

    if kind == "closed":
        return closed
    random, width = np.random.default_rng(0), shape[-1]
    inward = backend.asarray(random.normal(size=(width, _HIDDEN)) / np.sqrt(width), dtype)
    outward = backend.asarray(random.normal(size=(_HIDDEN, width)) / _HIDDEN, dtype)
    embedding = backend.asarray(np.sin(spreads * np.arange(_HIDDEN)), dtype)

    def network(x: Array, t: Array) -> Array:
        """The closed form, plus a two-layer ReLU network with a step embedding."""
        return closed(x, t) + backend.xp.clip(x @ inward + at(embedding, t), 0.0, None) @ outward

    return network
