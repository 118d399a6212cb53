"""Describes a failure exactly enough that a baseline can tell when it changes or spreads."""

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


def _noise_level(trial: Trial) -> list[float]:
    """Of estimates: the mean log σ, in units of what two runs do not differ by."""
    noisy = trial.case.s > 0 if trial.case.op.is_step else np.ones(len(trial.case), bool)
    if trial.standard_error is None or not noisy.any():
        return [] if trial.standard_error is None else [0.0]
    logs = np.log(np.clip(np.nan_to_num(trial.got[noisy, NOISE_COLUMN]), 1e-4, 1e4))
    return [logs.mean() / max(10 / np.sqrt(2 * trial.case.copies * len(logs)), 0.01)]


def _squashed(errors: Array, trial: Trial) -> Array:
    """A fault may amplify rounding, so a large error counts in shares of its own size, not in budgets."""
    if trial.standard_error is None:
        share = max(2.0**-10, 16 * ROUNDOFF[trial.dtype])
        return np.asarray(np.arcsinh(share * errors) / share)
    # In another run an estimate has other inputs and another budget. A row keeps its size and its shape.
    size = abs(errors).max(1, keepdims=True)
    shape = errors / np.maximum(_ESTIMATES_SHARE * size, 1)
    return np.asarray(np.arcsinh(_ESTIMATES_SHARE * size) / _ESTIMATES_SHARE + shape)


def site_of(judgement: Judgement, rows: Array) -> Site:
    """The signature projects the errors on fixed random directions; rounding moves each by under 1."""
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
        signature=[round(float(x), 2) for x in [*signature, *_noise_level(trial)]],
        digest=digest(np.flatnonzero(np.isinf(ratio)).tolist()) if np.isinf(ratio).any() else "",
    )
