"""denoising-diffusion-pytorch's `GaussianDiffusion`."""

from types import SimpleNamespace
from typing import Any

from denoising_diffusion_pytorch import GaussianDiffusion

from . import keywords, variant

_PREDICTIONS = {"pred_noise": "epsilon", "pred_x0": "x0", "pred_v": "v"}
_NETWORK = {"channels": 1, "out_dim": 1, "self_condition": False}


class Subject:
    framework = "torch"
    subject_component = "GaussianDiffusion"
    loop_name = "ddim_sample"
    config: dict[str, Any]

    def __init__(self, array_device: str) -> None:
        config = {"image_size": 1, "auto_normalize": False, "min_snr_loss_weight": True} | self.config
        self.subject = GaussianDiffusion(SimpleNamespace(**_NETWORK), **config).to(array_device)
        self.betas, self.alpha_bars = self.subject.betas, self.subject.alphas_cumprod
        self.reproduction_setup = (
            "from types import SimpleNamespace\nfrom denoising_diffusion_pytorch import GaussianDiffusion\n"
            f"subject = GaussianDiffusion(SimpleNamespace({keywords(_NETWORK)}), "
            f"{keywords(config)}).to({array_device!r})"
        )

    def q_sample(self, x0: Any, t: Any, noise: Any) -> Any:
        return self.subject.q_sample(x0, t, noise)

    def v_target(self, x0: Any, t: Any, noise: Any) -> Any:
        return self.subject.predict_v(x0, t, noise)

    def q_posterior(self, x0: Any, x_t: Any, t: Any) -> Any:
        return self.subject.q_posterior(x0, x_t, t)[:2]

    def loss_weight(self, t: Any) -> Any:
        return self.subject.loss_weight[t]

    def sample(self, model: Any, shape: Any, steps: int, eta: float) -> Any:
        self.subject.model, self.subject.sampling_timesteps, self.subject.ddim_sampling_eta = (
            model,
            steps,
            eta,
        )
        return self.subject.ddim_sample(shape)


class Ancestral(Subject):
    loop_name = "p_sample_loop"

    def sample(self, model: Any, shape: Any) -> Any:  # type: ignore[override]
        self.subject.model = model
        return self.subject.p_sample_loop(shape)


def subjects() -> list[type]:
    settings = [
        (Subject, "cosine", "pred_v"),
        (Subject, "linear", "pred_noise"),
        (Subject, "sigmoid", "pred_x0"),
    ]
    settings += [
        (Ancestral, "sigmoid", "pred_v"),
        (Ancestral, "cosine", "pred_noise"),
        (Ancestral, "linear", "pred_x0"),
    ]
    return [
        variant(
            kind,
            config={"beta_schedule": schedule, "objective": objective},
            subject_label=f"beta_schedule={schedule!r}, objective={objective!r}, {kind.loop_name}",
            conventions={"schedule": schedule, "prediction": _PREDICTIONS[objective], "weighting": "min_snr"},
        )
        for kind, schedule, objective in settings
    ]
