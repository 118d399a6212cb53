"""Golden values of the noise stream, and of whole loops that draw from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from ..conventions import DEFAULTS
from ..dtypes import exact_in_all
from ..ops import OPS
from ..oracle import schedules, spacings, stream
from ..oracle.expect import Golden
from .case import Case
from .vectors import Values

_ROWS, _COLUMNS = 2, 5
_DATA_VARIANCE = 0.25


class Draw(Struct, forbid_unknown_fields=True):
    """One row of one draw. The seed is decimal text, since JSON parsers round integers above 2^53."""

    id: str
    seed: str
    draw: int
    row: int
    words: list[tuple[int, int]]
    normals: Values


class StreamFile(Struct, forbid_unknown_fields=True):
    """The noise stream."""

    spec: str
    draws: list[Draw]


class Trajectory(Struct, forbid_unknown_fields=True):
    """A loop whose model returns gains[i] · x_t in step i. `states` is x_T, and each step's result."""

    id: str
    schedule: str
    levels: list[int]
    eta: float
    conventions: dict[str, Any]
    seed: str
    gains: list[float]
    states: list[Values]


class TrajectoryFile(Struct, forbid_unknown_fields=True):
    """Whole loops, from a seed."""

    spec: str
    trajectories: list[Trajectory]


def _noise(seed: int, draw: int, rows: range, size: int) -> Golden:
    values, radii = np.array([stream.normals(seed, draw, row, size) for row in rows]).transpose(2, 0, 1)
    return Golden(values, 8 * radii, 0 * radii)


def draws() -> Iterator[Draw]:
    last = 2**32 - 1
    for seed, draw, row, size in (
        (0, 0, 0, 1),
        (0, 0, 0, 5),
        (1, 1000, 7, 64),
        (2**32, 2**31 + 1, 1, 12),
        (2**64 - 1, last, last, 7),
    ):
        name = f"stream/seed-{seed}/draw-{draw}/row-{row}/{size}-elements"
        golden = _noise(seed, draw, range(row, row + 1), size)
        yield Draw(name, str(seed), draw, row, stream.words(seed, draw, row, size), Values.of(golden))


def _trajectory(name: str, count: int, eta: float, variance: str, seed: int = 2020) -> Trajectory:
    schedule = schedules.named(name)
    levels = spacings.SPACINGS[1].levels(len(schedule), count)
    alpha_bar = schedule.alpha_bar[levels]
    # The best ε for normal data, rounded so that every dtype holds it.
    gains = exact_in_all(np.sqrt(1 - alpha_bar) / (alpha_bar * _DATA_VARIANCE + 1 - alpha_bar))
    conventions = {
        "prediction": "epsilon",
        "sampler": "ddpm",
        "variance": variance,
        "clip": None,
        "spacing": "trailing",
    }
    states = [_noise(seed, 0, range(_ROWS), _COLUMNS)]
    for t, s, gain in zip(levels, [*levels[1:], 0], gains, strict=True):
        before, noise = states[-1], _noise(seed, int(t), range(_ROWS), _COLUMNS)
        # Two more columns give the step's slopes in x_t and in the noise, which carry earlier errors forward.
        x = np.hstack([before.want, [[1, 0]] * _ROWS])
        inputs = {"x_t": x, "output": gain * x, "noise": np.hstack([noise.want, [[0, 1]] * _ROWS])}
        op = OPS["ddpm_step" if eta == 1 else "ddim_step"]
        case = Case("", op, schedule, np.full(_ROWS, t), np.full(_ROWS, s), inputs, eta)
        step = case.golden(DEFAULTS | conventions)["value"]
        slope, std = abs(step.want[0, -2:])
        data = step.data_scale[:, :-2] + slope * before.data_scale + std * noise.data_scale
        states.append(Golden(step.want[:, :-2], data, step.table_scale[:, :-2] + slope * before.table_scale))
    label = f"trajectory/{name}/{count}-steps-eta-{eta:g}-{variance}"
    return Trajectory(
        label,
        name,
        levels.tolist(),
        eta,
        conventions,
        str(seed),
        gains.tolist(),
        list(map(Values.of, states)),
    )


def trajectories() -> Iterator[Trajectory]:
    for name, count in (("uneven", 12), ("linear", 30), ("cosine", 7)):
        for eta, variance in ((1.0, "beta_tilde"), (1.0, "beta"), (0.5, "beta_tilde"), (0.0, "beta_tilde")):
            yield _trajectory(name, count, eta, variance)
