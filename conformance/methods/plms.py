"""PLMS, the method of PNDM: an Euler step along a fixed blend of the last values of ε̂ (STEP-6)."""

import numpy as np

from ..dtypes import Array
from ..oracle import predictions
from ..oracle.arithmetic import Number, where
from ..oracle.mutations import Mutation
from .method import History, Method

# Adams and Bashforth's, in 24ths, newest first.
_BLENDS = np.array([[24, 0, 0, 0], [36, -12, 0, 0], [46, -32, 10, 0], [55, -59, 37, -9]])
# For each call of the first steps: how many calls ago its step began, and the blend of the last calls.
_OPENINGS = {
    "euler": [],
    "heun": [(0, _BLENDS[0]), (1, [12, 12, 0, 0])],
    "runge_kutta": [(0, _BLENDS[0]), (1, _BLENDS[0]), (2, _BLENDS[0]), (3, [4, 8, 8, 4])] * 3,
}


def _plan(position: Array, opening: str) -> tuple[Array, Array, Array]:
    """For each row: the lag of the call that its step leaves from, and the lags and weights of its blend."""
    stages = _OPENINGS[opening]
    starts = np.array([i for i in range(position.max() + 1) if i >= len(stages) or not stages[i][0]])
    number = np.searchsorted(starts, position, side="right") - 1
    lags = position[:, None] - starts[np.maximum(number[:, None] - np.arange(4), 0)]
    weights = _BLENDS[np.minimum(number, 3)]
    for row in np.flatnonzero(position < len(stages)):
        lags[row], weights[row] = np.minimum(np.arange(4), position[row]), stages[position[row]][1]
    return position - starts[number], lags, weights


def predict(h: History) -> Number:
    base, lags, weights = _plan(h.past.position, h.conventions["opening"])
    start = h[base]

    def blend(values: list[Number]) -> Number:
        return sum(where(w != 0, w * x, 0.0) for w, x in zip(weights.T[..., None], values, strict=True)) / 24

    outputs = blend([h.recorded(lag)[2] for lag in lags.T])
    unconverted = predictions.estimates(start.level, start.x, outputs, h.conventions)[1]
    epsilon = h.k.at("blend", blend([h[lag].epsilon for lag in lags.T]), unconverted)
    signal, noise = start.level
    return h.landing.signal * (start.x - noise * epsilon) / signal + h.landing.noise * epsilon


METHOD = Method(
    "plms",
    "PLMS",
    "STEP-6",
    predict,
    {"opening": {"heun": "Heun's first step", "runge_kutta": "three Runge–Kutta steps first", "euler": ""}},
    (
        Mutation(
            "outputs of different levels are blended before they become ε",
            ("blend",),
            lambda p: p.operands[0],
        ),
    ),
    depth=12,
    one_call=False,
)
