"""Looks through the catalogue for the mutation that explains some failing rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..compare.comparison import Comparison
from ..conventions import TABLE_PREDICTIONS
from ..dtypes import Array
from ..methods import METHODS
from ..oracle.mutations import Mutation
from ..oracle.tables import FORMS, Form
from .evidence import MOST, Evidence
from .trying import outcomes

# Below this multiple of the budget, too many mutations fit for any to be named.
_CLEAR = 4
# From this one on, a fit is so close that the fault may be one that acts at some steps only.
_UNMISTAKABLE = 40
# A score is the share of the failing rows that fit, plus these tie-breaks.
_EXACT, _SPARES_THE_REST, _SIMPLE = 0.2, 0.1, 0.01
_PERFECT = 1 + _EXACT + _SPARES_THE_REST + _SIMPLE - 1e-9


@dataclass
class Match:
    fault: str | None
    mutation: Mutation
    form: Form
    size: float
    everywhere: bool
    score: float
    exact: bool  # it fits every failing row to within rounding

    @property
    def text(self) -> str:
        hint = f". {self.mutation.if_everywhere}" if self.everywhere and self.mutation.if_everywhere else ""
        return self.mutation.text.format(size=self.size) + hint


def match(
    fault: str | None, mutation: Mutation, found: Evidence, forms: Iterable[Form] = FORMS
) -> Match | None:
    """The best fit of one mutation, in any form and at any set of places."""
    if not found.wrong.any():
        return None
    best, misfit = None, found.misfit(found.right)
    others = ~found.wrong & (misfit <= 1)
    # Rounding, or a constant of free size, can fit any one row, so it must also fit the passing rows.
    may_be_partial = (
        np.median(misfit[found.wrong]) > _UNMISTAKABLE and len(mutation.sizes) == 1 and not mutation.pervasive
    )
    if found.case.past is not None and not METHODS[found.conventions["sampler"]].otherwise:
        forms = FORMS[:1]
    elif mutation.conventions.get("prediction", "v") not in TABLE_PREDICTIONS:
        return None
    for form in forms if "x_t" in found.case.inputs else FORMS[:2]:
        guesses, masks = outcomes(
            found.case, found.conventions, form, mutation, bool(np.isfinite(found.got).all())
        )
        if not masks.size:
            continue
        fits = found.misfit(guesses) <= 1
        explained = fits[..., found.wrong].mean(-1)
        if explained.max() < MOST:
            continue
        exact = (found.misfit(guesses, 0.05) <= 1)[..., found.wrong].mean(-1)
        spared = fits[..., others].mean(-1) if others.any() else np.ones_like(explained)
        # Two faults can add up to a third, so one place, or all of them, is likelier than several.
        simple = masks.all(1) | (masks.sum(1) == 1)
        scores = explained + _EXACT * exact + _SPARES_THE_REST * spared + _SIMPLE * simple
        scores *= (explained >= MOST) & ((spared >= MOST) | may_be_partial)
        scores *= (masks.mean(1) > 0.4) | (not mutation.pervasive)
        size, places = np.unravel_index(scores.argmax(), scores.shape)
        if scores.max() > (best.score if best else 0):
            whole, close = bool(places == 0), bool(exact[size, places] == 1)
            best = Match(fault, mutation, form, mutation.sizes[size], whole, float(scores.max()), close)
            if best.score >= _PERFECT:
                break
    return best


def best_match(candidates: Iterable[tuple[str | None, Mutation]], found: Evidence) -> Match | None:
    best = None
    for fault, mutation in candidates:
        each = match(fault, mutation, found)
        if each is not None and (best is None or each.score > best.score):
            best = each
            if best.score >= _PERFECT:
                break
    return best


def is_clear(comparison: Comparison, rows: Array) -> bool:
    return bool(comparison.ratio[rows].max() > _CLEAR)
