"""The sampler of latent consistency models, which renews all the noise in each step (STEP-1)."""

from ..oracle.arithmetic import Number, sqrt
from .method import History, Method


def predict(h: History) -> Number:
    data = h[0].data
    if scaling := h.conventions["timestep_scaling"]:  # the boundary condition, with σ_data = ½
        tau = h.k.number(scaling) * (h.k.t - 1)
        data = 0.25 / (tau * tau + 0.25) * h[0].x + tau / sqrt(tau * tau + 0.25) * data
    return h.landing.signal * data + h.k.std(h.landing.noise * h.landing.noise) * h.draw


METHOD = Method(
    "lcm",
    "LCM",
    "STEP-1",
    predict,
    {"timestep_scaling": {None: "", 10.0: "with boundary scaling"}},
    noisy=True,
)
