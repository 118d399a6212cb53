"""Describes a failure exactly enough that a baseline can tell when it changes or spreads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..compare.comparison import STANDARD_ERRORS, Comparison, lean, right_angles
from ..dtypes import ROUNDOFF, Array
from ..facts import digest
from ..limits import EDITION
from ..plan.case import NOISE_COLUMN, Tag
from ..reports.report import Site

_ESTIMATES_SHARE = 0.25


def ranges(numbers: Array) -> list[tuple[int, int]]:
    """Sorted integers as inclusive runs."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def site_of(comparison: Comparison, rows: Array) -> Site:
    answers = comparison.answers
    if Tag.REAL_DRAWS in answers.case.tags:  # its inputs are drawn anew, which only many steps average out
        if len(answers.case) < 3:  # not even its failing is sure to repeat
            return Site(key="", rows=ranges(rows), edition=EDITION)
        if answers.standard_error is None:
            return Site(key="", edition=EDITION)
    if (errors := answers.standard_error) is None:
        share = max(2.0**-10, 16 * ROUNDOFF[answers.dtype])
        return _site(comparison, rows, _squashed(_in_budgets(comparison), share))
    pooled = lean(answers.got - comparison.want, comparison.allowed - STANDARD_ERRORS * errors, errors)
    return _estimated_site(comparison, rows, 0.01, pooled.max() / 2)


def coarse_site_of(comparison: Comparison, rows: Array) -> Site:
    """Draws that are not independent do not average out, so only a gross error is sure to repeat."""
    case = comparison.answers.case
    got, want = comparison.answers.got[:, NOISE_COLUMN], comparison.want[:, NOISE_COLUMN]
    allowed = (
        comparison.allowed + 8 * np.nan_to_num(np.fmax(got, case.most_noise * case.noisy), posinf=0)[:, None]
    )
    allowed[~case.noisy, NOISE_COLUMN] = comparison.allowed[~case.noisy, NOISE_COLUMN]  # any noise shows
    ratio = np.where(comparison.ratio > 0, comparison.ratio * (comparison.allowed / allowed), 0)
    # σ counts only if neighbouring steps agree on it, as they do not if each has a few distinct draws.
    order = np.argsort(case.t)
    scales = np.log(got / want)[order[want[order] > 0]]
    steady = len(scales) >= 20 and np.median(abs(np.diff(scales))) < 0.2
    least, pooled = (0.5, abs(np.median(scales)) / np.log(2.5)) if steady else (np.inf, 0.0)
    return _estimated_site(replace(comparison, allowed=allowed, ratio=ratio), rows, least, pooled)


def _in_budgets(comparison: Comparison) -> Array:
    got, counts = comparison.answers.got, np.isfinite(comparison.answers.got) & (comparison.ratio > 0)
    return np.asarray(np.nan_to_num(np.where(counts, (got - comparison.want) / comparison.allowed, 0)))


def _squashed(errors: Array, share: float) -> Array:
    """A fault may amplify rounding, so a large error counts in shares of its own size, not in budgets."""
    return np.asarray(np.arcsinh(share * errors) / share)


def _estimated_site(comparison: Comparison, rows: Array, least: float, pooled: float) -> Site:
    """In another run an estimate has other inputs and another budget. A row keeps its size and its shape.

    `least` is the smallest change in log σ that counts. `pooled` is over 1 if the rows together fail clearly.
    """
    answers, errors = comparison.answers, _in_budgets(comparison)
    size, noisy = abs(errors).max(1, keepdims=True), answers.case.noisy
    stds: Array = np.nan_to_num(answers.got[noisy, NOISE_COLUMN])
    logs = np.log(stds.clip(1e-4, 1e4))
    measures = [
        _squashed(size, _ESTIMATES_SHARE).mean(),
        logs.mean() / max(10 / np.sqrt(2 * answers.case.copies * len(logs)), least) if len(logs) else 0.0,
        np.arcsinh(
            np.minimum(comparison.ratio[~noisy, NOISE_COLUMN], 1e3).max(initial=0)
        ),  # of the last step
        np.fmin(pooled, 1.5),
    ]
    if answers.case.past is not None:  # a step without noise shows the size of a fault exactly
        quiet = ~noisy & comparison.bad.any(1)
        miss = np.nan_to_num(abs(answers.got - comparison.want)[quiet], posinf=0).sum()
        share = miss / abs(answers.case.inputs["output"][quiet]).sum() if miss else 0
        measures.insert(0, np.log(max(share, 1e-6)) / 0.4)
    shape = errors / np.maximum(_ESTIMATES_SHARE * size, 1)
    return _site(comparison, rows, _squashed(size, _ESTIMATES_SHARE) + shape, measures)


def _site(comparison: Comparison, rows: Array, errors: Array, measures: Sequence[float] = ()) -> Site:
    """The signature projects the errors on fixed random directions. Another run moves each by under 1."""
    ratio, case = comparison.ratio, comparison.case
    signs = np.random.RandomState(0).choice([-1.0, 1.0], (4, errors.size))
    projections = signs @ errors.ravel() / (2 * np.sqrt(errors.size))
    return Site(
        key="",
        rows=ranges(rows),
        clear_rows=ranges(rows[ratio[rows].max(1) > 2]),
        edition=EDITION if case.op.is_step and right_angles(case).any() else case.edition,
        signature=[round(float(x), 2) for x in [*projections, *measures]],
        digest=digest(np.flatnonzero(np.isinf(ratio)).tolist()) if np.isinf(ratio).any() else "",
    )
