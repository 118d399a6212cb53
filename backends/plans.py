"""A run's weights, rounded once and laid out for the loops."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import stepping
from alphabar.backends.adapters.base import Array
from alphabar.backends.arrays import Arrays
from alphabar.backends.models import Model
from alphabar.backends.noise import Source
from alphabar.backends.samplers import Calls
from alphabar.backends.stepping import Limiter
from alphabar.backends.weights import Step

_PADDED_ROWS = 2048


class Form(NamedTuple):
    """All that compiled code for a step depends on, but for the shapes of its arrays."""

    limit: Limiter
    dtype: str
    uses: Step

    @property
    def depth(self) -> int:
        """How many memos a step reads."""
        return int(self.uses.last + self.uses.before)


class Plan:
    """A label and a row of weights for each call of the model."""

    def __init__(self, arrays: Arrays, limit: Limiter, labels: NDArray[Any], calls: Calls) -> None:
        self.backend, self.steps, self.count = arrays.backend, len(labels) - 1, len(calls.level)
        self.ends_step, self.whole_labels = calls.ends_step, labels.dtype.kind == "i"
        self.labels = labels[calls.level].astype(
            self.backend.integer if self.whole_labels else arrays.working
        )
        columns = [np.zeros(self.count) if weight is None else weight for weight in calls.weights]
        with np.errstate(over="ignore"):
            self.table = np.column_stack(columns).astype(arrays.working)
        if not np.isfinite(self.table).all():
            label = self.labels[np.isfinite(self.table).all(axis=1).argmin()]
            raise ValueError(
                f"the weights of the step from {label} overflow {arrays.working}; "
                "predict something that stays bounded there (v or x0), or use dtype='float64'"
            )
        uses = stepping.uses_of(calls.weights)._replace(state=bool((self.table[:, 0] != 1).any()))
        self.form = Form(limit, arrays.working, uses)

    @functools.cached_property
    def rows(self) -> list[Step]:
        """The weights as the framework's scalars."""
        return [Step(*row) for row in zip(*map(self.backend.scalars, self.table.T), strict=True)]

    @functools.cached_property
    def device_rows(self) -> list[Array]:
        return list(self.backend.place(self.table))

    @functools.cached_property
    def padded(self) -> tuple[Array, Array]:
        """The labels and the table on the device, at a length that lets step counts share compiled code."""
        rows = (self.count // _PADDED_ROWS + 1) * _PADDED_ROWS
        labels, table = np.resize(self.labels, rows), np.resize(self.table, (rows, len(Step._fields)))
        return self.backend.place(labels), self.backend.place(table)


def draw_of(whole_labels: bool, label: Array, step: Array) -> Array:
    """Which draw of the stream a step adds (NOISE-5)."""
    return (label if whole_labels else step) + 1


@dataclasses.dataclass(frozen=True)
class Run:
    """One call of `sample`."""

    model: Model
    plan: Plan
    shape: tuple[int, ...]
    source: Source | None
    """None where the framework's own generator draws the noise, or nothing is drawn."""
    start: Array
    noise: Array
    """The start and the noise as the caller gave them, or None."""
    compiled: bool
    every_state: bool
