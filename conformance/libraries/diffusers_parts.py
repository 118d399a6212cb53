"""Builds the subject for one configuration of a diffusers scheduler, with the conventions that it implies."""

import inspect
from typing import Any

import diffusers

from ..errors import CannotRun
from . import PREDICTION_TYPES, keywords, variant
from .diffusers_methods import (
    DDIM,
    DDPM,
    AnyBetas,
    BatchDDIM,
    BatchDDPM,
    Forward,
    Inverse,
    Learned,
    LearnedRange,
    RederivingDDIM,
)

# Those whose steps can be called one at a time, from any level.
SCHEDULERS = (
    "DDPMScheduler",
    "DDIMScheduler",
    "DDPMParallelScheduler",
    "DDIMParallelScheduler",
    "DDIMInverseScheduler",
)
VARIANCE_TYPES = (
    "fixed_small",
    "fixed_small_log",
    "fixed_large",
    "fixed_large_log",
    "learned",
    "learned_range",
)
_SCHEDULES = {
    "linear": "linear",
    "scaled_linear": "scaled_linear",
    "sigmoid": "sigmoid",
    "squaredcos_cap_v2": "cosine",
}


def settings_of(name: str, config: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(getattr(diffusers, name).__init__).parameters
    return {key: each.default for key, each in parameters.items()} | config


def clipping_of(full: dict[str, Any]) -> dict[str, Any]:
    if full.get("thresholding"):
        quantile, most = full["dynamic_thresholding_ratio"], full["sample_max_value"]
        return {"clip": "dynamic", "dynamic_quantile": quantile, "dynamic_max": most}
    return {"clip": full["clip_sample_range"] if full["clip_sample"] else None}


def schedule_of(full: dict[str, Any]) -> dict[str, Any]:
    name = _SCHEDULES.get(full["beta_schedule"])
    if name is None or full["trained_betas"] is not None:
        return {}
    ends = {} if name == "cosine" else {"start": full["beta_start"], "end": full["beta_end"]}
    return {
        "schedule": {"name": name, **ends, "zero_terminal_snr": full.get("rescale_betas_zero_snr", False)}
    }


def _conventions(full: dict[str, Any]) -> dict[str, Any]:
    """What the documentation says that these settings mean."""
    for key, known in (("prediction_type", PREDICTION_TYPES), ("variance_type", VARIANCE_TYPES)):
        if key in full and full[key] not in known:
            raise CannotRun(
                f"{key} is {full[key]!r}, which is outside the spec; it may be {', '.join(known)}"
            )
    found = {"prediction": full["prediction_type"], "spacing": full["timestep_spacing"]} | clipping_of(full)
    if "variance_type" in full:
        return found | {"sampler": "ddpm", "variance": full["variance_type"].removesuffix("_log")}
    end = "one" if full["set_alpha_to_one"] else "first"
    return found | {"sampler": "ddim", "final_alpha_bar": end, "clipped_epsilon": "kept"}


def part(name: str, config: dict[str, Any], *kinds: type, **members: Any) -> type:
    kind = getattr(diffusers, name)
    full = settings_of(name, config)
    conventions = _conventions(full) | ({} if AnyBetas in kinds else schedule_of(full))
    if RederivingDDIM in kinds:
        conventions["clipped_epsilon"] = "rederived"
    if DDPM in kinds:
        kinds = tuple(
            {"learned": Learned, "learned_range": LearnedRange}.get(full["variance_type"], k)
            if k is DDPM
            else k
            for k in kinds
        )
    shown = keywords({key: ... if key == "trained_betas" else value for key, value in config.items()})
    uses = {
        Forward: "add_noise",
        RederivingDDIM: "use_clipped_model_output",
        BatchDDPM: "batch_step_no_noise",
        BatchDDIM: "batch_step_no_noise",
        AnyBetas: "trained_betas",
    }
    label = ", ".join([f"{name}({shown})", *(uses[each] for each in kinds if each in uses)])
    defaults = {"build": kind, "subject_label": label, "subject_component": name, "conventions": conventions}
    return variant(*kinds, scheduler_name=name, config=config, **(defaults | members))


def configured(name: str, config: dict[str, Any], **members: Any) -> list[type]:
    """Every method of one scheduler, as configured."""
    if name == "DDIMInverseScheduler":
        kinds: list[type] = [Inverse]
    else:
        kinds = [Forward, DDPM if "DDPM" in name else DDIM]
        kinds += [BatchDDPM if "DDPM" in name else BatchDDIM] if "Parallel" in name else []
    return [part(name, config, kind, **({"dtypes": ("float32",)} | members)) for kind in kinds]
