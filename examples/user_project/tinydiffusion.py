"""The code that this project ships. It knows nothing of alphabar."""

import numpy as np


class Scheduler:
    def __init__(self, betas):
        self.alphas_cumprod = np.cumprod(1 - betas)

    def _alpha_bar(self, t, like):
        """ᾱ of each row, shaped to broadcast. Step −1 is clean data."""
        return np.where(t < 0, 1.0, self.alphas_cumprod[t]).reshape(-1, *[1] * (like.ndim - 1))

    def add_noise(self, clean, noise, t):
        alpha_bar = self._alpha_bar(t, clean)
        return (np.sqrt(alpha_bar) * clean + np.sqrt(1 - alpha_bar) * noise).astype(clean.dtype)

    def step(self, sample, epsilon, t, previous):
        """A deterministic DDIM step."""
        alpha_bar = self._alpha_bar(t, sample)
        clean = (sample - np.sqrt(1 - alpha_bar) * epsilon) / np.sqrt(alpha_bar)
        return self.add_noise(clean, epsilon, previous).astype(sample.dtype)
