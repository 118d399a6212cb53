"""Any diffusers scheduler as a sampler: one loop, and what its settings say of its method and its labels."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import diffusers
import numpy as np
import torch

from ..conventions import CHOICES
from . import keywords, variant
from .diffusers_parts import clipping_of, schedule_of, settings_of

# By name, less "Scheduler": the method that each one's documentation claims.
_METHODS = {
    **dict.fromkeys(("EulerDiscrete", "EDMEuler", "FlowMatchEulerDiscrete", "FlowMapEulerDiscrete"), "euler"),
    **dict.fromkeys(("EulerAncestralDiscrete", "LTXEulerAncestralRF"), "euler_ancestral"),
    **dict.fromkeys(("HeunDiscrete", "FlowMatchHeunDiscrete"), "heun"),
    **dict.fromkeys(("KDPM2Discrete", "KDPM2AncestralDiscrete"), "dpm2"),
    **dict.fromkeys(("DPMSolverMultistep", "EDMDPMSolverMultistep"), "dpmpp_2m"),
    **dict.fromkeys(("LCM", "FlowMatchLCM"), "lcm"),
    **{"DPMSolverSinglestep": "dpmpp_2s", "UniPCMultistep": "unipc", "DEISMultistep": "deis", "PNDM": "plms"},
    **{"LMSDiscrete": "lms", "TCD": "tcd", "CogVideoXDDIM": "ddim", "SASolver": "custom"},
}
SCHEDULERS = tuple(f"{name}Scheduler" for name in _METHODS)
# Even and odd, with and without a lower order at the end, and so many that integer labels collide.
_COUNTS = (20, 64, 50, 13, 7, 3, 2, 1)


class Sampler:
    """The loop of diffusers' pipelines."""

    framework = "torch"
    scheduler_name: str
    config: dict[str, Any]
    build: Callable[..., Any]
    tables: dict[str, str]
    list_options: dict[str, Any]
    step_options: dict[str, Any]
    own_list: dict[str, Any]  # of a live scheduler: what its pipeline set

    def __init__(self, array_dtype: str, array_device: str) -> None:
        self.subject = copy.deepcopy(self._built())
        self.dtype, self.device = getattr(torch, array_dtype), array_device
        for name, theirs in self.tables.items():
            setattr(self, name, getattr(self.subject, theirs))
        own = ", ".join(f"{name!r}: torch.tensor({x.tolist()})" for name, x in self.own_list.items())
        self.reproduction_setup = (
            f"import diffusers\nsubject = diffusers.{self.scheduler_name}({keywords(self.config)})\n"
            f"list_options, step_options, own_list = {self.list_options}, {self.step_options}, {{{own}}}\n"
            f"dtype, device = getattr(torch, dtype_name), {array_device!r}"
        )

    @classmethod
    @functools.cache
    def _built(cls) -> Any:
        return cls.build(**cls.config)

    def sample(self, model: Any, shape: Any, steps: int) -> Any:
        self.subject.set_timesteps(
            **{"num_inference_steps": steps, "device": self.device} | self.list_options
        )
        vars(self.subject).update(self.own_list)
        x = (torch.randn(shape, device=self.device) * getattr(self.subject, "init_noise_sigma", 1)).to(
            self.dtype
        )
        scaled = getattr(self.subject, "scale_model_input", lambda x, t: x)
        for t in self.subject.timesteps:
            x = self.subject.step(model(scaled(x, t), t), t, x, **self.step_options)[0]
        return x


def level_function(name: str, full: dict[str, Any]) -> Callable[[Any], tuple[Any, Any]] | None:
    """α and σ of the model's input at a label, unless labels are steps of the scheduler's table."""
    if name.startswith("EDM") or (full.get("timestep_type"), full.get("prediction_type")) == (
        "continuous",
        "v_prediction",
    ):
        deviation = full.get("sigma_data", 1.0)
        return lambda t: (1 / np.hypot(np.exp(4 * t), deviation), 1 / np.hypot(1, deviation / np.exp(4 * t)))
    if name.startswith(("Flow", "LTX")) or full.get("use_flow_sigmas"):
        total, way = full["num_train_timesteps"], -1 if full.get("invert_sigmas") else 1
        return lambda t: (1 - t / total, t / total)[::way]
    return None


def prediction_of(name: str, full: dict[str, Any]) -> dict[str, Any]:
    kind = full.get("prediction_type", "negative_velocity" if full.get("invert_sigmas") else "velocity")
    if name.startswith("EDM"):
        return {
            "prediction": "edm" if kind == "epsilon" else "negative_edm",
            "sigma_data": full["sigma_data"],
        }
    return {"prediction": "x0" if kind == "original_sample" else kind}


def method_of(name: str, full: dict[str, Any]) -> dict[str, Any]:
    """What the settings declare. The rest is read off the run."""
    method, order = _METHODS[name.removesuffix("Scheduler")], full.get("solver_order")
    noisy = full.get("algorithm_type", "").startswith("sde")
    if full.get("stochastic_sampling"):
        method = "lcm"
    elif method == "dpmpp_2m" and order != 1:
        method = f"dpmpp_{order}m" + "_sde" * noisy
    elif order == 1 and method in ("dpmpp_2m", "dpmpp_2s", "deis"):
        method = "euler_ancestral" if noisy else "euler"
    # The spec has no formula for these, so they are held to the laws.
    unnamed = (
        (method == "dpmpp_2s" and (order == 3 or noisy))
        or full.get("algorithm_type") == "sde-dpmsolver"
        or bool(full.get("disable_corrector") or full.get("solver_p"))
        or (method == "unipc" and order not in (1, 2, 3))
        or method not in CHOICES["sampler"]
    )
    found: dict[str, Any] = {"sampler": "custom" if unnamed else method}
    found |= {"solver_order": order} if found["sampler"] in ("unipc", "deis") else {}
    found |= {"timestep_scaling": full["timestep_scaling"]} if "timestep_scaling" in full else {}
    return found


def _sizes(full: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A dynamic shift grows with the picture: the smallest that the settings name, and four times the
    largest.
    """
    if not full.get("use_dynamic_shifting"):
        yield {}
        return
    low, high = full.get("base_shift") or 0.5, full.get("max_shift") or 1.15
    few, many = full.get("base_image_seq_len") or 256, full.get("max_image_seq_len") or 4096
    for size in (few, 4 * many):
        yield {"mu": round(low + (high - low) * (size - few) / max(many - few, 1), 3)}


def samplers(name: str, config: dict[str, Any], **members: Any) -> list[type]:
    """`members` may hold `step_options`, `list_options` and `own_list` too."""
    full = settings_of(name, config)
    conventions = prediction_of(name, full) | ({} if "conventions" in members else method_of(name, full))
    conventions |= {"clip": None, "final_clip": None} | members.pop("conventions", {})
    if full.get("thresholding") or (conventions["sampler"] in ("lcm", "ddpm") and "clip_sample" in full):
        conventions |= clipping_of(full)
    tables = {"alpha_bars": "alphas_cumprod"}
    if level := level_function(name, full):
        tables, members["noise_level"] = {}, lambda self, t: level(t)
    elif not full.get("rescale_betas_zero_snr") and "snr_shift_scale" not in full:  # those edit ᾱ alone
        tables["betas"] = "betas"
        conventions |= schedule_of(full)
    defaults = {"build": getattr(diffusers, name), "step_counts": _COUNTS, "sweep_schedules": ()}
    defaults |= {"step_options": {}, "own_list": {}, "tables": tables, "conventions": conventions}
    found = []
    for options in [members["list_options"]] if "list_options" in members else _sizes(full):
        shown = keywords({key: ... if key == "trained_betas" else x for key, x in config.items()})
        extra = keywords(
            {k: x for k, x in (options | members.get("step_options", {})).items() if k != "timesteps"}
        )
        label = ", ".join(filter(None, (f"{name}({shown})", extra)))
        more = {"scheduler_name": name, "config": config, "list_options": options, "subject_label": label}
        found.append(variant(Sampler, subject_component=name, **(defaults | members | more)))
    return found
