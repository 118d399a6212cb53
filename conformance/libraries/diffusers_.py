"""Hugging Face diffusers: the configurations of its DDPM and DDIM schedulers that are checked."""

from collections.abc import Iterator
from typing import Any

from . import ALL_DTYPES, PREDICTION_TYPES
from .diffusers_methods import (
    DDIM,
    DDPM,
    AnyBetas,
    Forward,
    Inverse,
    RederivingDDIM,
)
from .diffusers_parts import VARIANCE_TYPES, configured, part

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
    yield part(name, {}, kind, sweep_schedules=("linear",))
    for config in (
        {"timestep_spacing": "linspace"},
        {"timestep_spacing": "trailing"},
        _STABLE_DIFFUSION | {"steps_offset": 1},
    ):
        yield part(name, config, kind, sweep_schedules=())
    yield part(name, _ZERO_SNR, kind, **(_FEW | {"step_counts": (50, 10, 2, 1)}))
    yield part(name, {"beta_schedule": "squaredcos_cap_v2", "clip_sample_range": 2.0}, kind, **_FEW)
    yield part(name, _THRESHOLDING, kind, AnyBetas, **_FEW)
    yield part(name, {"clip_sample": False}, kind, AnyBetas, dtypes=ALL_DTYPES, **_FEW)


def subjects() -> list[type]:
    parts = []
    for name in ("DDPMScheduler", "DDIMScheduler"):
        parts.append(part(name, {}, Forward, dtypes=ALL_DTYPES))
        parts.append(part(name, {}, Forward, AnyBetas, sweep_schedules=()))
        parts += _steps(name, DDPM if name == "DDPMScheduler" else DDIM)
    parts.append(part("DDPMScheduler", {"variance_type": "fixed_large", "steps_offset": 1}, DDPM, **_FEW))
    parts.append(part("DDPMScheduler", {"beta_schedule": "sigmoid"}, DDPM, **_FEW))
    for i, prediction in enumerate(PREDICTION_TYPES):
        for j, variance in enumerate(VARIANCE_TYPES):
            config: dict[str, Any] = {
                "prediction_type": prediction,
                "variance_type": variance,
                "clip_sample": bool((i + j) % 2),
            }
            parts.append(part("DDPMScheduler", config, DDPM, AnyBetas, **(_FEW | {"step_counts": (7, 2)})))
        for kind, config in ((DDIM, {"set_alpha_to_one": False}), (RederivingDDIM, {})):
            parts.append(
                part(
                    "DDIMScheduler",
                    config | {"prediction_type": prediction},
                    kind,
                    AnyBetas,
                    **(_FEW | {"step_counts": (7, 2)}),
                )
            )
        parts.append(part("DDIMInverseScheduler", {"prediction_type": prediction}, Inverse, AnyBetas, **_FEW))
    parts.append(part("DDIMInverseScheduler", {"timestep_spacing": "trailing"}, Inverse, sweep_schedules=()))
    for name in ("DDPMParallelScheduler", "DDIMParallelScheduler"):
        parts += configured(name, {}, **_FEW)
        parts += configured(
            name, {"timestep_spacing": "linspace", "prediction_type": "v_prediction"}, **_FEW
        )[1:]
    return parts
