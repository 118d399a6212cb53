"""Tries a fault on the oracle's own formulas, at every likely set of places."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from ..cases.case import Case, side_by_side
from ..conventions import Conventions
from ..dtypes import Array
from ..oracle.tables import Form, Tables

TABLE_SITES = ("ab_t", "ab_s", "alpha", "beta")


@dataclass
class Place:
    """One use of a site in a formula. `Tables.at` says which sites there are."""

    k: Tables
    site: str
    value: Array
    operands: tuple[Any, ...]
    size: Array  # one of the mutation's `sizes`


@dataclass(frozen=True, eq=False)
class Mutation:
    """One way of making a fault: what a site becomes, or which convention the code really follows."""

    text: str
    sites: tuple[str, ...] = ()
    change: Callable[[Place], Array] = lambda place: place.value
    conventions: Conventions = field(default_factory=dict)
    sizes: tuple[float, ...] = (0.0,)  # tried side by side; the one that fits fills {size} in the text
    pervasive: bool = False  # it acts at every step, and at most of its places
    whole: bool = False  # it is this fault only if it is at all of its sites
    if_everywhere: str = ""  # a hint to add when the fault is at all of its sites


def table(
    text: str, lookup: Callable[[Tables, Array], Array], sites: tuple[str, ...] = TABLE_SITES, **options: Any
) -> Mutation:
    """A fault in which ᾱ at a level is `lookup(k, level)`, and α and β follow from it."""

    def change(place: Place) -> Array:
        upper, lower = lookup(place.k, place.k.t), lookup(place.k, place.k.s)
        if place.site in ("ab_t", "ab_s"):
            return upper if place.site == "ab_t" else lower
        return upper / lower if place.site == "alpha" else 1 - upper / lower

    return Mutation(text, sites, change, **options)


class _Faulty(Tables):
    """Plain tables with two more leading axes: the mutation's sizes, and the sets of places."""

    mutation = Mutation("")  # tables that are `moved` have no fault
    masks: Array | None = None
    seen: list[str]
    clamps = False

    def root(self, x: Any) -> Any:
        return super().root(np.maximum(x, 0) if self.clamps else x)

    def at(self, site: str, value: Any, *operands: Any) -> Any:
        if site not in self.mutation.sites:
            return value
        self.seen.append(site)
        if self.masks is None:
            return value
        sizes = np.array(self.mutation.sizes)[:, None, None, None]
        changed = self.mutation.change(Place(self, site, value, operands, sizes))
        return np.where(self.masks[:, len(self.seen) - 1, None, None], changed, value)


@cache
def _masks(sites: tuple[str, ...]) -> Array:
    """Sets of places, all of them first: by symbol, by stretch of the formula, and in ones and twos."""
    count, symbols = len(sites), sorted(set(sites))
    sets = [tuple(range(count))]
    for size in range(len(symbols), 0, -1):
        for chosen in itertools.combinations(symbols, size):
            places = [i for i in range(count) if sites[i] in chosen]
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
    outputs, masks = case.evaluate(k), np.ones((1, 0 if mutation.sites else 1), bool)
    if k.seen:  # that pass only counted the places
        masks = _masks(tuple(k.seen))[: 1 if mutation.whole else None]
        k.masks, k.seen = masks, []
        outputs = case.evaluate(k)
    return side_by_side(outputs, (1, 1, len(case))), masks
