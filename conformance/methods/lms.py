"""Linear multistep: the integral of the polynomial in s = σ / α through the last values of ε̂ (STEP-5)."""

from ..oracle.arithmetic import Number
from .first_order import move
from .method import CLOCK, History, Method, by_order
from .polynomials import integral


def predict(h: History) -> Number:
    most = h.conventions["solver_order"]
    now, end, *earlier = (
        x.noise / x.signal for x in (h[0].level, h.landing, *(h[i].level for i in range(1, most)))
    )
    places = [(each - now) / (end - now) for each in earlier]
    changes = [h[lag].epsilon - h[0].epsilon for lag in range(1, most)]
    moments = [1 / h.k.number(power + 1) for power in range(most)]
    means = [integral(h, places[:n], changes[:n], moments) for n in range(1, most)]
    order = h.order(most, to_clean=True)
    return move(h, h[0], h.landing) + h.landing.signal * (end - now) * by_order(order, means)


METHOD = Method(
    "lms",
    "LMS",
    "STEP-5",
    predict,
    {"solver_order": {4: "order 4", 3: "order 3", 2: "order 2"}, "clock": CLOCK},
    depth=3,
    endings=True,
)
