"""The legitimate choices (spec/conventions.md), and how a subject's declaration is read."""

import ast
import difflib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .errors import CannotRun

Conventions = dict[str, Any]

# The first choice is the default.
CHOICES: dict[str, tuple[Any, ...]] = {
    "prediction": ("epsilon", "x0", "v", "velocity", "negative_velocity", "edm", "negative_edm"),
    "variance": ("beta_tilde", "beta", "learned_range", "learned"),
    "first_variance": ("zero", "beta_tilde_2", "beta_1"),
    "clipped_epsilon": ("rederived", "kept"),
    "final_alpha_bar": ("one", "first"),
    "eta": ("std", "variance"),
    "sampler": (
        *("ddim", "ddpm", "euler", "euler_ancestral", "heun", "dpm2", "dpmpp_2s", "dpmpp_2m", "dpmpp_2m_sde"),
        *("dpmpp_3m", "dpmpp_3m_sde", "unipc", "lms", "deis", "plms", "lcm", "tcd", "custom"),
    ),
    "solver": ("midpoint", "taylor", "bh1", "bh2"),
    "solver_order": (2, 1, 3, 4),
    "form": ("data", "noise"),
    "clock": ("log_snr", "sigma"),
    "renewal": (None, "ancestral", "exponential", "rectified", "churn"),
    "middle": ("geometric", "arithmetic", "cube_root", "end"),
    "third_term": ("half", "exact"),
    "opening": ("heun", "runge_kutta", "euler"),
    "ending": ("full", "last", "taper", "last_two"),
    "spacing": (
        *("leading", "trailing", "linspace", "quadratic", "custom"),
        *("karras", "exponential", "beta", "shifted"),
    ),
    "offset": (0, 1),
    "rounding": ("rounded", "truncated"),
    "units": ("nats", "bits"),
    "decoder": ("8bit", "gaussian"),
    "decoder_variance": ("beta_tilde_2", "beta_1", "floor"),
    "cdf": ("exact", "tanh"),
    "weighting": ("elbo", "min_snr", "uniform"),
}
RANGES = ("clip", "elbo_clip", "final_clip")
NUMBERS: Conventions = {
    **{"snr_gamma": 5.0, "dynamic_quantile": 0.995, "sigma_data": 0.5, "noise_scale": 1.0, "rho": 7.0},
    **dict.fromkeys(("bin_floor", "dynamic_max", "timestep_scaling", "shift", "shift_terminal", "sigma_min")),
}
DEFAULTS: Conventions = {
    **{key: values[0] for key, values in CHOICES.items()},
    **dict.fromkeys(RANGES),
    **NUMBERS,
    "data_range": [-1.0, 1.0],
}
# DDPM's formulas know only these.
TABLE_PREDICTIONS = CHOICES["prediction"][:3]
# What each prediction type is called in a sentence.
NAMES = {
    **{"epsilon": "ε", "x0": "x_0", "v": "v", "velocity": "ε − x_0", "negative_velocity": "x_0 − ε"},
    **{"edm": "EDM's F", "negative_edm": "minus EDM's F"},
}
GAMMAS = (5.0, 1.0, 2.0, 3.0, 4.0, 10.0, 20.0)  # of min-SNR, the likeliest first
LEARNED = ("learned_range", "learned")

_SPELLINGS = {
    "eps": "epsilon",
    "noise": "epsilon",
    "sample": "x0",
    "x_0": "x0",
    "v_prediction": "v",
    "fixed_small": "beta_tilde",
    "posterior": "beta_tilde",
    "fixed_large": "beta",
    "flow_prediction": "velocity",
    "vlb": "elbo",
    "simple": "uniform",
    "8_bit": "8bit",
}


def declared(raw: Mapping[str, Any], methods: tuple[str, ...]) -> Conventions:
    """Check a declaration and spell it the standard way. A key may be scoped, as in "ddim_step.clip"."""
    result = {}
    for scoped, value in raw.items():
        method, _, key = scoped.rpartition(".")
        if (key not in DEFAULTS and key != "schedule") or (method and method not in methods):
            known = [*DEFAULTS, "schedule"]
            near = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near and not method else f"known: {', '.join(known)}"
            raise CannotRun(f"unknown convention {scoped!r}; {hint}")
        result[scoped] = _value(key, value)
    return result


def parse(text: str) -> tuple[str, Any]:
    """KEY=VALUE from the command line. The value is Python or JSON, or else a word."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise CannotRun(f"--declare takes KEY=VALUE, as in prediction=v; got {text!r}")
    try:
        return key, ast.literal_eval({"null": "None", "true": "True", "false": "False"}.get(value, value))
    except ValueError, SyntaxError:
        return key, value


def seen_by(method: str, conventions: Conventions) -> Conventions:
    """The declarations that bind one method: the plain keys, overridden by those scoped to it."""
    plain = {key: value for key, value in conventions.items() if "." not in key}
    prefix = method + "."
    return plain | {key[len(prefix) :]: value for key, value in conventions.items() if key.startswith(prefix)}


def combinations(group: Mapping[str, tuple[Any, ...]]) -> Iterator[Conventions]:
    return (dict(zip(group, values, strict=True)) for values in itertools.product(*group.values()))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_range(value: Any) -> bool:
    pair = isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))
    return pair and value[0] < value[1]


def _value(key: str, value: Any) -> Any:
    if key in CHOICES:
        if isinstance(value, str):
            value = value.lower().replace("-", "_")
            value = _SPELLINGS.get(value, value)
        if value not in CHOICES[key]:
            raise CannotRun(f"convention {key!r} is {value!r}; it must be one of {list(CHOICES[key])}")
        return value
    if key in RANGES:
        return _range(key, value)
    if key == "data_range":
        if not _is_range(value):
            raise CannotRun(f"convention 'data_range' is {value!r}; it must be [low, high]")
        return [float(each) for each in value]
    if key == "schedule" or (value is None and NUMBERS[key] is None):
        return value
    if not _is_number(value) or value <= 0 or (key == "dynamic_quantile" and value > 1):
        raise CannotRun(f"convention {key!r} is {value!r}, which is not a number in its range")
    return float(value)


def _range(key: str, value: Any) -> Any:
    if value is None or value is False or value == "none":
        return None
    if value == "dynamic":
        return value
    if value is True or (_is_number(value) and value > 0):
        return float(value)
    if _is_range(value):
        return float(value[1]) if value[0] == -value[1] else [float(value[0]), float(value[1])]
    raise CannotRun(
        f"convention {key!r} is {value!r}; it must be None, a positive bound, [low, high] or 'dynamic'"
    )
