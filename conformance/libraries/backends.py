"""alphabar's own backends as subjects."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from alphabar.backends import Diffusion, Flow, schedules

from . import ALL_DTYPES, keywords, variant

METHODS = {
    "q_sample": "q_sample",
    "forward_transition": "q_step",
    "v_target": "v_target",
    "q_posterior": "q_posterior",
    "ddpm_step": "ddpm_step",
    "ddim_step": "ddim_step",
    "ddim_inversion_step": "ddim_inverse_step",
    "timesteps": "timesteps",
    "prior_term": "prior_term",
    "vlb_term": "vlb_term",
    "loss_weight": "loss_weight",
    "path_terms": "path_terms",
}
_DEFAULTS = {"prediction": "epsilon", "variance": "beta_tilde", "clip": None, "spacing": "trailing"}
_MOST = "ddpm_step ddim_step ddim_inversion_step vlb_term loss_weight timesteps"
# The defaults get every method, dtype and step. The others reach the remaining branches, in float32.
_OTHERS: list[tuple[dict[str, Any], str]] = [
    ({"prediction": "v", "variance": "beta", "spacing": "leading", "offset": 1}, _MOST),
    (
        {"prediction": "x0", "variance": "learned_range", "weighting": "min_snr", "spacing": "quadratic"},
        _MOST,
    ),
    (
        {"variance": "learned", "decoder": "gaussian", "weighting": "min_snr", "spacing": "linspace"},
        "ddpm_step vlb_term loss_weight timesteps",
    ),
    (
        {"prediction": "v", "variance": "beta", "clip": 1.0, "weighting": "min_snr"},
        "ddim_inversion_step loss_weight sample",
    ),
    ({"clip": 1.0, "clipped_epsilon": "kept", "final_alpha_bar": "first"}, "ddim_step ddim_inversion_step"),
    ({"prediction": "x0", "clip": "dynamic", "clipped_epsilon": "kept"}, "ddim_step"),
]
# Each is tried on flow, and on a table with this list.
_SAMPLERS = {
    **{"euler": "exponential", "euler_ancestral": "trailing", "heun": "beta", "dpmpp_2m": "karras"},
    **{"dpmpp_2m_sde": "karras", "unipc": "linspace", "lcm": "lcm"},
}


def sample(process: Diffusion | Flow, *args: Any, **kwargs: Any) -> Any:
    """With JAX's compiler on, as users have it. The checker turns it off, for loops that trace the model."""
    with sys.modules["jax"].disable_jit(False) if process.backend.name == "jax" else nullcontext():
        return process.sample(*args, progress=False, **kwargs)


class Backend:
    """`Diffusion` under the contract's names."""

    framework: str
    options: dict[str, Any]
    checked: tuple[str, ...]
    dtypes = ALL_DTYPES

    def __init__(self, betas: Any, array_dtype: str, array_device: str) -> None:
        self.subject = Diffusion(
            betas, self.framework, array_dtype, "cpu" if array_device == "cpu" else "gpu", **self.options
        )
        self.betas, self.alpha_bars = self.subject.betas, self.subject.alpha_bars
        for name in self.checked:
            setattr(self, name, self._sample if name == "sample" else getattr(self.subject, METHODS[name]))

    def _sample(
        self, model: Any, shape: Any, steps: int, eta: float, start_noise: Any = None, step_noise: Any = None
    ) -> Any:
        return sample(self.subject, model, shape, steps, eta, x_T=start_noise, noise=step_noise)


class Sampler:
    """One of the samplers that follow from DDIM, on a table."""

    framework: str
    options: dict[str, Any]
    conventions: dict[str, Any]
    sweep_schedules = ()
    subject: Diffusion | Flow

    def __init__(self, array_dtype: str, array_device: str) -> None:
        self.betas, device = schedules.linear(), "cpu" if array_device == "cpu" else "gpu"
        self.subject = Diffusion(self.betas, self.framework, array_dtype, device, **self.options)

    def sample(self, model: Any, shape: Any, steps: int, start_noise: Any, step_noise: Any) -> Any:
        sampler = self.conventions["sampler"]
        return sample(self.subject, model, shape, steps, sampler=sampler, x_T=start_noise, noise=step_noise)


class FlowSampler(Sampler):
    def __init__(self, array_dtype: str, array_device: str) -> None:
        device = "cpu" if array_device == "cpu" else "gpu"
        self.subject = Flow(backend=self.framework, dtype=array_dtype, device=device, **self.options)

    def noise_level(self, t: Any) -> Any:
        return self.subject.noise_level(t)


def _samplers(name: str) -> Iterator[type]:
    for sampler, spacing in _SAMPLERS.items():
        for kind, options in ((Sampler, {"spacing": spacing}), (FlowSampler, {"shift": 3.0})):
            named = {"prediction": "velocity", "spacing": "shifted"} if kind is FlowSampler else {}
            yield variant(
                kind,
                framework=name,
                options=options,
                subject_label=keywords({"sampler": sampler} | options),
                conventions={"sampler": sampler} | ({} if spacing == "lcm" else options) | named,
                step_counts=(9,),
            )


def _part(name: str, options: dict[str, Any], methods: tuple[str, ...], **members: Any) -> type:
    full = _DEFAULTS | {"decoder_variance": "beta_tilde_2" if options else "beta_1"} | options
    # `Diffusion` clips x̂_0 in the ELBO as it does in a step, and takes DDPM's step at η = 1.
    conventions = full | {"elbo_clip": full["clip"], "sampler": "ddpm"}
    label = keywords(options) or "defaults"
    return variant(
        Backend,
        framework=name,
        subject_label=label,
        options=full,
        conventions=conventions,
        checked=methods,
        **members,
    )


def subjects(name: str) -> list[type]:
    few = {"dtypes": ("float32",), "sweep_schedules": (), "step_counts": (30, 12, 7, 2)}
    others = [_part(name, options, tuple(methods.split()), **few) for options, methods in _OTHERS]
    return [_part(name, {}, (*METHODS, "sample")), *others, *_samplers(name)]
