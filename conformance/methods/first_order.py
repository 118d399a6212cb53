"""The one formula of every first-order step (STEP-1), and the rules for how much noise it renews."""

import numpy as np

from ..oracle.arithmetic import Number, clip, exp, floats, log, square, where
from ..oracle.processes import Level
from .method import History, Point


def decay(start: Level, end: Level) -> Number:
    """e^(−h), which is defined from pure noise and to clean data."""
    return (end.noise * start.signal) / (end.signal * start.noise)


def move(h: History, start: Point, end: Level, renewed: Number = None) -> Number:
    """x′ = α′ D + σ′ (κ ε̂ + √(1 − κ²) z), where `renewed` is 1 − κ²."""
    k, (signal, noise) = h.k, start.level
    kept = end.noise if renewed is None else end.noise * k.root(clip(1 - renewed, 0.0, 1.0))
    if k.form.route == "ddim" or (h.conventions["clip"] and h.conventions["clipped_epsilon"] == "kept"):
        mean = end.signal * start.data + kept * start.epsilon
    elif k.form.route == "epsilon":  # Euler's step in y = x / α, along s = σ / α
        mean = end.signal * (start.x / signal + (kept / end.signal - noise / signal) * start.epsilon)
    else:  # DPM-Solver++'s, whose e^(−h) comes from four logarithms
        ratio = kept / noise
        sizes = (np.nan_to_num(np.log(floats(x)), neginf=0) for x in (*start.level, *end))
        rest = k.at("difference", ratio * signal, floats(ratio * signal) * (1 + sum(map(abs, sizes))))
        mean = ratio * start.x + (end.signal - rest) * start.data
    return mean if renewed is None else mean + k.std(end.noise * end.noise * renewed) * h.draw


def renewed(h: History, start: Level) -> Number:
    """1 − κ², by the variant's rule. None stands for a deterministic step."""
    rule, eta = h.conventions["renewal"], h.eta
    if rule is None or not eta:
        return None
    ratio = decay(start, h.landing)
    if rule == "ancestral":
        share = clip(
            (eta if h.conventions["eta"] == "variance" else eta * eta) * (1 - square(ratio)), 0.0, 1.0
        )
    elif rule == "exponential":
        inner = floats(ratio) > 0
        share = where(inner, 1 - exp(2 * eta * log(where(inner, ratio, 1.0))), 1.0)
    elif rule == "rectified":
        end = h.landing.share
        lower = 1 - eta * (1 - end / start.share)
        share = 1 - square(lower * (1 - end) / (1 - lower * end))
    else:  # churn, with γ in the place of η: the next call is told the raised level
        gamma = h.k.at("difference", 0 * h.landing.signal + eta, 16.0)
        share = where(h.past.added[:, None] > 0, 1 - 1 / square(1 + gamma), 0.0)
    return share
