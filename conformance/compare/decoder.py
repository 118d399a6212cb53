"""A second look at L_0, whose first-order budget can be far too wide or too narrow (TOL-4)."""

from dataclasses import replace

import numpy as np

from ..conventions import Conventions
from ..dtypes import CONFORMANT, Array
from ..oracle.bounds import LOST
from ..oracle.expect import BUDGET_FORMS, Golden
from ..oracle.tables import CAREFUL, EXTREME, BoundedTables
from ..plan.case import Case

# −log of the smallest difference between two float64 CDFs near 1 is 37.
_MOST_NATS = 40


def _extreme(case: Case, conventions: Conventions, mass: int) -> Array:
    """L_0 when rounding leaves each bin the most mass that it can (1), or the least (-1)."""
    tables = (case.tables(BoundedTables, conventions | {EXTREME: mass}, form) for form in BUDGET_FORMS)
    terms = np.array([case.evaluate(k)["value"].value for k in tables])
    return np.asarray(-mass * np.fmax.reduce(-mass * terms))


@np.errstate(all="ignore")
def refined(case: Case, conventions: Conventions, golden: Golden, got: Array) -> Golden:
    """`golden`, with a better table scale in the rows where that decides about `got`."""
    scale, want = golden.table_scale.copy(), golden.want
    nats = got * (np.log(2) if conventions["units"] == "bits" else 1)
    bins = (case.t == 1)[:, None] & (conventions["decoder"] == "8bit")
    # Cancellation leaves a bin's mass at zero, or at a few roundoffs. It excuses no other answer.
    lost = np.isfinite(nats) & (scale >= LOST / 16)
    small = lost & (nats < np.minimum(want / 2, 5))
    if len(rows := np.flatnonzero(small | (lost & (nats > _MOST_NATS)))):
        careful = case.rows(rows).given().golden(conventions | {CAREFUL: True})["value"]
        scale[rows] = np.minimum(scale[rows], careful.table_scale)
    if len(rows := np.flatnonzero(small & bins & (scale >= LOST / 16))):
        scale[rows] = np.fmin(
            scale[rows], abs(want[rows] - _extreme(case.rows(rows), conventions, 1)) / CONFORMANT
        )
    # 1 − ᾱ_1 is uncertain by u, which moves the mean by u / β_1. Near σ, no slope bounds the effect.
    beta = case.schedule.betas[0]
    if CONFORMANT / beta > np.sqrt(beta) / 4 and len(
        rows := np.flatnonzero(bins & (abs(got - want) > CONFORMANT * scale))
    ):
        least, most = (_extreme(case.rows(rows), conventions, mass) for mass in (1, -1))
        reachable = (least <= got[rows]) & (got[rows] <= most)
        spread: Array = (most - least) / CONFORMANT
        scale[rows] = np.where(reachable, spread.clip(None, LOST), scale[rows])
    return replace(golden, table_scale=scale)
