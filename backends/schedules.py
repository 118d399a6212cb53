"""Named schedules. Each returns β_1..β_T as a float64 NumPy array."""

import math
from typing import Any

import numpy as np

from alphabar.backends.adapters.base import Floats
from alphabar.backends.validation import checked_betas, integer

__all__ = ["cosine", "linear", "scaled_linear", "sigmoid", "sigmoid_alpha_bar", "zero_terminal_snr"]


def linear(steps: int = 1000, start: float = 1e-4, end: float = 0.02) -> Floats:
    """β evenly spaced from `start` to `end` (DDPM, section 4)."""
    return checked_betas(np.linspace(start, end, integer("steps", steps, 1)))


def scaled_linear(steps: int = 1000, start: float = 0.00085, end: float = 0.012) -> Floats:
    """√β evenly spaced from √start to √end (Stable Diffusion)."""
    if min(start, end) <= 0:
        raise ValueError(f"start and end must be positive; got {start} and {end}")
    return checked_betas(linear(steps, math.sqrt(start), math.sqrt(end)) ** 2)


def cosine(steps: int = 1000, offset: float = 0.008, max_beta: float = 0.999) -> Floats:
    """ᾱ_t ∝ cos²((t/T + offset) / (1 + offset) · π/2), with β capped (Nichol and Dhariwal, eq 17)."""
    t = np.arange(1, integer("steps", steps, 1) + 1)
    angle = math.pi / 2 / (steps * (1 + offset))
    # cos²a − cos²b = sin(b − a) sin(b + a). Each sine is taken on the side where its argument is small.
    both = np.minimum(2 * t - 1 + 2 * offset * steps, 2 * (steps - t) + 1)
    betas = math.sin(angle) * np.sin(both * angle) / np.sin((steps - t + 1) * angle) ** 2
    return checked_betas(np.minimum(betas, max_beta))


def sigmoid(steps: int = 1000, start: float = 1e-4, end: float = 0.02) -> Floats:
    """β = start + (end − start) · sigmoid(x), with x evenly spaced from −6 to 6."""
    x = np.linspace(-6, 6, integer("steps", steps, 1))
    return checked_betas(start + (end - start) / (1 + np.exp(-x)))


def sigmoid_alpha_bar(
    steps: int = 1000, start: float = -3.0, end: float = 3.0, tau: float = 1.0, max_beta: float = 0.999
) -> Floats:
    """ᾱ_t ∝ sigmoid(end/τ) − sigmoid(x_t/τ), with x evenly spaced from `start` to `end`, and β capped."""
    if not (start < end and tau > 0):
        raise ValueError(f"start must be below end and tau positive; got {start}, {end} and {tau}")
    left = np.arange(integer("steps", steps, 1), 0, -1)
    half = (end - start) / (2 * tau * steps)
    top = end / (2 * tau)
    # sigmoid(2a) − sigmoid(2b) = sinh(a − b) / (2 cosh a cosh b), which does not cancel.
    betas = math.sinh(half) * math.cosh(top) / (np.sinh(left * half) * np.cosh(top - (left - 1) * half))
    return checked_betas(np.minimum(betas, max_beta))


def zero_terminal_snr(betas: Any) -> Floats:
    """Shift and scale √ᾱ so that it keeps its first value and ends at zero (Lin et al., algorithm 1)."""
    given = checked_betas(betas)
    if len(given) < 2:
        raise ValueError("zero terminal SNR needs at least two steps: the first ᾱ is kept and the last is 0")
    with np.errstate(divide="ignore"):
        half_logs = np.log1p(-given[1:]) / 2
    # The new √α_t is 1 − drop, with drop = (1 − √α_t) / (1 − √(ᾱ_T / ᾱ_{t−1})).
    drop = np.expm1(half_logs) / np.expm1(np.cumsum(half_logs[::-1])[::-1])
    return checked_betas(np.concatenate([given[:1], drop * (2 - drop)]))
