"""Hugging Face diffusers: the DDPM and DDIM schedulers, with their parallel and inverse forms."""

import inspect
from collections.abc import Iterator
from typing import Any

import diffusers

from ..errors import CannotRun
from . import ALL_DTYPES, keywords, variant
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

_PREDICTIONS = {"epsilon": "epsilon", "sample": "x0", "v_prediction": "v"}
_VARIANCES = {
    "fixed_small": "beta_tilde",
    "fixed_small_log": "beta_tilde",
    "fixed_large": "beta",
    "fixed_large_log": "beta",
    "learned": "learned",
    "learned_range": "learned_range",
}
_SCHEDULES = {
    "linear": "linear",
    "scaled_linear": "scaled_linear",
    "sigmoid": "sigmoid",
    "squaredcos_cap_v2": "cosine",
}


def _conventions(full: dict[str, Any]) -> dict[str, Any]:
    """What the documentation says that these settings mean."""
    for key, known in (("prediction_type", _PREDICTIONS), ("variance_type", _VARIANCES)):
        if key in full and full[key] not in known:
            raise CannotRun(
                f"{key} is {full[key]!r}, which is outside the spec; it may be {', '.join(known)}"
            )
    found: dict[str, Any] = {
        "prediction": _PREDICTIONS[full["prediction_type"]],
        "spacing": full["timestep_spacing"],
    }
    found["clip"] = full["clip_sample_range"] if full["clip_sample"] else None
    if full.get("thresholding"):
        found |= {"clip": "dynamic", "dynamic_quantile": full["dynamic_thresholding_ratio"]}
        found["dynamic_max"] = full["sample_max_value"]
    if "variance_type" in full:
        return found | {"variance": _VARIANCES[full["variance_type"]]}
    return found | {
        "final_alpha_bar": "one" if full["set_alpha_to_one"] else "first",
        "clipped_epsilon": "kept",
    }


def _schedule(full: dict[str, Any]) -> dict[str, Any]:
    name = _SCHEDULES.get(full["beta_schedule"])
    if name is None or full["trained_betas"] is not None:
        return {}
    ends = {} if name == "cosine" else {"start": full["beta_start"], "end": full["beta_end"]}
    return {"schedule": {"name": name, **ends, "zero_terminal_snr": full["rescale_betas_zero_snr"]}}


def _part(name: str, config: dict[str, Any], *kinds: type, **members: Any) -> type:
    kind = getattr(diffusers, name)
    full = {key: each.default for key, each in inspect.signature(kind.__init__).parameters.items()} | config
    conventions = _conventions(full) | ({} if AnyBetas in kinds else _schedule(full))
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
    return [_part(name, config, kind, dtypes=("float32",), **members) for kind in kinds]


_STABLE_DIFFUSION = {
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "clip_sample": False,
}
_ZERO_SNR = _STABLE_DIFFUSION | {
    "rescale_betas_zero_snr": True,
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
}
_THRESHOLDING = {"thresholding": True, "sample_max_value": 8.0}
# Settings that do not change the list need not have it checked at every N again.
_FEW: dict[str, Any] = {"step_counts": (30, 7, 2, 1), "sweep_schedules": ()}


def _steps(name: str, kind: type) -> Iterator[type]:
    yield _part(name, {}, kind, sweep_schedules=("linear",))
    for config in (
        {"timestep_spacing": "linspace"},
        {"timestep_spacing": "trailing"},
        _STABLE_DIFFUSION | {"steps_offset": 1},
    ):
        yield _part(name, config, kind, sweep_schedules=())
    yield _part(name, _ZERO_SNR, kind, **(_FEW | {"step_counts": (50, 10, 2, 1)}))
    yield _part(name, {"beta_schedule": "squaredcos_cap_v2", "clip_sample_range": 2.0}, kind, **_FEW)
    yield _part(name, _THRESHOLDING, kind, AnyBetas, **_FEW)
    yield _part(name, {"clip_sample": False}, kind, AnyBetas, dtypes=ALL_DTYPES, **_FEW)


def subjects() -> list[type]:
    parts = []
    for name in ("DDPMScheduler", "DDIMScheduler"):
        parts.append(_part(name, {}, Forward, dtypes=ALL_DTYPES))
        parts.append(_part(name, {}, Forward, AnyBetas, sweep_schedules=()))
        parts += _steps(name, DDPM if name == "DDPMScheduler" else DDIM)
    parts.append(_part("DDPMScheduler", {"variance_type": "fixed_large", "steps_offset": 1}, DDPM, **_FEW))
    parts.append(_part("DDPMScheduler", {"beta_schedule": "sigmoid"}, DDPM, **_FEW))
    for i, prediction in enumerate(_PREDICTIONS):
        for j, variance in enumerate(_VARIANCES):
            config: dict[str, Any] = {
                "prediction_type": prediction,
                "variance_type": variance,
                "clip_sample": bool((i + j) % 2),
            }
            parts.append(_part("DDPMScheduler", config, DDPM, AnyBetas, **(_FEW | {"step_counts": (7, 2)})))
        for kind, config in ((DDIM, {"set_alpha_to_one": False}), (RederivingDDIM, {})):
            parts.append(
                _part(
                    "DDIMScheduler",
                    config | {"prediction_type": prediction},
                    kind,
                    AnyBetas,
                    **(_FEW | {"step_counts": (7, 2)}),
                )
            )
        parts.append(
            _part("DDIMInverseScheduler", {"prediction_type": prediction}, Inverse, AnyBetas, **_FEW)
        )
    parts.append(_part("DDIMInverseScheduler", {"timestep_spacing": "trailing"}, Inverse, sweep_schedules=()))
    for name in ("DDPMParallelScheduler", "DDIMParallelScheduler"):
        parts += configured(name, {}, **_FEW)
        parts += configured(
            name, {"timestep_spacing": "linspace", "prediction_type": "v_prediction"}, **_FEW
        )[1:]
    return parts
