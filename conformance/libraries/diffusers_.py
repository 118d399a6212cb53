"""Hugging Face diffusers: the configurations that are checked, and the schedulers that are left out."""

from collections.abc import Iterator
from typing import Any

import diffusers

from . import ALL_DTYPES, PREDICTION_TYPES
from .diffusers_methods import (
    DDIM,
    DDPM,
    AnyBetas,
    Forward,
    Inverse,
    RederivingDDIM,
)
from .diffusers_parts import SCHEDULERS, VARIANCE_TYPES, configured, part
from .diffusers_samplers import SCHEDULERS as SAMPLERS
from .diffusers_samplers import samplers

_SD: dict[str, Any] = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
_STABLE_DIFFUSION = _SD | {"clip_sample": False}
_ZERO_SNR = _STABLE_DIFFUSION | {
    "rescale_betas_zero_snr": True,
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
}
_THRESHOLDING = {"thresholding": True, "sample_max_value": 8.0}
# Settings that do not change the list need not have it checked at every N again.
_FEW: dict[str, Any] = {"step_counts": (30, 7, 2, 1), "sweep_schedules": ()}


_FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 3.0}
_V, _KARRAS = {"prediction_type": "v_prediction"}, {"use_karras_sigmas": True}
_LEFT_OUT = {
    "its data is not continuous": "Amused BlockRefinement DiscreteDDIM EntropyBound VQDiffusion",
    "its steps need more than the model's output": (
        "CogVideoXDPM Helios HeliosDMD Piflow RePaint RFD4Proteina UnCLIP"
    ),
    "its model predicts something that the spec does not define": (
        "CMStochasticIterative ConsistencyDecoder SCM"
    ),
    "it draws its noise from a Brownian tree": "CosineDPMSolverMultistep DPMSolverSDE",
    "diffusers has deprecated it": "KarrasVe ScoreSdeVe ScoreSdeVp",
}


def why_left_out(name: str) -> str:
    """Empty for a name that diffusers does not have."""
    reasons = (why for why, names in _LEFT_OUT.items() if name.removesuffix("Scheduler") in names.split())
    return next(reasons, "it has no adapter; write a subject with `alphabar init`" * (name in dir(diffusers)))


def left_out() -> list[str]:
    names = [name for name in dir(diffusers.schedulers) if name.endswith("Scheduler") and "Flax" not in name]
    return [f"{name}: {why_left_out(name)}" for name in names if name not in (*SCHEDULERS, *SAMPLERS)]


def _samplers() -> Iterator[type]:
    """Each scheduler as it comes, and then the settings that take other branches."""

    def of(
        name: str, *configs: dict[str, Any], counts: tuple[int, ...] = (13, 1), **members: Any
    ) -> Iterator[type]:
        for config in configs:
            yield from samplers(f"{name}Scheduler", config, step_counts=counts, **members)

    for name in (each.removesuffix("Scheduler") for each in SAMPLERS):
        on_table = not name.startswith(("EDM", "Flow", "LTX"))
        yield from of(name, _SD if on_table else {}, counts=(13, 4, 1))
    for name in ("DPMSolverMultistep", "UniPCMultistep", "DEISMultistep"):
        yield from of(name, _SD | _V | {"solver_order": 3}, _FLOW, _FLOW | _KARRAS, counts=(13,))
        yield from of(name, _SD | {"use_beta_sigmas": True}, counts=(40,))
    sde = {"algorithm_type": "sde-dpmsolver++"}
    yield from of("DPMSolverMultistep", _SD | sde | _KARRAS, _SD | sde | {"solver_order": 3}, counts=(20,))
    yield from of("DPMSolverMultistep", _SD | sde | {"solver_order": 1}, counts=(7,))
    yield from of("UniPCMultistep", _SD | {"solver_type": "bh1"}, counts=(10,))
    yield from of("UniPCMultistep", _FLOW | {"flow_shift": 16.0}, counts=(64,))
    yield from of("SASolver", _FLOW, counts=(13,))
    skipping = _SD | {"skip_prk_steps": True}
    yield from of("PNDM", skipping, skipping | _V, counts=(20,))
    yield from of("PNDM", skipping | {"timestep_spacing": "linspace"}, counts=(10,))
    yield from of("EulerDiscrete", _SD | _V | _KARRAS, _SD | {"use_exponential_sigmas": True}, counts=(13,))
    yield from of("EulerDiscrete", _SD, counts=(10,), step_options={"s_churn": 4.0})
    yield from of("FlowMatchEulerDiscrete", {"use_dynamic_shifting": True, "shift_terminal": 0.02})
    yield from of("FlowMatchEulerDiscrete", {"shift": 3.0, "stochastic_sampling": True}, counts=(13,))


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
            parts.append(
                part("DDPMScheduler", config, DDPM, AnyBetas, **(_FEW | {"step_counts": (12, 7, 2)}))
            )
        for kind, config in ((DDIM, {"set_alpha_to_one": False}), (RederivingDDIM, {})):
            parts.append(
                part(
                    "DDIMScheduler",
                    config | {"prediction_type": prediction},
                    kind,
                    AnyBetas,
                    **(_FEW | {"step_counts": (12, 7, 2)}),
                )
            )
        parts.append(part("DDIMInverseScheduler", {"prediction_type": prediction}, Inverse, AnyBetas, **_FEW))
    parts.append(part("DDIMInverseScheduler", {"timestep_spacing": "trailing"}, Inverse, sweep_schedules=()))
    for name in ("DDPMParallelScheduler", "DDIMParallelScheduler"):
        parts += configured(name, {}, **_FEW)
        parts += configured(
            name, {"timestep_spacing": "linspace", "prediction_type": "v_prediction"}, **_FEW
        )[1:]
    return [*parts, *_samplers()]
