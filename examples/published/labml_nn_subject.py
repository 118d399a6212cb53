"""labml-nn 0.5.1: DenoiseDiffusion's steps, and DDIMSampler's loop on the same schedule.

It fails. The last DDPM step adds noise. DDIMSampler takes 31 steps when asked for 30, and raises
IndexError when its list reaches T, as at N = 1000.
"""

from labml_nn.diffusion.ddpm import DenoiseDiffusion
from labml_nn.diffusion.stable_diffusion.sampler.ddim import DDIMSampler


class Labml:
    framework = "torch"
    data_rank = 4
    conventions = {"schedule": "linear"}

    def __init__(self):
        self.ddpm = DenoiseDiffusion(None, 1000, "cpu")
        self.betas = self.ddpm.beta

    def q_sample(self, x0, t, noise):
        return self.ddpm.q_sample(x0, t, noise)

    def ddpm_step(self, x_t, output, t):
        self.ddpm.eps_model = lambda *args: output
        return self.ddpm.p_sample(x_t, t)

    def sample(self, model, shape, steps, eta):
        model.n_steps, model.alpha_bar, model.device = 1000, self.ddpm.alpha_bar, "cpu"
        return DDIMSampler(model, steps, ddim_eta=eta).sample(shape, cond=None)
