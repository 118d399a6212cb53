"""alphabar's own backends as subjects."""

from typing import Any

from alphabar.backends import Diffusion

from . import ALL_DTYPES, keywords, variant

_METHODS = {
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
_STEPS = ("ddpm_step", "ddim_step", "sample")
# The defaults get every method at every step. The others get the methods that they change.
_CONFIGURATIONS: list[tuple[dict[str, Any], tuple[str, ...]]] = [
    (
        {"prediction": "v", "variance": "beta", "clip": 1.0, "spacing": "leading", "offset": 1},
        (*_STEPS, "vlb_term", "loss_weight"),
    ),
    (
        {"prediction": "x0", "variance": "learned_range", "clip": "dynamic", "weighting": "min_snr"},
        (*_STEPS[:2], "vlb_term", "loss_weight"),
    ),
    (
        {
            "variance": "learned",
            "clip": 1.0,
            "clipped_epsilon": "kept",
            "final_alpha_bar": "first",
            "decoder": "gaussian",
        },
        (*_STEPS[:2], "vlb_term"),
    ),
]


class Backend:
    """`Diffusion` under the contract's names."""

    framework: str
    conventions: dict[str, Any]
    checked: tuple[str, ...]
    dtypes = ALL_DTYPES

    def __init__(self, betas: Any, array_dtype: str, array_device: str) -> None:

        self.subject = Diffusion(betas, self.framework, array_dtype, array_device, **self.conventions)
        self.betas, self.alpha_bars = self.subject.betas, self.subject.alpha_bars
        for name in self.checked:
            setattr(self, name, self._sample if name == "sample" else getattr(self.subject, _METHODS[name]))

    def _sample(
        self, model: Any, shape: Any, steps: int, eta: float, start_noise: Any = None, step_noise: Any = None
    ) -> Any:
        return self.subject.sample(model, shape, steps, eta, x_T=start_noise, noise=step_noise)


def subjects(name: str) -> list[type]:
    defaults = {"prediction": "epsilon", "variance": "beta_tilde", "clip": None}
    first = variant(
        Backend, framework=name, subject_label="defaults", conventions=defaults, checked=(*_METHODS, "sample")
    )
    return [
        first,
        *(
            variant(
                Backend,
                framework=name,
                subject_label=keywords(options),
                conventions=options,
                checked=methods,
                sweep_schedules=(),
            )
            for options, methods in _CONFIGURATIONS
        ),
    ]
