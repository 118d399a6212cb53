"""DPM-Solver++ 2M and 3M, as ODE and as SDE (STEP-3)."""

from dataclasses import replace
from functools import partial

from ..oracle.arithmetic import Number, exp
from ..oracle.mutations import Mutation
from .euler import ON_SIGMA
from .first_order import move, renewed
from .method import CLOCK, FORM, History, Method, by_order


def predict(h: History, most: int) -> Number:
    k, now, share = h.k, h[0], renewed(h, h[0].level)
    step, before = h.length(now.level, h.landing), h.length(h[1].level, now.level)
    total = step if share is None else (1 + h.eta) * step
    c0 = 1 - exp(-total)
    c1 = 1 - c0 / total
    slope = k.at("ratio", step / before) * k.at("change", h.estimate(now) - h.estimate(h[1]))
    corrections = [(c0 / 2 if h.conventions["solver"] == "midpoint" else c1) * slope]
    if most == 3:
        earlier = h.length(h[2].level, h[1].level)
        bend = (slope - step / earlier * (h.estimate(h[1]) - h.estimate(h[2]))) / (before + earlier)
        last = k.at("third", 0.5 - c1 / total) * (2 if h.conventions["third_term"] == "exact" else 1)
        corrections.append(c1 * (slope + bend * before) + last * bend * step)
    return move(h, now, h.landing, share) + h.weight(h.landing) * by_order(h.order(most), corrections)


_SOLVER = {"midpoint": "midpoint", "taylor": "Taylor"}
_THIRD = {"half": "", "exact": "with the exact third term"}
_SDE = {"renewal": {"exponential": ""}}
_FAULTS = (
    Mutation("the ratio of step lengths is inverted", ("ratio",), lambda p: 1 / p.value),
    Mutation("the steps are taken to be of one length", ("ratio",), lambda p: 1 + 0 * p.value),
    Mutation("the earlier estimate is never used", ("change",), lambda p: 0 * p.value),
    Mutation("the correction has the wrong sign", ("change",), lambda p: -p.value),
    Mutation("the correction is twice as large as it should be", ("change",), lambda p: 2 * p.value),
    Mutation("the ½ in the third-order term has the wrong sign", ("third",), lambda p: p.value - 1),
    Mutation("the third-order term has the wrong sign", ("third",), lambda p: -p.value),
    ON_SIGMA,
)
TWO = Method(
    "dpmpp_2m",
    "DPM-Solver++ 2M",
    "STEP-3",
    partial(predict, most=2),
    {"solver": _SOLVER, "form": FORM, "clock": CLOCK},
    _FAULTS,
    depth=1,
    endings=True,
)
THREE = replace(
    TWO,
    name="dpmpp_3m",
    title="DPM-Solver++ 3M",
    predict=partial(predict, most=3),
    variants={**TWO.variants, "third_term": _THIRD},
    depth=2,
)
TWO_SDE = replace(
    TWO, name="dpmpp_2m_sde", title=f"{TWO.title} SDE", variants={"solver": _SOLVER, **_SDE}, noisy=True
)
THREE_SDE = replace(
    THREE,
    name="dpmpp_3m_sde",
    title=f"{THREE.title} SDE",
    variants={"solver": _SOLVER, "third_term": _THIRD, **_SDE},
    noisy=True,
)
