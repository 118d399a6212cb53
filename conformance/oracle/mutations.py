"""A fault, as a change to a named quantity of a formula."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..conventions import Conventions
from ..dtypes import Array
from .tables import Tables

TABLE_ENTRIES = ("ab_t", "ab_s", "alpha", "beta")


@dataclass
class Place:
    """One use of a quantity in a formula. `Tables.at` says which quantities there are."""

    k: Tables
    quantity: str
    value: Array
    operands: tuple[Any, ...]
    size: Array  # one of the mutation's `sizes`


@dataclass(frozen=True, eq=False)
class Mutation:
    """One way of making a fault: what a quantity becomes, or which convention the code really follows."""

    text: str
    quantities: tuple[str, ...] = ()
    change: Callable[[Place], Array] = lambda place: place.value
    conventions: Conventions = field(default_factory=dict)
    sizes: tuple[float, ...] = (0.0,)  # tried side by side; the one that fits fills {size} in the text
    pervasive: bool = False  # it acts at every step, and at most of its places
    whole: bool = False  # it is this fault only if it is at all of its quantities
    if_everywhere: str = ""  # a hint to add when the fault is at all of its quantities


def table(
    text: str,
    lookup: Callable[[Tables, Array], Array],
    quantities: tuple[str, ...] = TABLE_ENTRIES,
    **options: Any,
) -> Mutation:
    """A fault in which ᾱ at a level is `lookup(k, level)`, and α and β follow from it."""

    def change(place: Place) -> Array:
        upper, lower = lookup(place.k, place.k.t), lookup(place.k, place.k.s)
        if place.quantity in ("ab_t", "ab_s"):
            return upper if place.quantity == "ab_t" else lower
        return upper / lower if place.quantity == "alpha" else 1 - upper / lower

    return Mutation(text, quantities, change, **options)
