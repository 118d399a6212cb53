"""Trajectory consistency distillation: a step to the table's step ⌊(1 − γ) t′⌋, then noise up to t′
(STEP-1).
"""

import numpy as np

from ..oracle.arithmetic import Number, square, where
from .first_order import decay, move
from .method import History, Method


def predict(h: History) -> Number:
    # γ is in the place of η. The margin keeps a product that is a whole number from being rounded down.
    lower = np.minimum(np.floor((1 - min(h.eta, 1)) * (h.k.s - 1) + 1e-4).astype(int) + 1, h.k.s)
    lower = np.maximum(lower, np.minimum(h.k.s, 1))
    return move(
        h, h[0], h.landing, where(lower == h.k.s, 0.0, 1 - square(decay(h.landing, h.k.level(lower))))
    )


METHOD = Method("tcd", "TCD", "STEP-1", predict, noisy=True)
