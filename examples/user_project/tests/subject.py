"""Translates alphabar's calls into this project's."""

from tinydiffusion import Scheduler


class Tiny:
    dtypes = ("float32", "float64")
    conventions = {"prediction": "epsilon", "clip": None}

    def __init__(self, betas):
        self.scheduler = Scheduler(betas)

    def q_sample(self, x0, t, noise):
        return self.scheduler.add_noise(x0, noise, t)

    def ddim_step(self, x_t, output, t, s):
        return self.scheduler.step(x_t, output, t, s)
