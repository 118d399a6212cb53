"""The level that each row's label stands for, where the rows of one call may have different labels."""

from dataclasses import dataclass

import numpy as np

from ..dtypes import CONFORMANT, DTYPES, ROUNDOFF, Array
from ..oracle.processes import Level, Schedule
from ..oracle.tables import TABLE_MARGIN
from ..plan.subject import Subject
from ..subjects.messages import ModelCall
from .model import Complaint


@dataclass(frozen=True, eq=False)
class Rows:
    """What a model was shown. `x` is (rows, elements); levels are columns."""

    x: Array
    labels: Array
    level: Level
    error: Level  # how far rounding may have moved α and σ, and each product with them

    def slack(self, x0: Array | float, noise: Array | float) -> Array:
        """How far rounding may have moved α x_0 + σ ε."""
        return np.asarray(self.error.signal * abs(x0) + self.error.noise * abs(noise))

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        x, labels, *levels = map(
            np.concatenate, zip(*((p.x, p.labels, *p.level, *p.error) for p in parts), strict=True)
        )
        return Rows(x, labels, Level(*levels[:2]), Level(*levels[2:]))


def labels_of(call: ModelCall, shape: tuple[int, ...]) -> Array:
    """One for each row, where rows should have this shape."""
    x, told = call.x_t, np.ravel(call.t).astype(np.float64)
    if np.shape(x)[1:] != shape or not len(x):
        raise Complaint(None, f"the model is given shape {np.shape(x)}, where rows have shape {shape}")
    if len(told) not in (1, len(x)):
        raise Complaint("wrong-broadcast", f"the model is told {len(told)} labels for {len(x)} rows")
    if not np.isfinite(told).all() or not np.isfinite(x).all():
        raise Complaint("not-finite", "the model is given NaN or infinity")
    return np.broadcast_to(told, len(x))


def steps_of(subject: Subject, schedule: Schedule, labels: Array) -> Array:
    """The papers' t."""
    t = labels + 1 - subject.first_step
    if len(outside := labels[(t < 1) | (t > len(schedule))]):
        raise Complaint(
            "wrong-label" if (t % 1 == 0).all() else "contract",
            f"the model is told {outside[0]:g}, but steps run from {subject.step(1)} to "
            f"{subject.step(len(schedule))}. If a label is not a step, say what it means in `noise_level`",
        )
    return np.asarray(t)


def roundoff(values: Array) -> float:
    return max(ROUNDOFF[values.dtype.name] if values.dtype.name in DTYPES else 0.0, CONFORMANT)


def on_table(call: ModelCall, labels: Array, schedule: Schedule, t: Array) -> Rows:
    """Between two steps, the level may be anywhere between theirs."""
    below, above = (edge(t).astype(np.int64)[:, None] for edge in (np.floor, np.ceil))
    level, error = [], []
    for low, high in zip(*(schedule.bounded_level(each, 0 * each) for each in (below, above)), strict=True):
        level.append(low.value + t[:, None] % 1 * (high.value - low.value))
        error.append(TABLE_MARGIN * CONFORMANT * high.table_error + abs(high.value - low.value))
    return _rows(call, labels, Level(*level), Level(*error))


def as_told(call: ModelCall, labels: Array, told: object) -> Rows:
    """From what `noise_level` returned. Code may round the label, or take σ as the root of 1 − α²."""
    if not isinstance(told, tuple) or len(told) != 2 or {np.size(each) for each in told} - {1, len(labels)}:
        raise Complaint("contract", "noise_level must return a pair (α, σ), with an entry for each label")
    signal, noise = (
        np.broadcast_to(np.ravel(each), len(labels)).astype(np.float64)[:, None] for each in told
    )
    if not (sound := lawful(Level(signal, noise))).all():
        row = int(sound.argmin())
        raise Complaint(
            "contract",
            f"the model is told {labels[row]:g}, for which noise_level gives "
            f"α = {signal[row, 0]:g} and σ = {noise[row, 0]:g}",
        )
    level = Level(np.maximum(signal, 0), np.maximum(noise, 0))
    u, circle = 16 * CONFORMANT, abs(signal**2 + noise**2 - 1) < 1e-6
    shift = 8 * roundoff(np.asarray(call.t))
    error = (shift * (1 + each) + u * each + circle * (np.sqrt(each**2 + 2 * u) - each) for each in level)
    return _rows(call, labels, level, Level(*error))


def lawful(level: Level) -> Array:
    total = level.signal + level.noise
    return np.asarray((np.minimum(*level) >= -1e-6) & (total > 0) & np.isfinite(total))


def _rows(call: ModelCall, labels: Array, level: Level, error: Level) -> Rows:
    widened = (each + 6 * roundoff(call.x_t) * value for value, each in zip(level, error, strict=True))
    return Rows(call.x_t.reshape(len(labels), -1).astype(np.float64), labels, level, Level(*widened))
