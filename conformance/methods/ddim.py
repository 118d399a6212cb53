"""DDIM (DDIM-1)."""

from ..oracle import steps
from ..oracle.arithmetic import Number
from .method import History, Method


def predict(h: History) -> Number:
    return steps.ddim_step(h.k, h.k.data(h.inputs["x_t"]), h.given(h.inputs["output"]), h.draw, h.eta)


METHOD = Method(
    "ddim",
    "DDIM",
    "LOOP-1",
    predict,
    noisy=True,
    otherwise=("euler", "euler_ancestral"),
    reads=("clipped_epsilon", "eta"),
)
