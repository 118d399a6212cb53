"""DEIS: the integral of the polynomial in log(σ / α) through the last values of ε̂ (STEP-5)."""

import numpy as np

from ..oracle.arithmetic import Number, floats
from .first_order import move
from .method import History, Method, by_order
from .polynomials import exponential_moments, integral


def predict(h: History) -> Number:
    most, now = h.conventions["solver_order"], h[0]
    length = h.length(now.level, h.landing)
    places = [h.length(now.level, h[lag].level) / length for lag in range(1, most)]
    changes = [h[lag].epsilon - now.epsilon for lag in range(1, most)]
    # Code takes each weight as a difference of antiderivatives in log s itself, which cancel.
    size = (2 + abs(np.log(floats(now.level.noise / now.level.signal)))) / abs(floats(length))
    moments = [
        h.k.at("difference", x, 4 * size**power) for power, x in enumerate(exponential_moments(length))
    ]
    means = [integral(h, places[:n], changes[:n], moments) for n in range(1, most)]
    order = h.order(most)
    lost = h.k.at("difference", 0 * length, np.where(order > 1, 4 * size ** (order - 1), 0))
    return move(h, now, h.landing) + h.landing.noise * by_order(
        order, [x + lost * now.epsilon for x in means]
    )


METHOD = Method(
    "deis",
    "DEIS",
    "STEP-5",
    predict,
    {"solver_order": {2: "order 2", 3: "order 3"}, "form": {"noise": ""}},
    depth=2,
    endings=True,
)
