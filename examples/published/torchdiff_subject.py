"""torchdiff 2.7.0: the DDPM steps, and SampleDDIM's loop, whose constructor loads a BERT tokenizer.

The DDPM steps conform, and the loop fails. It never calls the model at the last entry of its list, so
N = 50 takes 49 steps and N = 1 takes none. Its last step leaves out the noise, yet still takes σ² out
of the weight of ε.
"""

import torch
from torchdiff import ddim, ddpm


class TorchDiff:
    framework = "torch"
    conventions = {"schedule": "linear", "sampler": "ddim"}

    def __init__(self):
        self.schedule = ddpm.SchedulerDDPM()
        self.betas = self.schedule.betas

    def q_sample(self, x0, t, noise):
        return ddpm.ForwardDDPM(self.schedule)(x0, t, noise)[0]

    def ddpm_step(self, x_t, output, t):
        return ddpm.ReverseDDPM(self.schedule)(x_t, output, t)[0]

    def sample(self, model, shape, steps, eta):
        net = torch.nn.Module()
        net.forward = model
        reverse = ddim.ReverseDDIM(ddim.SchedulerDDIM(sample_steps=steps), eta=eta)
        sampler = ddim.SampleDDIM(reverse, net, shape[2:], batch_size=shape[0], in_channels=shape[1])
        return sampler(norm_output=False, save_imgs=False)
