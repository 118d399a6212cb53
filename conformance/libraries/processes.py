"""One `Diffusion` or `Flow` as a subject, on its own schedule and with its own settings."""

import dataclasses
from typing import Any

from alphabar.backends import Diffusion, Flow

from . import backends

# These act only with another setting, so their defaults are not declared.
_DETAILS = ("dynamic_quantile", "dynamic_max", "clipped_epsilon", "offset", "snr_gamma")


class _Process:
    def __init__(self, process: Diffusion | Flow) -> None:
        self.process = process
        self.framework, self.dtypes = process.backend.name, (process.dtype,)
        settings, defaults = map(dataclasses.asdict, (process.conventions, type(process.conventions)()))
        self.conventions = {
            key: x for key, x in settings.items() if key not in _DETAILS or x != defaults[key]
        }


class _Flow(_Process):
    def noise_level(self, t: Any) -> Any:
        return self.process.noise_level(t)

    def sample(
        self, model: Any, shape: Any, steps: int, start_noise: Any = None, step_noise: Any = None
    ) -> Any:
        return backends.sample(self.process, model, shape, steps, x_T=start_noise, noise=step_noise)


class _Diffusion(_Process):
    process: Diffusion

    def __init__(self, process: Diffusion) -> None:
        super().__init__(process)
        settings, self.betas, self.alpha_bars = process.conventions, process.betas, process.alpha_bars
        self.conventions["elbo_clip"] = settings.clip
        left_out = set()
        if settings.learned:  # the recording model gives no variance
            left_out |= {"sample", "bits_per_dim", *["loss_weight"] * (settings.weighting == "elbo")}
        if isinstance(process.timesteps(1)[0], float):  # a list of the contract's has whole steps
            left_out.add("timesteps")
        if settings.spacing == "lcm":
            self.conventions["spacing"] = "custom"
        for name, own in backends.METHODS.items():
            setattr(self, name, getattr(process, own))
        for name in left_out:
            setattr(self, name, None)

    def sample(
        self, model: Any, shape: Any, steps: int, eta: float, start_noise: Any = None, step_noise: Any = None
    ) -> Any:
        return backends.sample(self.process, model, shape, steps, eta, x_T=start_noise, noise=step_noise)

    def bits_per_dim(self, model: Any, x0: Any) -> Any:
        return self.process.elbo(model, x0, progress=False).bits_per_dim


def subject(process: Diffusion | Flow) -> object:
    return _Flow(process) if isinstance(process, Flow) else _Diffusion(process)
