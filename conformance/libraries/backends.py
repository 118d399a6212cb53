"""alphabar's own backends as subjects."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from alphabar.backends import Diffusion, Flow, schedules
from alphabar.backends.samplers import USUAL_ETA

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
# The samplers' weights are derived on the host, so NumPy alone is given the settings that change only those.
_TABLE_SETTINGS: list[dict[str, Any]] = [
    {"prediction": "v", "clip": 1.0, "spacing": "karras"},
    {"prediction": "x0", "final_alpha_bar": "first", "spacing": "trailing"},
]
_FLOW_SETTINGS: list[dict[str, Any]] = [
    {"shift": 0.5, "prediction": "negative_velocity", "clip": 1.0},
    {"shift": 1.0, "prediction": "x0"},
]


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
    _eta: float | None = None
    sweep_schedules = ()
    step_counts = (9,)
    subject: Diffusion | Flow

    def __init__(self, array_dtype: str, array_device: str) -> None:
        self.betas, device = self.table(), "cpu" if array_device == "cpu" else "gpu"
        self.subject = Diffusion(self.betas, self.framework, array_dtype, device, **self.options)

    def table(self) -> Any:
        return schedules.linear()

    def sample(self, model: Any, shape: Any, steps: int, start_noise: Any, step_noise: Any) -> Any:
        options = {"sampler": self.conventions["sampler"], "x_T": start_noise, "noise": step_noise}
        return sample(self.subject, model, shape, steps, self._eta, **options)


class ZeroSnrSampler(Sampler):
    def table(self) -> Any:
        return schedules.zero_terminal_snr(schedules.linear())


class FlowSampler(Sampler):
    def __init__(self, array_dtype: str, array_device: str) -> None:
        device = "cpu" if array_device == "cpu" else "gpu"
        self.subject = Flow(backend=self.framework, dtype=array_dtype, device=device, **self.options)

    def noise_level(self, t: Any) -> Any:
        return self.subject.noise_level(t)


class TakingEta(Sampler):
    def sample(  # type: ignore[override]
        self, model: Any, shape: Any, steps: int, eta: float, start_noise: Any, step_noise: Any
    ) -> Any:
        self._eta = eta
        return super().sample(model, shape, steps, start_noise, step_noise)


def _samplers(name: str) -> Iterator[type]:
    for sampler, spacing in _SAMPLERS.items():
        settings: list[tuple[type, dict[str, Any]]] = [
            (Sampler, {"spacing": spacing}),
            (FlowSampler, {"shift": 3.0}),
        ]
        if name == "numpy":
            settings += [(ZeroSnrSampler, {"prediction": "v", "spacing": "trailing"})]
            settings += [(Sampler, each) for each in _TABLE_SETTINGS]
            settings += [(FlowSampler, each) for each in _FLOW_SETTINGS]
        for kind, options in settings:
            named = {"prediction": "velocity", "spacing": "shifted"} if kind is FlowSampler else {}
            declared = {key: x for key, x in options.items() if x != "lcm"}
            yield variant(
                *((TakingEta, kind) if sampler in USUAL_ETA else (kind,)),
                framework=name,
                options=options,
                subject_label=keywords({"sampler": sampler} | options),
                conventions={"sampler": sampler, "clip": None} | named | declared,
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
