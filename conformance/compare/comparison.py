"""Holds a subject's answers to the tolerance rule (spec/tolerance.md)."""

from dataclasses import dataclass, replace

import numpy as np

from ..conventions import Conventions
from ..dtypes import ACCURATE, CONFORMANT, LARGEST, ROUNDOFF, TINY, Array
from ..oracle.bounds import LOST
from ..oracle.expect import Golden
from ..plan.case import NOISE_COLUMN, Case, Tag
from . import decoder

# A normal variable passes 7.5 standard errors once in 1.6e13 draws, and a run makes under 1e6 such tests.
STANDARD_ERRORS = 7.5
# Tests that pool a column's rows number under 1e3 a run; 6.5 is passed once in 1.2e10.
POOLED_STANDARD_ERRORS = 6.5


@dataclass(frozen=True, eq=False)
class Answers:
    """A subject's answers to a case in one dtype. Arrays are (rows, columns), the outputs side by side."""

    case: Case
    dtype: str
    outputs: tuple[str, ...]
    got: Array
    standard_error: Array | None = None  # where `got` is an estimate from many noisy draws
    sign: float | None = None  # with which the case's noise replaced the subject's own

    def rows(self, index: Array) -> Answers:
        error = None if self.standard_error is None else self.standard_error[index]
        return replace(self, case=self.case.rows(index), got=self.got[index], standard_error=error)

    def golden(self, conventions: Conventions) -> Golden:
        known = self.case.golden(conventions)
        if len(self.outputs) == 1:
            return known[self.outputs[0]]
        return Golden.joined([known[name] for name in self.outputs], axis=1)

    def output_at(self, column: int) -> str:
        if len(self.outputs) == self.got.shape[1]:
            return self.outputs[column]
        return self.outputs[0 if column < self.case.columns else -1]


@dataclass(frozen=True, eq=False)
class Comparison:
    answers: Answers
    conventions: Conventions
    want: Array
    allowed: Array
    ratio: Array  # error over budget: above 1 fails, and infinite for a value that is not finite
    judged: Array  # false where the budget is too wide to show anything
    inaccurate: Array
    biased: Array  # values that fail only together with the rest of their column

    @property
    def case(self) -> Case:
        return self.answers.case

    @property
    def op(self) -> str:
        return self.case.op.name

    @property
    def bad(self) -> Array:
        return np.asarray((self.ratio > 1) | self.biased)

    @property
    def bad_rows(self) -> Array:
        return np.flatnonzero(self.bad.any(1))

    @property
    def passes(self) -> bool:
        return not self.bad.any()


def compare(answers: Answers, conventions: Conventions) -> Comparison:
    golden, dtype = answers.golden(conventions), answers.dtype
    if answers.case.op.name == "vlb_term" and ROUNDOFF[dtype] <= CONFORMANT:
        golden = decoder.refined(answers.case, conventions, golden, answers.got)
    with np.errstate(all="ignore"):
        base = ROUNDOFF[dtype] * golden.data_scale + TINY[dtype]
        if answers.standard_error is not None:
            # Rounding is noise too, and the estimate of σ includes it.
            base[:, NOISE_COLUMN] += 2 * base[:, quiet_columns(answers.case)].max(1)
        rounding = base + CONFORMANT * golden.table_scale
        if (pure := right_angles(answers.case)).any():
            # A weight of zero may be the cosine of a rounded right angle (TOL-2).
            terms = sum(abs(x) for x in answers.case.inputs.values() if x.ndim == 2)
            rounding = rounding + 2 * CONFORMANT * terms * pure[:, None]
        slack = 0.0 if answers.standard_error is None else STANDARD_ERRORS * answers.standard_error
        allowed = rounding + slack
        error = np.where(np.isfinite(answers.got), abs(answers.got - golden.want), np.inf)
        excused = ~np.isfinite(golden.want) | ~np.isfinite(allowed) | _overflows(answers, golden)
        if Tag.UNDEFINED in answers.case.tags:
            excused = np.isfinite(answers.got)
        elif answers.case.past is not None:  # whatever a loop accepts, it must give numbers for
            excused &= np.isfinite(answers.got) | (np.isfinite(golden.want) & _overflows(answers, golden))
        elif answers.case.op.cancels:
            excused |= (golden.table_scale >= LOST / 16) & np.isinf(error)
            if ROUNDOFF[dtype] > CONFORMANT:
                excused |= (error > allowed) & (error <= base + ROUNDOFF[dtype] * golden.table_scale)
        ratio = np.where(excused, 0.0, np.where(np.isfinite(answers.got), error / allowed, np.inf))
        biased = np.zeros(ratio.shape, bool)
        if answers.standard_error is not None:
            biased = (
                lean(np.where(excused, np.nan, answers.got - golden.want), rounding, answers.standard_error)
                > 1
            )
            biased &= (ratio.max() <= 1) & ~excused
        shows_nothing = (rounding > abs(golden.want) / 2) & (rounding > 2.0**-20 + TINY[dtype])
        judged = (ratio > 1) | biased | ~(excused | shows_nothing)
        inaccurate = ~excused & (error > base + ACCURATE * golden.table_scale + slack)
    return Comparison(answers, conventions, golden.want, allowed, ratio, judged, inaccurate, biased)


def right_angles(case: Case) -> Array:
    """Marks the rows at ᾱ = 0, in the operations that can be written as a rotation."""
    rotates = case.op.is_step or case.op.name in ("q_sample", "v_target")
    return np.asarray((case.schedule.alpha_bar[case.t] == 0) & rotates)


def quiet_columns(case: Case) -> slice:
    """Those that an estimate of σ comes from. Rounding in a step's two large columns would pass for noise."""
    return slice(None if case.past else max(case.columns - 2, 4))


def _overflows(answers: Answers, golden: Golden) -> Array:
    """Values that are not finite because the answer, or x̂_0 or ε̂ on the way to it, is too large (TOL-5)."""
    lost = ~np.isfinite(answers.got)
    if not lost.any():
        return lost
    case, peak = answers.case, abs(golden.want)
    if case.op.cancels:
        peak = peak * case.columns * (len(case.schedule) if case.op.name == "path_terms" else 1)
    if "x_t" in case.inputs:
        alpha_bar = case.schedule.alpha_bar[case.t][:, None]
        smaller = np.where(alpha_bar > 0, np.minimum(alpha_bar, 1 - alpha_bar), 1)
        size = (
            1 + abs(case.inputs["x_t"]) + abs(case.inputs.get("output", case.inputs.get("x0", 0)))
        ) / np.sqrt(smaller)
        peak = np.maximum(peak, size if size.shape == peak.shape else size.max(1, keepdims=True))
    return np.asarray(lost & (4 * peak > LARGEST[answers.dtype]))


def lean(deviation: Array, rounding: Array, standard_error: Array) -> Array:
    """How far all the rows of each value's column lean one way, over what chance allows."""
    usable = np.isfinite(deviation) & (standard_error > rounding)
    total, excuse = (np.where(usable, x / standard_error, 0).sum(0) for x in (deviation, rounding))
    shares: Array = abs(total) / (POOLED_STANDARD_ERRORS * np.sqrt(usable.sum(0)) + excuse)
    return np.asarray(np.where(usable, shares, 0))
