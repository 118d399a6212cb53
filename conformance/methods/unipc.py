"""UniPC: a multistep predictor, and a corrector that redoes the step with the next call (STEP-4)."""

import numpy as np

from ..oracle.arithmetic import Number, where
from ..oracle.mutations import Mutation
from ..oracle.processes import Level
from .first_order import decay, move
from .method import CLOCK, FORM, History, Method, Point, by_order
from .polynomials import exponential_moments, integral


def _corrections(h: History, start: Point, end: Level, points: list[Point]) -> list[Number]:
    """What the first one, two, ... of the extra points add to a first-order step."""
    length = h.length(start.level, end)
    moments = exponential_moments(length)
    places = [1.0 if each.level is end else h.length(start.level, each.level) / length for each in points]
    changes = [h.estimate(each) - h.estimate(start) for each in points]
    one = (length if h.conventions["solver"] == "bh1" else moments[0]) / 2
    return [
        h.weight(end)
        * (integral(h, places[:n], changes[:n], moments) if n > 1 else one * changes[0] / places[0])
        for n in range(1, len(points) + 1)
    ]


def predict(h: History) -> Number:
    most, now = h.conventions["solver_order"], h[0]
    # The model was given the predicted state. The corrected one differs from it by estimates alone.
    older, order = [h[lag] for lag in range(2, most + 1)], h.order(most, lag=1)
    corrected = by_order(order + 1, _corrections(h, h[1], now.level, [now, *older]))
    predicted = by_order(order, _corrections(h, h[1], now.level, older))
    carried = h.landing.noise / now.level.noise
    if h.conventions["form"] == "noise":
        carried = carried / decay(now.level, h.landing)
    mended = where(np.asarray(h.position > 0), h.k.at("corrector", carried * (corrected - predicted)), 0.0)
    ahead = _corrections(h, now, h.landing, [h[lag] for lag in range(1, most)])
    return move(h, now, h.landing) + mended + by_order(h.order(most), ahead)


METHOD = Method(
    "unipc",
    "UniPC",
    "STEP-4",
    predict,
    {
        "solver": {"bh2": "bh2", "bh1": "bh1"},
        "solver_order": {2: "order 2", 3: "order 3", 1: "order 1"},
        "form": FORM,
        "clock": CLOCK,
    },
    (
        Mutation("the corrector is never applied", ("corrector",), lambda p: 0 * p.value),
        Mutation("the corrector has the wrong sign", ("corrector",), lambda p: -p.value),
    ),
    depth=3,
    endings=True,
)
