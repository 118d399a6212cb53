"""Describes a failure exactly enough that a baseline can tell when it changes or spreads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.judge import STANDARD_ERRORS, Judgement, lean
from ..dtypes import ROUNDOFF, Array
from ..exams.exam import digest
from ..reports.report import Site

_ESTIMATES_SHARE = 0.25


def ranges(numbers: Array) -> list[tuple[int, int]]:
    """Sorted integers as inclusive runs."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def site_of(judgement: Judgement, rows: Array) -> Site:
    trial = judgement.trial
    if (errors := trial.standard_error) is None:
        share = max(2.0**-10, 16 * ROUNDOFF[trial.dtype])
        return _site(judgement, rows, _squashed(_in_budgets(judgement), share))
    pooled = lean(trial.got - judgement.want, judgement.allowed - STANDARD_ERRORS * errors, errors)
    return _estimated_site(judgement, rows, 0.01, pooled.max() / 2)


def coarse_site_of(judgement: Judgement, rows: Array) -> Site:
    """Draws that are not independent do not average out, so only a gross error is sure to repeat."""
    case = judgement.trial.case
    got, want = judgement.trial.got[:, NOISE_COLUMN], judgement.want[:, NOISE_COLUMN]
    allowed = (
        judgement.allowed + 8 * np.nan_to_num(np.fmax(got, case.most_noise * case.noisy), posinf=0)[:, None]
    )
    allowed[~case.noisy, NOISE_COLUMN] = judgement.allowed[~case.noisy, NOISE_COLUMN]  # any noise shows
    ratio = np.where(judgement.ratio > 0, judgement.ratio * (judgement.allowed / allowed), 0)
    # σ counts only if neighbouring steps agree on it, as they do not if each has a few distinct draws.
    order = np.argsort(case.t)
    scales = np.log(got / want)[order[want[order] > 0]]
    steady = len(scales) >= 20 and np.median(abs(np.diff(scales))) < 0.2
    least, pooled = (0.5, abs(np.median(scales)) / np.log(2.5)) if steady else (np.inf, 0.0)
    return _estimated_site(replace(judgement, allowed=allowed, ratio=ratio), rows, least, pooled)


def _in_budgets(judgement: Judgement) -> Array:
    got, counts = judgement.trial.got, np.isfinite(judgement.trial.got) & (judgement.ratio > 0)
    return np.asarray(np.nan_to_num(np.where(counts, (got - judgement.want) / judgement.allowed, 0)))


def _squashed(errors: Array, share: float) -> Array:
    """A fault may amplify rounding, so a large error counts in shares of its own size, not in budgets."""
    return np.asarray(np.arcsinh(share * errors) / share)


def _estimated_site(judgement: Judgement, rows: Array, least: float, pooled: float) -> Site:
    """In another run an estimate has other inputs and another budget. A row keeps its size and its shape.

    `least` is the smallest change in log σ that counts. `pooled` is over 1 if the rows together fail clearly.
    """
    trial, errors = judgement.trial, _in_budgets(judgement)
    size, noisy = abs(errors).max(1, keepdims=True), trial.case.noisy
    logs = np.log(np.clip(np.nan_to_num(trial.got[noisy, NOISE_COLUMN]), 1e-4, 1e4))
    measures = [
        _squashed(size, _ESTIMATES_SHARE).mean(),
        logs.mean() / max(10 / np.sqrt(2 * trial.case.copies * len(logs)), least) if len(logs) else 0.0,
        np.arcsinh(np.minimum(judgement.ratio[~noisy, NOISE_COLUMN], 1e3).max(initial=0)),  # of the last step
        np.fmin(pooled, 1.5),
    ]
    shape = errors / np.maximum(_ESTIMATES_SHARE * size, 1)
    return _site(judgement, rows, _squashed(size, _ESTIMATES_SHARE) + shape, measures)


def _site(judgement: Judgement, rows: Array, errors: Array, measures: Sequence[float] = ()) -> Site:
    """The signature projects the errors on fixed random directions. Another run moves each by under 1."""
    ratio = judgement.ratio
    signs = np.random.RandomState(0).choice([-1.0, 1.0], (4, errors.size))
    projections = signs @ errors.ravel() / (2 * np.sqrt(errors.size))
    return Site(
        key="",
        rows=ranges(rows),
        clear_rows=ranges(rows[ratio[rows].max(1) > 2]),
        signature=[round(float(x), 2) for x in [*projections, *measures]],
        digest=digest(np.flatnonzero(np.isinf(ratio)).tolist()) if np.isinf(ratio).any() else "",
    )
