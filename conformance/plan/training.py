"""What a training step and a whole bound are given: the data, the labels, and the model's answers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..conventions import CHOICES, NAMES, Conventions
from ..dtypes import Array
from ..oracle.predictions import parts
from ..oracle.processes import Level, Schedule
from .inputs import random_for
from .subject import Subject

ROWS = 16
# Data of this size drowns the noise, so that an input shows α without its draws being known.
LARGE = 2.0**12
# A step of a uniform draw is missed with a chance of e⁻³², or e⁻¹⁶ at an end that has half a share.
DRAWS_A_STEP = 32
# What a label may mean where no table says: a share of the way, a step, a log-SNR, or σ.
LABEL_RANGES = (
    np.linspace(1, 63, 2 * ROWS) / 64,
    np.linspace(1, 999, 2 * ROWS).astype(np.int64),
    np.linspace(-7.75, 7.75, 2 * ROWS),
    np.geomspace(2.0**-5, 64, 2 * ROWS).astype(np.float32).astype(np.float64),
)


class Kind(Enum):
    """Of an answer that might have less loss than the target."""

    PREDICTION = auto()  # the target of another prediction type
    SIGN = auto()
    SLIP = auto()
    UNKNOWN = auto()  # a lawful target that no convention names
    BLIND = auto()  # the best answer if the target's noise is not that of the input
    NUDGE = auto()


@dataclass(frozen=True, eq=False)
class Rival:
    """An output, as its weights of x_0, of ε and of 1. They follow from the level and the target's."""

    kind: Kind
    name: str
    weights: Callable[[Level, Array, Array], tuple[Array | float, Array | float, float]]
    prediction: str = ""
    size: float = math.inf  # of a nudge


def rivals(conventions: Conventions) -> list[Rival]:
    """The likelier of two with the same numbers comes first."""

    def other(key: str) -> Rival:
        changed = conventions | {"prediction": key}
        return Rival(Kind.PREDICTION, NAMES[key], lambda level, a, b: (*parts(level, changed), 0), key)

    def nudge(size: float, name: str, way: tuple[int, int, int]) -> Rival:
        text = f"{target} {'+' if size > 0 else '−'} {abs(size):.2g}{name}"
        x, y, z = (size * each for each in way)
        return Rival(Kind.NUDGE, text, lambda level, a, b: (a + x, b + y, z), size=abs(size))

    target = NAMES[conventions["prediction"]]
    ways = {" x_0": (1, 0, 0), " ε": (0, 1, 0), "": (0, 0, 1)}
    return [
        *(other(key) for key in CHOICES["prediction"] if key != conventions["prediction"]),
        Rival(Kind.SIGN, f"minus {target}", lambda level, a, b: (-a, -b, 0)),
        Rival(Kind.SIGN, f"{target} with the other sign on x_0", lambda level, a, b: (-a, b, 0)),
        Rival(Kind.SIGN, f"{target} with the other sign on ε", lambda level, a, b: (a, -b, 0)),
        Rival(Kind.SLIP, "its own input x_t", lambda level, a, b: (*level, 0)),
        Rival(Kind.SLIP, "σ ε", lambda level, a, b: (0, level.noise, 0)),
        Rival(Kind.SLIP, f"{target} with x_0 and ε exchanged", lambda level, a, b: (b, a, 0)),
        Rival(Kind.UNKNOWN, "the score −ε / σ", lambda level, a, b: (0, -1 / level.noise, 0)),
        Rival(Kind.BLIND, "", lambda level, a, b: (a, 0, 0)),
        *(nudge(sign * 2.0**-n, *way) for n in (2, 5, 8) for sign in (1, -1) for way in ways.items()),
    ]


def schedules(subject: Subject, op: str) -> list[Schedule]:
    """A short one, on which neighbouring steps differ grossly, and then those that people train on."""
    pure_noise = subject.assumed(op)["prediction"] != "epsilon" and op == "training_loss"
    names = ("uneven", *("uneven-zero-snr",) * pure_noise, *("linear",) * bool(subject.swept_schedules()))
    return list(dict.fromkeys(map(subject.schedule, names if subject.has_table else ("linear",))))


def row_shape(subject: Subject, side: int) -> tuple[int, ...]:
    return subject.data_shape or subject.shape((3, side, side))


def data(shape: tuple[int, ...], rows: int) -> Array:
    """All rows are one image, so that the model knows x_0 however the batch is split or reordered."""
    random = random_for("training")
    image = random.randint(16, 64, shape) / 64 * random.choice([-1, 1], shape)
    return np.asarray(np.repeat(image[None], rows, axis=0))


def step_batches(subject: Subject, schedule: Schedule) -> list[Array]:
    """Both ends with what lies between, and the early steps, where weights change most."""
    spreads = (np.linspace(1, len(schedule), ROWS), np.geomspace(1, max(len(schedule) / 2, 1), ROWS))
    return [subject.step(mixed(each.round().astype(np.int64))) for each in spreads]


def mixed(labels: Array) -> Array:
    return random_for("labels").permutation(labels)


# The rows of a bound: bins of x_0, and how far the model is off, in units of σ.
DIM, BRIGHT, FAR = 0, 1, 4
_BINS = (np.r_[116:140], np.r_[1:32, 224:255], np.r_[0:256:51], np.r_[0:256], np.r_[0:256])
_ERRORS = np.array([0.0, 0.0, 0.5, 1.5, 1.0])


def images(shape: tuple[int, ...], data_range: list[float]) -> Array:
    """8-bit data. The first two rows are predicted perfectly, and so differ in L_T alone."""
    random, (low, high) = random_for("bound"), data_range
    bins = np.array([np.resize(random.permutation(each), shape) for each in _BINS])
    return np.asarray(low + (high - low) * bins / 255)


def errors(schedule: Schedule, size: int) -> Callable[[Array, Array], Array]:
    """Of x̂_0, by step and row. In the last row they grow with σ / α, so that clipping shows."""
    signal, noise = schedule.level(np.arange(len(schedule) + 1))
    scale = noise[:, None] * _ERRORS
    scale[:, FAR] /= np.maximum(signal, 2.0**-6)
    pattern = random_for("errors").uniform(-1, 1, (7, len(_ERRORS), size))
    return lambda t, row: scale[t, row, None] * pattern[t % len(pattern), row]
