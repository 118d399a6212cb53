"""modular-diffusion 0.0.3: Gaussian noise, with the learned variance "range".

It fails. The step mixes log β with log √β̃, so at fraction 1 its standard deviation is β, not √β.
There the last step is also NaN, but only because entry 0 is exactly 1, as it is not in the package's
own schedules. With variance="fixed", and no `fraction`, it conforms.
"""

import torch
from diffusion.noise import Gaussian


class ModularDiffusion:
    framework = "torch"
    first_step = 1

    def __init__(self, betas):
        self.noise = Gaussian(parameter="epsilon", variance="range")
        self.noise.schedule(torch.tensor([1, *(1 - betas)]).float())  # entry 0 is clean data

    def q_sample(self, x0, t):
        return self.noise.prior(x0, t).sample()[0]

    def q_posterior(self, x0, x_t, t):
        q = self.noise.posterior(x0, x_t, t)
        return q.mu, q.sigma**2

    def ddpm_step(self, x_t, output, t, fraction):
        return self.noise.approximate(x_t, t, (output, fraction)).sample()[0]
