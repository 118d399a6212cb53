"""Heun, DPM2 and DPM-Solver++ 2S: an Euler step to a middle level, then the whole step again (STEP-2)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dtypes import Array
from ..oracle.arithmetic import Number, exp, floats, log, sqrt, where
from ..oracle.mutations import Mutation
from ..oracle.processes import Level
from .euler import CHURN, ON_SIGMA
from .first_order import decay, move, renewed
from .method import CLOCK, FORM, History, Method


def _way(h: History, start: Level, middle: Level, end: Level) -> Number:
    """r: how far along the step the middle level lies, in the variant's measure."""
    if h.conventions["middle"] == "end":
        return 1.0
    part, whole = decay(start, middle), decay(start, end)
    if h.conventions["middle"] == "geometric":
        return log(part) / log(whole)
    if h.conventions["middle"] == "cube_root":
        part, whole = exp(log(part) / 3), exp(log(whole) / 3)
    return (1 - part) / (1 - whole)


def _is_second(h: History) -> Array:
    """Calls take turns. But a step of Heun's from α = 0 has no finite length in σ / α, and stays Euler's."""
    odd = h.position % 2 == 1
    if (
        h.conventions["middle"] != "end"
        or h.conventions["clock"] == "sigma"
        or h.k.schedule.alpha_bar[-1] > 0
    ):
        return np.asarray(odd)
    return np.asarray(floats(h[0].level.noise) == floats(h.landing.noise))


def predict(h: History) -> Number:
    start, middle, landing = h[1], h[0], h.landing
    share = renewed(h, start.level)
    end = landing if share is None else Level(landing.signal, landing.noise * sqrt(1 - share))
    # The weight of the estimate in the first-order step: α′ (1 − e^(−h)), or the same with α and σ exchanged.
    if h.conventions["form"] == "data":
        weight = end.signal - end.noise * start.level.signal / start.level.noise
    else:
        weight = end.noise - end.signal * start.level.noise / start.level.signal
    change = (h.estimate(middle) - h.estimate(start)) / _way(h, start.level, middle.level, end)
    if h.conventions["solver"] == "taylor":
        length = h.length(start.level, end)
        second = (h.weight(end) - weight / length) * change
    else:
        second = h.k.at("average", weight * change / 2)
    second = move(h, start, landing, share) + second
    # A last step of one call renews noise as any first-order step does.
    alone = renewed(h, middle.level) if h.conventions["renewal"] == "ancestral" else None
    first = move(h, middle, landing, None if alone is None else where(h.remaining == 0, alone, 0.0))
    lowered = (h.remaining == 0) & (h.conventions["ending"] != "full")
    if h.conventions["middle"] == "geometric":  # no such level lies on the way to clean data
        lowered = lowered | (floats(landing.noise) == 0)
    return where(_is_second(h) & ~np.asarray(lowered), second, first)


_FAULTS = (
    Mutation("the second call's estimate is ignored", ("average",), lambda p: 0 * p.value),
    Mutation("the second call's estimate has twice its weight", ("average",), lambda p: 2 * p.value),
    Mutation("the second call's estimate has half its weight", ("average",), lambda p: p.value / 2),
    ON_SIGMA,
)
_RENEWAL = {None: "", "ancestral": "ancestral", "churn": "with churn"}
_MIDDLE = {"geometric": "", "arithmetic": "midpoint in σ", "cube_root": "midpoint in the cube root of σ"}


def _method(name: str, title: str, **variants: Mapping[Any, str]) -> Method:
    return Method(name, title, "STEP-2", predict, variants, _FAULTS, 1, endings=True, one_call=False)


HEUN = _method("heun", "Heun", form={"noise": ""}, middle={"end": ""}, clock=CLOCK, renewal=CHURN)
DPM2 = _method("dpm2", "DPM2", form={"noise": ""}, middle=_MIDDLE, clock=CLOCK, renewal=_RENEWAL)
DPMPP_2S = _method(
    "dpmpp_2s",
    "DPM-Solver++ 2S",
    solver={"midpoint": "", "taylor": "Taylor"},
    form=FORM,
    clock=CLOCK,
    renewal={None: "", "ancestral": "ancestral"},
)
