"""Evaluates a formula: its value in ball arithmetic, and the two scales of its budget."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from flint import arb

from ..dtypes import Array
from .arithmetic import Number, floats, precise
from .tables import FORMS, TABLE_MARGIN, BoundedTables, ClampedTables, ExactTables, Form, Tables

Evaluate = Callable[[type[Tables], Form], dict[str, Number]]

_DATA_MARGIN = 1.5  # as TABLE_MARGIN, for operations on data
# The most that a ball holds without allocating. The radii say when it is too few.
_QUICK_BITS = 128
# Taking α from a ratio errs at least as much as reading it from a table.
BUDGET_FORMS = tuple(form for form in FORMS if form.ratio)


@dataclass
class Golden:
    """One output. `want` is NaN where it is undefined; a scale is infinite where nothing bounds it."""

    want: Array
    data_scale: Array
    table_scale: Array

    def rows(self, index: Array) -> Golden:
        return Golden(self.want[index], self.data_scale[index], self.table_scale[index])

    @staticmethod
    def joined(parts: list[Golden], axis: int = 0) -> Golden:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return Golden(*(np.concatenate(each, axis) for each in fields))


def expect(
    evaluate: Evaluate, forms: Iterable[Form] = BUDGET_FORMS, certified: bool = True
) -> dict[str, Golden]:
    """Unless `certified`, values come from float64, whose error is 2⁻²⁹ of a float32 budget."""
    with np.errstate(all="ignore"):
        wants = _values(evaluate) if certified else evaluate(ClampedTables, FORMS[0])
        bounded = [evaluate(BoundedTables, form) for form in forms]
        return {name: _golden(want, [each[name] for each in bounded]) for name, want in wants.items()}


def _values(evaluate: Evaluate) -> dict[str, Array]:
    def within(context: AbstractContextManager[None]) -> dict[str, Array]:
        with context:
            return {name: _certified(exact) for name, exact in evaluate(ExactTables, FORMS[0]).items()}

    try:
        return within(precise(_QUICK_BITS))
    except ArithmeticError:
        return within(precise())


def _certified(values: Number) -> Array:
    """Midpoints, which the radii prove to be right far beyond float64."""
    want = floats(values)
    # A sum's radius bounds those of its terms, so one sum certifies them all.
    defined = np.isfinite(want)
    if defined.any() and float(arb(values[defined].sum()).rad()) > 1e-24 * (1 + abs(want[defined]).sum()):
        raise ArithmeticError("the oracle's working precision is too low for this schedule")
    for index in zip(*np.nonzero((want != 0) & (abs(want) < 1e-24)), strict=True):
        want[index] *= not values[index].contains(0)  # the root of a radicand that is exactly zero
    return want + 0.0


def _golden(want: Array, forms: list[Number]) -> Golden:
    """The widest budget of the forms that are defined at each value."""
    data = table = np.full(want.shape, np.nan)
    for form in forms:
        form = form if form.is_data else form.cast()
        defined = np.isfinite(form.value)
        data = np.fmax(data, np.where(defined, 0.0 if form.data is None else form.data, np.nan))
        table = np.fmax(table, np.where(defined, form.table_error, np.nan))
    data, table = (np.where(np.isnan(scale), np.inf, scale) for scale in (data, table))
    return Golden(want, _DATA_MARGIN * data, TABLE_MARGIN * table)
