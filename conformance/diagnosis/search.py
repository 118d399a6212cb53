"""Looks through the catalogue for the mutation that explains some failing rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..judge import Judgement
from ..oracle.tables import FORMS, Form
from .fitting import MOST, Evidence
from .mutations import Mutation, outcomes

# Below this multiple of the budget, too many mutations fit for any to be named.
CLEAR = 4
# From this one on, a fit is so close that the fault may be one that acts at some steps only.
_UNMISTAKABLE = 40


@dataclass
class Match:
    fault: str
    mutation: Mutation
    form: Form
    size: float
    everywhere: bool
    score: float  # 1 for the failing rows that it fits, and 0.1 for the passing ones

    @property
    def text(self) -> str:
        hint = f". {self.mutation.if_everywhere}" if self.everywhere and self.mutation.if_everywhere else ""
        return self.mutation.text.format(size=self.size) + hint


def match(fault: str, mutation: Mutation, found: Evidence, forms: Iterable[Form] = FORMS) -> Match | None:
    """The best fit of one mutation, in any form and at any set of places."""
    if not found.wrong.any():
        return None
    best, severity = None, float(np.median(found.misfit(found.right)[found.wrong]))
    others = ~found.wrong & (found.misfit(found.right) <= 1)
    for form in forms if found.case.op.is_step or "x_t" in found.case.inputs else FORMS[:2]:
        guesses = outcomes(found.case, found.conventions, form, mutation)
        if guesses is None:
            continue
        fits = found.misfit(guesses) <= 1
        explained = fits[..., found.wrong].mean(-1)
        spared = fits[..., others].mean(-1) if others.any() else np.ones_like(explained)
        # A constant of free size can fit any one row, so it must also leave the passing rows alone.
        partial = severity > _UNMISTAKABLE and len(mutation.sizes) == 1
        scores = np.where((explained >= MOST) & ((spared >= MOST) | partial), explained + 0.1 * spared, 0)
        size, places = np.unravel_index(scores.argmax(), scores.shape)
        if scores.max() > (best.score if best else 0):
            best = Match(fault, mutation, form, mutation.sizes[size], places == 0, float(scores.max()))
            if best.score >= 1.1:
                break
    return best


def best_match(candidates: Iterable[tuple[str, Mutation]], found: Evidence) -> Match | None:
    best = None
    for fault, mutation in candidates:
        each = match(fault, mutation, found)
        if each is not None and (best is None or each.score > best.score):
            best = each
            if best.score >= 1.1:
                break
    return best


def is_clear(judgement: Judgement, rows: Array) -> bool:
    return bool(judgement.ratio[rows].max() > CLEAR)
