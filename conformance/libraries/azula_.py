"""azula's DDPM and DDIM samplers. Its time is continuous, so each level is given to it as a whole number."""

import inspect
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from azula import sample

from . import variant


class Denoiser:
    """What a sampler needs of azula's `Denoiser`: a schedule of signal and noise scales, and a mean."""

    model: Any

    def __init__(self, alpha_bars: Any) -> None:
        self.alpha_bars = torch.tensor([1, *alpha_bars], dtype=torch.float64)

    def schedule(self, t: Any) -> tuple[Any, Any]:
        alpha_bar = self.alpha_bars[t.round().long()]
        return alpha_bar.sqrt(), (1 - alpha_bar).sqrt()

    def __call__(self, x_t: Any, t: Any) -> Any:
        return SimpleNamespace(mean=self.model(x_t, t.round().long()))


class Samplers:
    framework = "torch"
    dtypes = ("float64", "float32")
    first_step = 1
    scalar_t = True
    conventions: ClassVar = {"prediction": "x0", "eta": "variance"}
    reproduction_setup = (
        "from types import SimpleNamespace\nfrom typing import Any\nfrom azula import sample\n"
        f"{inspect.getsource(Denoiser)}subject = Denoiser(np.cumprod(1 - betas))"
    )

    def __init__(self, alpha_bars: Any) -> None:
        self.subject = Denoiser(alpha_bars)

    def ddpm_step(self, x_t: Any, output: Any, t: int, s: int) -> Any:
        self.subject.model = lambda *_: output
        return sample.DDPMSampler(self.subject).step(x_t, torch.tensor(float(t)), torch.tensor(float(s)))

    def ddim_step(self, x_t: Any, output: Any, t: int, s: int, eta: float) -> Any:
        self.subject.model = lambda *_: output
        return sample.DDIMSampler(self.subject, eta).step(x_t, torch.tensor(float(t)), torch.tensor(float(s)))

    def sample(self, model: Any, shape: Any, steps: int, eta: float) -> Any:
        self.subject.model = model
        sampler = sample.DDIMSampler(
            self.subject, eta, start=len(self.subject.alpha_bars) - 1, steps=steps, silent=True
        )
        return sampler(sampler.init(shape, dtype=torch.float32))


def subjects() -> list[type]:
    return [variant(Samplers, sweep_schedules=("zero-snr",))]
