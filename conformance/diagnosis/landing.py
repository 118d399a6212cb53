"""Finds the level on which a step really lands."""

from dataclasses import replace

import numpy as np

from ..compare.comparison import Comparison
from ..dtypes import Array
from .evidence import MOST, Evidence, evidence


def _levels(found: Evidence) -> tuple[Array, Array]:
    """For each row, the landing (of an inversion, the start) that fits best, and whether it fits."""
    case = found.case
    every = np.broadcast_to(np.arange(len(case.schedule) + 1)[:, None], (len(case.schedule) + 1, len(case)))
    tried = replace(case, t=every) if case.op.name == "ddim_inversion_step" else replace(case, s=every)
    guesses = tried.floats(found.conventions)
    # Landing above the start is an index that wrapped round, which is a fault of the table's padding.
    possible = (every <= case.t) | (case.op.name == "ddim_inversion_step")
    misfit = np.where(possible & np.isfinite(guesses).all(-1), found.misfit(guesses), np.inf)
    return misfit.argmin(0), misfit.min(0) <= 1


def lands_elsewhere(found: Evidence) -> bool:
    return bool(found.case.op.is_step and found.wrong.any() and _levels(found)[1][found.wrong].mean() >= MOST)


def real_level(comparison: Comparison, row: int, change: dict[str, object]) -> int | None:
    levels, fits = _levels(evidence(comparison, np.array([row]), change))
    return int(levels[0]) if fits[0] else None
