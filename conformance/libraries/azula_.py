"""azula's samplers. Its time is continuous; on a table, each level is given to it as a whole number."""

import inspect
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from azula import noise, sample

from . import variant


class Denoiser:
    """What a sampler needs of azula's `Denoiser`: a schedule of signal and noise scales, and a mean."""

    model: Any

    def __init__(self, alpha_bars: Any, device: str) -> None:
        self.alpha_bars = torch.tensor([1, *alpha_bars], dtype=torch.float64, device=device)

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

    def __init__(self, alpha_bars: Any, array_device: str) -> None:
        self.subject = Denoiser(alpha_bars, array_device)
        self.reproduction_setup = (
            "from types import SimpleNamespace\nfrom typing import Any\nfrom azula import sample\n"
            f"{inspect.getsource(Denoiser)}subject = Denoiser(np.cumprod(1 - betas), {array_device!r})"
        )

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
        return sampler(sampler.init(shape, dtype=torch.float32, device=self.subject.alpha_bars.device))


class Continuous:
    """Any of its samplers, on its own variance-preserving schedule."""

    framework = "torch"
    step_counts = (20, 7, 2, 1)
    sweep_schedules = ()
    subject_label: str

    def __init__(self, array_device: str) -> None:
        self.subject, self.schedule = getattr(sample, self.subject_label), noise.VPSchedule()
        self.device = array_device
        self.reproduction_setup = (
            "from types import SimpleNamespace\nfrom azula import noise, sample\n"
            f"subject, schedule, device = sample.{self.subject_label}, noise.VPSchedule(), {array_device!r}"
        )

    def noise_level(self, t: Any) -> Any:
        return self.schedule(torch.tensor(t))

    def sample(self, model: Any, shape: Any, steps: int) -> Any:
        denoiser = lambda x_t, t: SimpleNamespace(mean=model(x_t, t))  # noqa: E731
        vars(denoiser)["schedule"] = self.schedule
        sampler = self.subject(denoiser, steps=steps, silent=True, dtype=torch.float64, device=self.device)
        return sampler(sampler.init(shape, dtype=torch.float32))


_METHODS = {
    **{"Euler": "euler", "Heun": "heun", "zAB": "lms", "vAB": "lms", "zEAB": "deis", "xEAB": "dpmpp_2m"},
    **{"REAB": "custom", "PC": "custom"},
}


def left_out() -> list[str]:
    return ["ItoSampler: it keeps each level only to first order in the step, as it is meant to"]


def subjects() -> list[type]:
    others = [
        variant(
            Continuous,
            **dict.fromkeys(("subject_label", "subject_component"), f"{name}Sampler"),
            conventions={"prediction": "x0", "sampler": method},
        )
        for name, method in _METHODS.items()
    ]
    return [variant(Samplers, sweep_schedules=("zero-snr",)), *others]
