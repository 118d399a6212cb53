"""The methods of diffusers' schedulers under the contract's names. `diffusers_parts` combines them."""

from collections.abc import Callable
from typing import Any

import torch

from . import keywords


class Scheduler:
    framework = "torch"
    scheduler_name: str
    config: dict[str, Any]
    build: Callable[..., Any]

    def __init__(self) -> None:
        self._start({}, "")

    def _start(self, extra: dict[str, Any], extra_code: str) -> None:
        self.subject = type(self).build(**self.config, **extra)
        self.betas, self.alpha_bars = self.subject.betas, self.subject.alphas_cumprod
        arguments = ", ".join(filter(None, (keywords(self.config), extra_code)))
        self.reproduction_setup = f"import diffusers\nsubject = diffusers.{self.scheduler_name}({arguments})"


class AnyBetas(Scheduler):
    def __init__(self, betas: Any) -> None:
        extra = {"trained_betas": betas, "num_train_timesteps": len(betas)}
        self._start(extra, "trained_betas=betas, num_train_timesteps=len(betas)")


class Forward(Scheduler):
    def q_sample(self, x0: Any, t: Any, noise: Any) -> Any:
        return self.subject.add_noise(x0, noise, t)

    def v_target(self, x0: Any, t: Any, noise: Any) -> Any:
        return self.subject.get_velocity(x0, noise, t)


class Listed(Scheduler):
    def timesteps(self, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.timesteps


class DDPM(Listed):
    scalar_t = True

    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(output, t, x_t).prev_sample


class LearnedRange(DDPM):
    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int, fraction: Any) -> Any:  # type: ignore[override]
        self.subject.set_timesteps(steps)
        return self.subject.step(torch.cat([output, 2 * fraction - 1], 1), t, x_t).prev_sample


class Learned(DDPM):
    def ddpm_step(self, x_t: Any, output: Any, t: int, steps: int, fraction: Any) -> Any:  # type: ignore[override]
        self.subject.set_timesteps(steps)
        return self.subject.step(torch.cat([output, fraction], 1), t, x_t).prev_sample


class DDIM(Listed):
    scalar_t = True

    def ddim_step(self, x_t: Any, output: Any, t: int, steps: int, eta: float, noise: Any) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(output, t, x_t, eta=eta, variance_noise=noise).prev_sample


class RederivingDDIM(DDIM):
    def ddim_step(self, x_t: Any, output: Any, t: int, steps: int, eta: float, noise: Any) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(
            output, t, x_t, eta, use_clipped_model_output=True, variance_noise=noise
        ).prev_sample


class BatchDDPM(Listed):
    def noiseless_ddpm_step(self, x_t: Any, output: Any, t: Any, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.batch_step_no_noise(output, t, x_t)


class BatchDDIM(Listed):
    def ddim_step(self, x_t: Any, output: Any, t: Any, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.batch_step_no_noise(output, t, x_t)


class Inverse(Scheduler):
    scalar_t = True

    def timesteps(self, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.timesteps.flip(0)

    def ddim_inversion_step(self, x_t: Any, output: Any, s: int, steps: int) -> Any:
        self.subject.set_timesteps(steps)
        return self.subject.step(output, s, x_t).prev_sample
