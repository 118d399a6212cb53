"""Whether a guess at what the code does gives the numbers that it gave."""

from dataclasses import dataclass

import numpy as np

from ..compare.comparison import Comparison
from ..conventions import Conventions
from ..dtypes import ROUNDOFF, Array
from ..plan.case import SMALL_COLUMNS, Case, evenly

# A guess explains a case if it fits this share of the rows: code differs in what it does at a table's ends.
MOST = 0.7
# A faulty formula rounds in its own way, so a guess may miss by this share of what it changes.
_SHARE = 0.004


@dataclass
class Evidence:
    """A few rows of a comparison. `wrong` marks those that the right formula does not fit."""

    case: Case
    conventions: Conventions
    got: Array
    allowed: Array
    rounding: float
    right: Array
    wrong: Array

    def misfit(self, guesses: Array, leeway: float = 1.0) -> Array:
        """For each guess and row, the miss over what is tolerated. Up to 1 fits."""
        tolerated = self.allowed + (leeway * _SHARE + self.rounding) * abs(guesses - self.right)
        misses = np.nan_to_num(abs(guesses - self.got) / tolerated, nan=np.inf, posinf=np.inf)
        return np.asarray(np.where(~np.isfinite(guesses) & ~np.isfinite(self.got), 0, misses).max(-1))


def evidence(comparison: Comparison, rows: Array, change: Conventions | None = None) -> Evidence:
    """Some failing rows, and some that pass. Small inputs are preferred, since no clipping reaches them."""
    # L_0 is another formula.
    alike = (comparison.case.t > 1) | (comparison.case.op.name != "vlb_term")
    passing = np.flatnonzero(~comparison.bad.any(1) & comparison.judged.any(1) & alike)
    worst = rows[np.argsort(-comparison.ratio[rows].max(1))]
    # The mildest failures are the least telling, so the worse half serves where there are many.
    failing = evenly(worst[: max(len(worst) // 2, 8)], 8)
    chosen = np.concatenate([failing, evenly(passing, 4)])
    answers, allowed = comparison.answers.rows(chosen), comparison.allowed[chosen]
    conventions = comparison.conventions | (change or {})

    def view(case: Case, columns: slice, conventions: Conventions) -> Evidence:
        right, rounding = case.floats(conventions), 8 * ROUNDOFF[answers.dtype]
        found = Evidence(
            case, conventions, answers.got[:, columns], allowed[:, columns], rounding, right, chosen
        )
        found.wrong = (found.misfit(found.right) > 1) & (np.arange(len(chosen)) < len(failing))
        return found

    if answers.case.op.is_step and answers.standard_error is None:
        unclipped = conventions | {"clip": None, "final_clip": None}
        small = view(answers.case.first_columns(SMALL_COLUMNS), slice(SMALL_COLUMNS), unclipped)
        if 2 * small.wrong.sum() >= len(failing):
            return small
    return view(answers.case, slice(None), conventions)
