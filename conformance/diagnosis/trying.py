"""Tries a fault on the oracle's own formulas, at every likely set of places."""

import itertools
from functools import cache
from typing import Any

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array
from ..oracle.mutations import Mutation, Place
from ..oracle.tables import Form, Tables
from ..plan.case import Case, side_by_side


class _Faulty(Tables):
    """Plain tables with two more leading axes: the mutation's sizes, and the sets of places."""

    mutation = Mutation("")  # tables that are `moved` have no fault
    masks: Array | None = None
    seen: list[str]
    clamps = False

    def root(self, x: Any) -> Any:
        return super().root(np.maximum(x, 0) if self.clamps else x)

    def at(self, quantity: str, value: Any, *operands: Any) -> Any:
        if quantity not in self.mutation.quantities:
            return value
        self.seen.append(quantity)
        if self.masks is None:
            return value
        sizes = np.array(self.mutation.sizes)[:, None, None, None]
        changed = self.mutation.change(Place(self, quantity, value, operands, sizes))
        return np.where(self.masks[:, len(self.seen) - 1, None, None], changed, value)


@cache
def _masks(quantities: tuple[str, ...]) -> Array:
    """Sets of places, all of them first: by symbol, by stretch of the formula, and in ones and twos."""
    count, symbols = len(quantities), sorted(set(quantities))
    sets = [tuple(range(count))]
    for size in range(len(symbols), 0, -1):
        for chosen in itertools.combinations(symbols, size):
            places = [i for i in range(count) if quantities[i] in chosen]
            ends = itertools.combinations(range(len(places) + 1), 2)
            sets += [tuple(places[a:b]) for a, b in ends] if size in (1, len(symbols)) else [tuple(places)]
    sets += itertools.combinations(range(count), 2)
    sets += [tuple(i for i in range(count) if i != left_out) for left_out in range(count) if count > 1]
    return np.array([[i in each for i in range(count)] for each in dict.fromkeys(sets)])


def outcomes(
    case: Case, conventions: Conventions, form: Form, mutation: Mutation, clamps: bool
) -> tuple[Array, Array]:
    """The answers, as (sizes, sets of places, rows, columns), and those sets, which may be empty.

    `clamps` is for code that keeps radicands from going below zero.
    """
    k = case.tables(_Faulty, conventions | mutation.conventions, form)
    assert isinstance(k, _Faulty)
    k.mutation, k.seen, k.clamps = mutation, [], clamps
    outputs, masks = case.evaluate(k), np.ones((1, 0 if mutation.quantities else 1), bool)
    if k.seen:  # that pass only counted the places
        masks = _masks(tuple(k.seen))[: 1 if mutation.whole else None]
        k.masks, k.seen = masks, []
        outputs = case.evaluate(k)
    return side_by_side(outputs, (1, 1, len(case))), masks
