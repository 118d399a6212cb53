"""The variational bound of a model on data, in bits per dimension."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import noise
from alphabar.backends.adapters.base import Array, Floats, Function, to_numpy
from alphabar.backends.models import Model
from alphabar.backends.noise import ELBO_DRAWS, Source, checked_shape
from alphabar.backends.operands import Operands
from alphabar.backends.progress import Progress
from alphabar.backends.terms import prior, vlb
from alphabar.backends.validation import integer

# How far a value may lie from its 8-bit level, in levels: a few roundings, and bfloat16's one.
_GRID_SLACK = {"float16": 0.07, "bfloat16": 0.26}
_USUAL_SLACK = 1e-3


@dataclasses.dataclass(frozen=True)
class Elbo:
    """−ELBO and its terms, in bits per dimension: float64 NumPy arrays with one entry a row."""

    bits_per_dim: Floats
    """prior + diffusion + decoder: an upper bound on −log₂ p(x_0) / dimensions, in expectation."""
    prior: Floats
    """L_T"""
    diffusion: Floats
    """Σ L_{t−1}, estimated if only some steps were taken."""
    decoder: Floats
    """L_0"""
    standard_error: Floats
    """The error of `diffusion` that comes from taking only some steps. Zero with all of them."""
    timesteps: NDArray[np.int64]
    """The steps that were taken, ascending from the decoder's 0."""
    terms: Floats
    """The term at each of those steps, (steps, batch)."""


def bound(
    o: Operands,
    model: Function,
    x0: Array,
    seed: int | None,
    steps: int | None,
    max_elements: int,
    first_row: int,
    progress: bool,
) -> Elbo:
    backend = o.backend
    with backend.scope(o.dtype), backend.inference():
        (x0,), host = o.batch(x0=x0), to_numpy(x0)
        shape, call = checked_shape(tuple(x0.shape)), Model(model, o, o.conventions.learned)
        seed = backend.fresh_seed() if seed is None else seed
        source = Source.of(seed, first_row, shape[0])
        _require_decodable(o, host)
        x0 = backend.asarray(host, o.working)  # whole, on one device: the batches cut across any shards
        o.require_signal(o.host_index([o.total - 1]))
        labels, sizes = _choose_steps(o.total, steps, seed)
        rows = max(integer("max_elements", max_elements, 1) // math.prod(shape[1:]), 1)
        at_once, terms = max(rows // shape[0], 1), np.empty((len(labels), shape[0]))
        with Progress("ELBO", terms.size, progress) as bar:
            for i in range(0, len(labels), at_once):
                for row in range(0, shape[0], rows):
                    part = source._replace(first_row=source.first_row + row)
                    found = _terms_at(o, call, x0[row : row + rows], labels[i : i + at_once], part)
                    terms[i : i + at_once, row : row + rows] = found / math.log(2)
                    bar.update(i * shape[0] + row + found.size)
        top = to_numpy(prior(o, x0)).astype(np.float64) / math.log(2)
    diffusion, error = _estimate(terms[1:], sizes[1:])
    return Elbo(top + diffusion + terms[0], top, diffusion, terms[0], error, labels, terms)


def _terms_at(o: Operands, model: Model, x0: Array, labels: NDArray[np.int64], source: Source) -> Floats:
    """L at each of these steps for each row, in nats, from one call of the model."""
    xp, shape = o.backend.xp, tuple(x0.shape)
    z = noise.drawer(o.backend, o.working, shape, False, False)(source.words(ELBO_DRAWS + labels + 1))
    stacked, t = (-1, *shape[1:]), np.repeat(labels, shape[0])
    x0 = xp.reshape(xp.broadcast_to(x0, tuple(z.shape)), stacked)
    signal, spread = o.weights(o.host_index(t), x0, "signal", "spread")
    x_t = o.array("x_t", o.result(signal * x0 + spread * xp.reshape(z, stacked)))  # as the model sees it
    output, fraction = model(o.backend.copy(x_t), o.backend.asarray(t, "int"), x_t)
    return to_numpy(vlb(o, x0, x_t, output, t, fraction)).astype(np.float64).reshape(len(labels), -1)


def _require_decodable(o: Operands, x0: NDArray[np.generic]) -> None:
    values = x0.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("x0 holds NaN or infinity")
    if o.conventions.decoder == "8bit":
        levels = (values + 1) * 127.5
        off = np.abs(levels - np.clip(np.round(levels), 0, 255))
        if off.max() > _GRID_SLACK.get(x0.dtype.name, _USUAL_SLACK):
            raise ValueError(
                f"the 8-bit decoder needs data of the form k / 127.5 - 1 with k in 0..255, but x0 holds "
                f"{values.flat[off.argmax()]:.6g}; rescale it, or for other data use decoder='gaussian'"
            )


def _choose_steps(total: int, steps: int | None, seed: int) -> tuple[NDArray[np.int64], Floats]:
    """The steps to take, and how many steps each stands for.

    Early terms are the largest and change the fastest, so strata widen geometrically with t. Each gives
    two steps at random, the fewest from which its variance can be estimated. The first steps, where
    a stratum would be no wider than that, are all taken.
    """
    count = total if steps is None else integer("steps", steps, min(3, total), total)
    alone = 2 - count % 2
    if count == total:
        return np.arange(total, dtype=np.int64), np.ones(total)
    random, labels, sizes = np.random.default_rng(seed), list(range(alone)), [1.0] * alone
    start = alone
    for left in range((count - alone) // 2, 0, -1):
        stop = min(max(round(start * (total / start) ** (1 / left)), start + 2), total - 2 * (left - 1))
        labels += sorted(start + random.choice(stop - start, 2, replace=False))
        sizes += [(stop - start) / 2] * 2
        start = stop
    return np.array(labels, np.int64), np.array(sizes)


def _estimate(terms: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The stratified sum of the terms, and its standard error."""
    pairs, size = terms[sizes > 1], sizes[sizes > 1][::2]
    variance = (size * (size - 1)) @ (pairs[::2] - pairs[1::2]) ** 2
    return sizes @ terms, np.sqrt(variance)
