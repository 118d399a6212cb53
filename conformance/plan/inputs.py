"""Chooses the numbers that go into a case. All are exact in every dtype, except data on the 8-bit grid."""

import math
import zlib
from typing import Any

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array, exact_in_all
from ..ops import OPS
from ..oracle.predictions import estimates, output_for
from ..oracle.processes import Schedule
from .case import NOISE_COLUMN, SHAPE, Case

# Small enough to stay clear of forced clipping, large enough to be normal in float16.
_SMALL = 2.0**-10


def random_for(name: str) -> np.random.RandomState:
    """The legacy generator, whose stream NumPy never changes."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def make_case(
    op: str, schedule: Schedule, name: str, t: Any, s: Any = None, prediction: str = "epsilon", **options: Any
) -> Case:
    """A case at levels `t`, landing on `s` (by default one level down). `options` are fields of `Case`."""
    t = np.asarray(t, dtype=np.int64)
    s = t - 1 if s is None else np.asarray(s, dtype=np.int64)
    case_id = f"{op}/{schedule.name}/{name}"
    size = (len(t), math.prod(options.get("shape", SHAPE)))
    random, arrays = random_for(case_id), OPS[op].arrays
    if op == "path_terms":
        inputs = _path(random, schedule, size)
    elif op == "vlb_term":
        inputs = _term(random, schedule, t, size, prediction)
    elif op == "prior_term":
        # Zero shows the variance's part alone. Large data lifts the mean's part clear of cancellation.
        inputs = {"x0": _grid(random, size) * np.resize([1, 0, 1, 128], (len(t), 1))}
    else:
        inputs = _affine(random, schedule.alpha_bar[t], size, arrays) if arrays else {}
    if "fraction" in arrays:
        inputs["fraction"] = random.randint(op == "vlb_term", 17, size) / 16
        inputs["fraction"][:, NOISE_COLUMN] = 0.5
    return Case(case_id, OPS[op], schedule, t, s, inputs, **options)


def _affine(
    random: np.random.RandomState, alpha_bar: Array, size: tuple[int, int], arrays: tuple[str, ...]
) -> dict[str, Array]:
    """Columns: three of a basis, one small, two where x̂_0 is near ±1 at any t, ordinary ones, two large."""
    names = [name for name in arrays if name not in ("noise", "fraction")]
    inputs = {name: random.standard_normal(size) for name in arrays if name != "fraction"}
    for name, values in inputs.items():
        values[:, :3] = 0
        values[:, NOISE_COLUMN if name == "noise" else names.index(name)] = 1 if name == "noise" else _SMALL
        values[:, 3] *= 4 * _SMALL
        if name != "noise" and size[1] >= 8:
            values[:, 4:6] *= np.sqrt(np.abs(alpha_bar))[:, None]
            values[:, -2:] *= (24, 96)
    return {name: exact_in_all(values) for name, values in inputs.items()}


def _grid(random: np.random.RandomState, size: tuple[int, int]) -> Array:
    return (2 * random.randint(0, 256, size) - 255) / 255


def _output_for(x0: Array, x_t: Array, alpha_bar: Array, prediction: str) -> Array:
    """What a model outputs to predict `x0`. The golden vectors' inputs depend on how this rounds."""
    signal, noise = np.sqrt(alpha_bar), np.sqrt(1 - alpha_bar)
    if prediction == "x0":
        return x0
    return np.asarray((x_t - signal * x0 if prediction == "epsilon" else signal * x_t - x0) / noise)


def in_range(case: Case, conventions: Conventions) -> Case:
    """An ELBO term's case with its data moved from ±1 to `data_range`, and the model as far off as before."""
    low, high = conventions["data_range"]
    if case.op.name not in ("prior_term", "vlb_term") or (low, high) == (-1, 1):
        return case
    before = case.inputs["x0"]
    x0 = low + (high - low) * (before + 1) / 2
    if "x_t" not in case.inputs:
        return case.given(x0=x0)
    level = case.schedule.level(case.t[:, None])
    aimed = estimates(level, case.inputs["x_t"], case.inputs["output"], conventions)[0] + x0 - before
    x_t = exact_in_all(case.inputs["x_t"] + level.signal * (x0 - before))
    return case.given(x0=x0, x_t=x_t, output=exact_in_all(output_for(level, x_t, aimed, conventions)))


# How far the decoder's mean lies from the data, in units of √β_1. A floor of 1e-12 shows at about 7.
_DECODER_DISTANCES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 5.5, 6.0, 7.0, 8.0, 10.0)
# Data in and beside the outer bins, with the mean on either side.
_EDGES = tuple(
    (x0, side) for x0 in (1, -1, 253 / 255, -253 / 255) for side in (1.5, -1.5, 4.0 * x0, -11.0 * x0)
)
DECODER_ROWS = len(_DECODER_DISTANCES) + len(_EDGES)


def _term(
    random: np.random.RandomState, schedule: Schedule, t: Array, size: tuple[int, int], prediction: str
) -> dict[str, Array]:
    """A noisy image and the output of a model that is somewhat wrong about it."""
    alpha_bar = np.clip(schedule.alpha_bar[t], 0, 1 - 1e-12)[:, None]
    x0 = _grid(random, size)
    size_of_error = random.choice([0.0, 0.25, 1.0, 4.0], (len(t), 1)) * np.sqrt(1 - alpha_bar)
    error = size_of_error * random.standard_normal(size)
    for index, row in enumerate(np.flatnonzero(t == 1)[:DECODER_ROWS]):
        if index < len(_DECODER_DISTANCES):
            x0[row] = (2 * random.randint(124, 132, size[1]) - 255) / 255
            distance: Array | float = _DECODER_DISTANCES[index] * random.choice([-1, 1], size[1])
        else:
            x0[row], distance = _EDGES[index - len(_DECODER_DISTANCES)]
        error[row] = distance * np.sqrt(1 - alpha_bar[row])
    x_t = exact_in_all(np.sqrt(alpha_bar) * x0 + np.sqrt(1 - alpha_bar) * random.standard_normal(size))
    return {"x0": x0, "x_t": x_t, "output": exact_in_all(_output_for(x0 + error, x_t, alpha_bar, prediction))}


def _path(random: np.random.RandomState, schedule: Schedule, size: tuple[int, int]) -> dict[str, Array]:
    """A forward path, and a model near the one that makes W constant."""
    betas = np.abs(schedule.betas)
    path = [random.uniform(-1, 1, size)]
    for beta in betas:
        path.append(np.sqrt(abs(1 - beta)) * path[-1] + np.sqrt(beta) * random.standard_normal(size))
    points, column = exact_in_all(np.array(path)), betas[:, None, None]
    means = np.sqrt(abs(1 - column)) * points[1:] + np.sqrt(column) / 4 * random.standard_normal(
        points[1:].shape
    )
    variances = np.maximum(column * random.uniform(0.75, 1.5, column.shape), 2.0**-14)
    return {
        "path": points,
        "means": exact_in_all(means),
        "variances": np.repeat(exact_in_all(variances), size[0], axis=1),
    }
