"""Describes a failure exactly enough that a baseline can tell when it changes or spreads."""

from dataclasses import replace

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.judge import Judgement, Trial
from ..dtypes import ROUNDOFF, Array
from ..exams.exam import digest
from ..reports.report import Site

_ESTIMATES_SHARE = 0.25


def ranges(numbers: Array) -> list[tuple[int, int]]:
    """Sorted integers as inclusive runs."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def _noise_levels(judgement: Judgement, least: float) -> list[float]:
    """Of estimates: the mean log σ, and the noise of steps that should add none. Runs differ by under 1."""
    trial = judgement.trial
    if trial.standard_error is None:
        return []
    noisy = trial.case.s > 0 if trial.case.op.is_step else np.ones(len(trial.case), bool)
    logs = np.log(np.clip(np.nan_to_num(trial.got[noisy, NOISE_COLUMN]), 1e-4, 1e4))
    level = logs.mean() / max(10 / np.sqrt(2 * trial.case.copies * len(logs)), least) if len(logs) else 0.0
    return [level, np.arcsinh(np.minimum(judgement.ratio[~noisy, NOISE_COLUMN], 1e3).max(initial=0))]


def _squashed(errors: Array, trial: Trial) -> Array:
    """A fault may amplify rounding, so a large error counts in shares of its own size, not in budgets."""
    if trial.standard_error is None:
        share = max(2.0**-10, 16 * ROUNDOFF[trial.dtype])
        return np.asarray(np.arcsinh(share * errors) / share)
    # In another run an estimate has other inputs and another budget. A row keeps its size and its shape.
    size = abs(errors).max(1, keepdims=True)
    shape = errors / np.maximum(_ESTIMATES_SHARE * size, 1)
    return np.asarray(np.arcsinh(_ESTIMATES_SHARE * size) / _ESTIMATES_SHARE + shape)


def site_of(judgement: Judgement, rows: Array, least: float = 0.01) -> Site:
    """The signature projects the errors on fixed random directions; rounding moves each by under 1.

    `least` is the smallest relative change in the scale of estimated noise that counts.
    """
    trial, ratio = judgement.trial, judgement.ratio
    finite = np.isfinite(trial.got)
    scaled = np.where(finite & (ratio > 0), (trial.got - judgement.want) / judgement.allowed, 0)
    squashed = _squashed(np.nan_to_num(scaled), trial).ravel()
    signs = np.random.RandomState(0).choice([-1.0, 1.0], (4, squashed.size))
    signature = signs @ squashed / (2 * np.sqrt(squashed.size))
    return Site(
        key="",
        rows=ranges(rows),
        clear_rows=ranges(rows[ratio[rows].max(1) > 2]),
        signature=[round(float(x), 2) for x in [*signature, *_noise_levels(judgement, least)]],
        digest=digest(np.flatnonzero(np.isinf(ratio)).tolist()) if np.isinf(ratio).any() else "",
    )


def coarse_site_of(judgement: Judgement, rows: Array) -> Site:
    """Draws that are not independent do not average out, so only a gross error is sure to repeat."""
    got, want = judgement.trial.got[:, NOISE_COLUMN], judgement.want[:, NOISE_COLUMN]
    allowed = judgement.allowed + 8 * np.nan_to_num(np.fmax(got, want), posinf=0)[:, None]
    allowed[want == 0, NOISE_COLUMN] = judgement.allowed[want == 0, NOISE_COLUMN]  # any noise at all shows
    ratio = np.where(judgement.ratio > 0, judgement.ratio * (judgement.allowed / allowed), 0)
    site = site_of(replace(judgement, allowed=allowed, ratio=ratio), rows, 0.25)
    # No one row can show a wrong scale, but many together do. A site without rows may not come and go.
    scales = (got / want)[want > 0]
    if len(scales) >= 20 and not 0.4 < np.median(scales) < 2:
        site.rows, site.clear_rows = [], []
    return site
