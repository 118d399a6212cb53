"""A small class with the interface and the habits of research code: float64 tables, gathered and cast."""

import enum
import math

import numpy as np
import torch

ModelMeanType = enum.Enum("ModelMeanType", "START_X EPSILON")
ModelVarType = enum.Enum("ModelVarType", "FIXED_SMALL FIXED_LARGE LEARNED_RANGE")
LossType = enum.Enum("LossType", "MSE")


def at(table, t):
    return torch.from_numpy(table)[t].float().reshape(-1, 1, 1, 1)


def kl(mean, log_var, other_mean, other_log_var):
    gap = log_var - other_log_var
    return (torch.exp(gap) - gap - 1 + (mean - other_mean) ** 2 * torch.exp(-other_log_var)) / 2


def bits(nats):
    return nats.flatten(1).mean(1) / math.log(2)


def cdf(z):
    return (1 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2


def get_named_beta_schedule(name, total):
    if name == "linear":
        return np.linspace(0.1 / total, 20 / total, total)
    signal = np.cos((np.arange(total + 1) / total + 0.008) / 1.008 * np.pi / 2) ** 2
    return np.minimum(1 - signal[1:] / signal[:-1], 0.999)


def space_timesteps(total, counts):
    return set(np.linspace(0, total - 1, counts[0]).round().astype(int).tolist())


class GaussianDiffusion:
    def __init__(self, *, betas, model_mean_type, model_var_type, loss_type):
        self.betas, self.mean_type, self.var_type = betas, model_mean_type, model_var_type
        self.alphas_cumprod = ab = np.cumprod(1 - betas)
        self.previous = previous = np.append(1.0, ab[:-1])
        self.variance = betas * (1 - previous) / (1 - ab)
        self.log_variance = np.log(np.append(self.variance[1], self.variance[1:]))
        self.x0_weight = betas * np.sqrt(previous) / (1 - ab)
        self.x_t_weight = (1 - previous) * np.sqrt(1 - betas) / (1 - ab)

    def q_sample(self, x_start, t, noise):
        ab = self.alphas_cumprod
        return at(np.sqrt(ab), t) * x_start + at(np.sqrt(1 - ab), t) * noise

    def q_posterior_mean_variance(self, x_start, x_t, t):
        mean = at(self.x0_weight, t) * x_start + at(self.x_t_weight, t) * x_t
        return mean, at(self.variance, t).expand_as(mean), at(self.log_variance, t).expand_as(mean)

    def _predict(self, model, x, t, clip_denoised):
        output, log_variance = model(x, t), at(self.log_variance, t)
        if self.var_type is ModelVarType.LEARNED_RANGE:
            output, values = output.chunk(2, dim=1)
            share = (values + 1) / 2
            log_variance = share * at(np.log(self.betas), t) + (1 - share) * log_variance
        elif self.var_type is ModelVarType.FIXED_LARGE:
            log_variance = at(np.log(np.append(self.variance[1], self.betas[1:])), t)
        if self.mean_type is ModelMeanType.EPSILON:
            ab = self.alphas_cumprod
            output = at(np.sqrt(1 / ab), t) * x - at(np.sqrt(1 / ab - 1), t) * output
        x0 = output.clamp(-1, 1) if clip_denoised else output
        return x0, self.q_posterior_mean_variance(x0, x, t)[0], log_variance

    def p_sample(self, model, x, t, clip_denoised=True):
        x0, mean, log_variance = self._predict(model, x, t, clip_denoised)
        noise = (t != 0).reshape(-1, 1, 1, 1) * torch.randn_like(x)
        return {"sample": mean + torch.exp(log_variance / 2) * noise, "pred_xstart": x0}

    def ddim_sample(self, model, x, t, clip_denoised=True, eta=0.0):
        x0 = self._predict(model, x, t, clip_denoised)[0]
        ab, previous = at(self.alphas_cumprod, t), at(self.previous, t)
        epsilon = (x - ab.sqrt() * x0) / at(np.sqrt(1 - self.alphas_cumprod), t)
        sigma = eta * at(np.sqrt(self.variance), t)
        mean = previous.sqrt() * x0 + (1 - previous - sigma**2).clamp(min=0).sqrt() * epsilon
        return {"sample": mean + sigma * torch.randn_like(x), "pred_xstart": x0}

    def _vb_terms_bpd(self, model, x_start, x_t, t, clip_denoised=True):
        x0, mean, log_variance = self._predict(model, x_t, t, clip_denoised)
        true_mean, _, true_log_variance = self.q_posterior_mean_variance(x_start, x_t, t)
        upper, lower = (cdf((x_start - mean + d) * torch.exp(-log_variance / 2)) for d in (1 / 255, -1 / 255))
        mass = torch.where(x_start > 0.999, 1, upper) - torch.where(x_start < -0.999, 0, lower)
        decoder = -mass.clamp(min=1e-12).log()
        step = kl(true_mean, true_log_variance, mean, log_variance)
        return {"output": torch.where(t == 0, bits(decoder), bits(step)), "pred_xstart": x0}

    def _prior_bpd(self, x_start):
        last = torch.full((len(x_start),), len(self.betas) - 1)
        ab, zero = self.alphas_cumprod, torch.zeros(())
        return bits(kl(at(np.sqrt(ab), last) * x_start, at(np.log(1 - ab), last), zero, zero))

    def _run(self, step, shape):
        x = torch.randn(shape)
        for index in reversed(range(len(self.betas))):
            x = step(x, torch.full(shape[:1], index))["sample"]
        return x

    def p_sample_loop(self, model, shape, clip_denoised=True, device=None):
        return self._run(lambda x, t: self.p_sample(model, x, t, clip_denoised), shape)

    def ddim_sample_loop(self, model, shape, clip_denoised=True, device=None, eta=0.0):
        return self._run(lambda x, t: self.ddim_sample(model, x, t, clip_denoised, eta), shape)

    def training_losses(self, model, x_start, t, noise=None):
        noise = torch.randn_like(x_start) if noise is None else noise
        output = model(self.q_sample(x_start, t, noise), t)[:, : x_start.shape[1]]
        target = noise if self.mean_type is ModelMeanType.EPSILON else x_start
        return dict.fromkeys(("loss", "mse"), ((output - target) ** 2).flatten(1).mean(1))

    def calc_bpd_loop(self, model, x_start, clip_denoised=True):
        terms = [self._prior_bpd(x_start)]
        for index in range(len(self.betas)):
            t = torch.full((len(x_start),), index)
            x_t = self.q_sample(x_start, t, torch.randn_like(x_start))
            terms.append(self._vb_terms_bpd(model, x_start, x_t, t, clip_denoised)["output"])
        return {"total_bpd": torch.stack(terms).sum(0)}


class SpacedDiffusion(GaussianDiffusion):
    def __init__(self, use_timesteps, *, betas, **settings):
        self.kept = torch.tensor(sorted(use_timesteps))
        ab = np.cumprod(1 - betas)[self.kept]
        super().__init__(betas=1 - ab / np.append(1.0, ab[:-1]), **settings)

    def _predict(self, model, x, t, clip_denoised):
        return super()._predict(lambda x, t: model(x, self.kept[t]), x, t, clip_denoised)
