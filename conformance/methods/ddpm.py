"""DDPM's ancestral sampler (DDPM-1). At an η other than 1 it is DDIM."""

from ..oracle import steps
from ..oracle.arithmetic import Number, where
from . import ddim
from .method import History, Method


def predict(h: History) -> Number:
    if h.eta != 1:
        return ddim.predict(h)
    draw = where(h.remaining == 0, 0.0, h.draw) if h.conventions["ending"] == "last" else h.draw
    return steps.ddpm_step(h.k, h.k.data(h.inputs["x_t"]), h.given(h.inputs["output"]), draw)


METHOD = Method(
    "ddpm",
    "DDPM",
    "LOOP-1",
    predict,
    {"variance": {"beta_tilde": "small variance", "beta": "large variance"}},
    noisy=True,
    endings=True,  # a last step to the table's first level may leave out its noise
    otherwise=("euler_ancestral",),
    reads=("clipped_epsilon", "eta"),
)
