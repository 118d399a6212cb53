"""MONAI's DDPM and DDIM schedulers."""

import importlib.metadata
import importlib.util
import inspect
import sys
from typing import Any

import torch

from . import ALL_DTYPES, PREDICTION_TYPES, keywords, variant

_VARIANCES = ("fixed_small", "fixed_large", "learned", "learned_range")
_SCHEDULES = {
    "linear_beta": "linear",
    "scaled_linear_beta": "scaled_linear",
    "sigmoid_beta": "sigmoid",
    "cosine": "cosine",
}


def load_schedulers() -> Any:
    """Without the rest of MONAI, whose networks do not import under torch 2.16."""
    for name in ("monai", "monai.networks"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
            vars(sys.modules[name])["__version__"] = importlib.metadata.version("monai")
    return importlib.import_module("monai.networks.schedulers")


class Scheduler:
    framework = "torch"
    scalar_t = True
    subject_component: str
    subject_label: str
    config: dict[str, Any]

    def __init__(self) -> None:
        self.subject = getattr(load_schedulers(), self.subject_component)(**self.config)
        self.betas, self.alpha_bars = self.subject.betas, self.subject.alphas_cumprod
        self.reproduction_setup = (
            "import importlib.metadata, importlib.util, "
            f"sys\nfrom typing import Any\n{inspect.getsource(load_schedulers)}"
            f"subject = load_schedulers().{self.subject_label}"
        )

    def timesteps(self, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.timesteps


class Forward(Scheduler):
    def q_sample(self, x0: Any, t: int, noise: Any) -> Any:
        return self.subject.add_noise(x0, noise, torch.tensor([t]))

    def v_target(self, x0: Any, t: int, noise: Any) -> Any:
        return self.subject.get_velocity(x0, noise, torch.tensor([t]))


class DDPM(Scheduler):
    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(output, t, x_t)[0]


class LearnedRange(Scheduler):
    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int, fraction: Any) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(torch.cat([output, 2 * fraction - 1], 1), t, x_t)[0]


class Learned(Scheduler):
    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int, fraction: Any) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(torch.cat([output, fraction], 1), t, x_t)[0]


class DDIM(Scheduler):
    def ddim_step(self, x_t: Any, output: Any, t: int, steps: int, eta: float) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(output, t, x_t, eta=eta)[0]


def _part(kind: type, config: dict[str, Any], *others: type, **members: Any) -> type:
    name = "DDIMScheduler" if kind is DDIM else "DDPMScheduler"
    conventions = {
        "schedule": _SCHEDULES[config.get("schedule", "linear_beta")],
        "prediction": config.get("prediction_type", "epsilon"),
        "variance": config.get("variance_type", "fixed_small"),
        "clip": 1.0 if config.get("clip_sample", True) else None,
        "final_alpha_bar": "one" if config.get("set_alpha_to_one", True) else "first",
    }
    label = f"{name}({keywords(config)})"
    return variant(
        kind,
        *others,
        subject_component=name,
        subject_label=label,
        config=config,
        conventions=conventions,
        **members,
    )


def subjects() -> list[type]:
    # A short schedule, with every step taken, tests the formulas apart from the choice of steps.
    short = {"num_train_timesteps": 16, "schedule": "cosine"}
    parts = [_part(kind, {}, Forward) for kind in (DDPM, DDIM)]
    few: dict[str, Any] = {"sweep_schedules": (), "dtypes": ALL_DTYPES, "step_counts": (100,)}
    parts += [_part(kind, {"num_train_timesteps": 100}, Forward, **few) for kind in (DDPM, DDIM)]
    parts += [
        _part(DDPM, {"schedule": name, "num_train_timesteps": 100}, step_counts=(100,))
        for name in list(_SCHEDULES)[1:]
    ]
    for i, prediction in enumerate(PREDICTION_TYPES):
        config = short | {"prediction_type": prediction, "clip_sample": bool(i % 2)}
        for variance in _VARIANCES:
            kind = {"learned": Learned, "learned_range": LearnedRange}.get(variance, DDPM)
            parts.append(_part(kind, config | {"variance_type": variance}, step_counts=(16,)))
        parts.append(_part(DDIM, config | {"set_alpha_to_one": i != 2}, step_counts=(16,)))
    return parts
