"""The named schedules (spec/schedules.md), and the legitimate readings of each name."""

import itertools
from functools import cache, lru_cache
from typing import Any

import msgspec
import numpy as np

from ..dtypes import Array
from ..errors import CannotRun
from .arithmetic import Number, clip, cos, exp, pi_like, sqrt, square, where
from .expect import Golden, expect
from .processes import Schedule
from .tables import FORMS, Form, Tables


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A named formula with its parameters. Those that it does not use are None."""

    name: str
    start: float | None = None
    end: float | None = None
    span: float | None = None
    shift: float | None = None
    max_beta: float | None = None
    min_beta: float | None = None
    zero_terminal_snr: bool = False


_DDPM = {"start": 1e-4, "end": 0.02}
_STABLE_DIFFUSION = {"start": 0.00085, "end": 0.012}
_CAPS = (0.999, 0.9999)


def _readings(name: str, steps: int) -> list[dict[str, Any]]:
    scaled = {key: value * 1000 / steps for key, value in _DDPM.items()}
    in_root = [{"name": "scaled_linear"} | ends for ends in (_STABLE_DIFFUSION, _DDPM, scaled)]
    in_alpha_bar = [{"name": "sigmoid_alpha_bar", "span": 3.0, "max_beta": cap} for cap in _CAPS]
    readings: dict[str, list[dict[str, Any]]] = {
        "linear": [*({"name": "linear"} | ends for ends in (_DDPM, scaled)), *in_root],
        "scaled_linear": in_root,
        "cosine": [{"name": "cosine", "shift": 0.008, "max_beta": cap} for cap in _CAPS],
        "sigmoid": [{"name": "sigmoid", "span": 6.0} | _DDPM, *in_alpha_bar],
        "sigmoid_alpha_bar": in_alpha_bar,
    }
    if name not in readings:
        raise CannotRun(f"unknown schedule {name!r}; known: {', '.join(readings)}")
    return readings[name]


def recipes(declaration: Any, steps: int) -> list[Recipe]:
    """What a declared schedule may mean, the usual reading first. Parameters that it gives are kept."""
    given = {"name": declaration} if isinstance(declaration, str) else declaration
    try:
        name = msgspec.convert(given, Recipe).name.lower().replace("-", "_")
    except msgspec.ValidationError as error:
        raise CannotRun(f"convention 'schedule' is {declaration!r}: {error}") from error
    fixed = {key: value for key, value in given.items() if key != "name"}
    readings = [each for each in _readings(name, steps) if each["name"] == name or not fixed]
    both = itertools.product((False, True), readings)
    return list(dict.fromkeys(Recipe(**({"zero_terminal_snr": zero} | each | fixed)) for zero, each in both))


def _sigmoid(x: Number) -> Number:
    return 1 / (1 + exp(-x))


def _betas(k: Tables, recipe: Recipe, steps: int) -> Number:
    def given(value: float | None) -> Number:
        return k.number(value or 0.0)

    def signal(level: Number) -> Number:
        x = k.number(1) * level / steps
        if recipe.name == "cosine":
            return square(cos((x + given(recipe.shift)) / (1 + given(recipe.shift)) * pi_like(x) / 2))
        return _sigmoid(given(recipe.span)) - _sigmoid(given(recipe.span) * (2 * x - 1))

    level = np.arange(1.0, steps + 1)[:, None]
    start, end, x = given(recipe.start), given(recipe.end), k.number(1) * (level - 1) / max(steps - 1, 1)
    if recipe.name == "linear":
        betas = start + (end - start) * x
    elif recipe.name == "scaled_linear":
        betas = square(sqrt(start) + (sqrt(end) - sqrt(start)) * x)
    elif recipe.name == "sigmoid":
        betas = start + (end - start) * _sigmoid(given(recipe.span) * (2 * x - 1))
    else:
        betas = 1 - signal(level) / signal(level - 1)
    # Code often takes β back out of ᾱ, or out of α, so its error is absolute.
    betas = k.at("difference", betas, 2.0)
    return clip(betas, recipe.min_beta or -np.inf, recipe.max_beta or np.inf)


def _rescaled(k: Tables) -> Number:
    """Lin et al. 2023, algorithm 1: shift and scale √ᾱ so that it keeps its first value and ends at zero."""
    last = sqrt(k.moved(np.full_like(k.t, len(k.schedule)), k.s).ab_t)
    ratio = square((sqrt(k.ab_t) - last) / (sqrt(k.ab_s) - last))
    return 1 - where(k.t == 1, k.ab_t, where(k.t == len(k.schedule), 0.0, ratio))


def float_betas(recipe: Recipe, steps: int) -> Array:
    """Quickly, and before any rescaling."""
    level = np.arange(1, steps + 1)[:, None]
    return np.ravel(_betas(Tables(_unused(steps), level, level - 1, {}), recipe, steps))


@cache
def _unused(steps: int) -> Schedule:
    """A named formula reads no table."""
    return Schedule("", np.zeros(steps))


@lru_cache(maxsize=16)
def golden_betas(recipe: Recipe, steps: int) -> Golden:
    level = np.arange(1, steps + 1)[:, None]

    def as_named(kind: type[Tables], form: Form) -> dict[str, Number]:
        return {"betas": _betas(kind(_unused(steps), level, level - 1, {}, form), recipe, steps)}

    golden = expect(as_named, FORMS[:1])["betas"]
    if not recipe.zero_terminal_snr:
        return golden
    base = Schedule("", golden.want[:, 0])

    def rescaled(kind: type[Tables], form: Form) -> dict[str, Number]:
        return {"betas": _rescaled(kind(base, level, level - 1, {}, form))}

    result = expect(rescaled, FORMS[:1])["betas"]
    return Golden(result.want, result.data_scale, result.table_scale + golden.table_scale)


STANDARD = {
    "linear": Recipe("linear", 1e-4, 0.02),
    "scaled-linear": Recipe("scaled_linear", 0.00085, 0.012),
    "cosine": Recipe("cosine", shift=0.008, max_beta=0.999),
    "sigmoid": Recipe("sigmoid", 1e-4, 0.02, span=6.0),
    "zero-snr": Recipe("scaled_linear", 0.00085, 0.012, zero_terminal_snr=True),
}
# Large, uneven β magnifies faults that a smooth schedule hides. Numerators of β over 256.
_UNEVEN = (13, 41, 7, 77, 29, 103, 19, 59, 131, 37, 89, 151)
SHORT = {
    "uneven": _UNEVEN,
    "uneven-zero-snr": (*_UNEVEN[:5], 256),
    "one-step": _UNEVEN[3:4],
    "two-steps": _UNEVEN[:2],
    "three-steps": _UNEVEN[1:4],
}
# DDPM's schedule at other T, for code that has 1000 written into it.
OTHER_LENGTHS = {"linear-300": 300, "linear-2400": 2400}


@cache
def named(name: str) -> Schedule:
    if name in SHORT:
        return Schedule(name, np.array(SHORT[name]) / 256)
    if name in OTHER_LENGTHS:
        total = OTHER_LENGTHS[name]
        return Schedule(name, np.linspace(0.1 / total, 20 / total, total))
    return Schedule(name, golden_betas(STANDARD[name], 1000).want[:, 0])
