"""What a formula reads: a process's entries at levels t and s, in one arithmetic and one algebraic form.

Levels count as in the papers: t = 1..T, and 0 is clean data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from flint import arb

from ..conventions import Conventions
from ..dtypes import CONFORMANT, TINY, Array
from .arithmetic import Number, balls, floats, sqrt, where
from .bounds import Bounded, through
from .processes import Level, Process

# Set among the conventions, it gives the budget of a decoder that does not cancel.
CAREFUL = "careful"
# Set to 1 or -1 there, `BoundedTables` gives the most or the least mass that rounding could leave in a bin.
EXTREME = "extreme"
TABLE_MARGIN = 2.0  # running bounds are first-order and follow only a few forms; this covers the rest
_CDF_ROUNDINGS = 4.0


@dataclass(frozen=True)
class Form:
    """One of the equivalent ways in which code writes a step."""

    route: str = "x0"  # the mean goes through x̂_0, through ε̂, or through DDIM's eq 12
    ratio: bool = False  # α_t comes from ᾱ_t / ᾱ_s, not from the table of β


FORMS = (Form(), Form(ratio=True), Form("epsilon"), Form("epsilon", ratio=True), Form("ddim", ratio=True))


class Tables:
    """Plain float64. Every read and every named quantity passes through `at`, where a fault can be tried."""

    def __init__(
        self, schedule: Process, t: Array, s: Array, conventions: Conventions, form: Form = FORMS[0]
    ) -> None:
        self.schedule, self.t, self.s, self.conventions, self.form = schedule, t, s, conventions, form
        self.copies = 1  # how many times each column stood in the row that the subject saw
        self._ab_t, self._ab_s = self._alpha_bar(t, s), self._alpha_bar(s, t)
        self._beta = self._step_beta(t)

    def moved(self, t: Array, s: Array) -> Tables:
        """The same tables at other levels."""
        return type(self)(self.schedule, t, s, self.conventions, self.form)

    def at(self, quantity: str, value: Number, *operands: Number) -> Number:
        return value

    def number(self, value: float | str) -> Number:
        """A constant, given as the decimal that it prints as."""
        return float(value)

    def data(self, values: Array) -> Number:
        return values

    def level(self, index: Array) -> Level:
        return self.schedule.level(index)

    def difference(self, terms: Callable[..., tuple[Number, Number]], *arguments: Number) -> Number:
        """The first minus the second of `terms(tables, *arguments)`, which are probabilities."""
        first, second = terms(self, *arguments)
        return first - second

    def _alpha_bar(self, level: Array, other: Array) -> Number:
        return self.schedule.alpha_bar[level]

    def _step_beta(self, level: Array) -> Number:
        return self.schedule.beta[level]

    @property
    def ab_t(self) -> Number:
        return self.at("ab_t", self._ab_t)

    @property
    def ab_s(self) -> Number:
        return self.at("ab_s", self._ab_s)

    @property
    def alpha(self) -> Number:
        """α of the whole move from s to t."""
        if self.form.ratio:
            return self.over(self.ab_t, self.ab_s)
        return self.at("alpha", self._table_alpha)

    @property
    def beta(self) -> Number:
        return 1 - self.alpha if self.form.ratio else self.at("beta", self._table_beta)

    @cached_property
    def _table_alpha(self) -> Number:
        return where(self.t - self.s == 1, 1 - self._beta, self._ab_t / self._ab_s)

    @cached_property
    def _table_beta(self) -> Number:
        return where(self.t - self.s == 1, self._beta, 1 - self._table_alpha)

    def root(self, x: Number) -> Number:
        """A square root in a weight of the mean."""
        return self.at("root", sqrt(x), x)

    def std(self, variance: Number) -> Number:
        """The square root that scales noise."""
        return self.at("std", sqrt(variance), variance)

    def over(self, numerator: Number, denominator: Number) -> Number:
        return self.at("quotient", numerator / denominator, numerator, denominator)


class ClampedTables(Tables):
    """Plain floats, as in code that keeps a radicand from being rounded to below zero."""

    def root(self, x: Number) -> Number:
        return super().root(np.maximum(x, 0))


class ExactTables(Tables):
    """Ball arithmetic. Use it inside `precise()`."""

    def number(self, value: float | str) -> Number:
        return arb(str(value))

    def data(self, values: Array) -> Number:
        return balls(values)

    def level(self, index: Array) -> Level:
        return self.schedule.exact_level(index)

    def _alpha_bar(self, level: Array, other: Array) -> Number:
        return self.schedule.exact_alpha_bar[level]

    def _step_beta(self, level: Array) -> Number:
        return balls(self.schedule.beta[level])


class BoundedTables(Tables):
    """Errors as spec/tolerance.md derives them."""

    def at(self, quantity: str, value: Number, *operands: Number) -> Number:
        if quantity in ("std", "variance"):
            return value.widened(2.0**-6)  # admits a floor of 1e-20 on a variance that is zero
        if quantity == "logarithm":
            return value.cast()  # a table of logarithms is rounded before exp is taken
        if quantity == "guided":  # (1 + w) c − w u, with w up to 30
            return replace(value, data=64 * abs(value.value))
        if quantity == "grid":
            return value.cast()  # no dtype holds k / 255
        if quantity == "cancelling":
            return value.cancelling()
        if quantity == "difference":
            return value.widened(sum(abs(floats(operand)) for operand in operands))
        return value

    def number(self, value: float | str) -> Number:
        return Bounded(np.float64(value), table=abs(float(value)))

    def data(self, values: Array) -> Number:
        return Bounded(
            np.asfortranarray(values), is_data=True
        )  # rows are short, so NumPy is to loop down columns

    def difference(self, terms: Callable[..., tuple[Number, Number]], *arguments: Number) -> Number:
        plain = Tables(self.schedule, self.t, self.s, self.conventions)
        if side := self.conventions.get(EXTREME):
            ranges = [(floats(x), TABLE_MARGIN * CONFORMANT * x.table_error) for x in arguments]
            distances, stds = (
                [x - reach, x + reach, np.clip(0, x - reach, x + reach)] for x, reach in ranges
            )
            masses = [plain.difference(terms, x, np.maximum(std, 1e-30)) for x in distances for std in stds]
            extreme = side * (np.max(side * np.array(masses), 0) + TABLE_MARGIN * CONFORMANT * _CDF_ROUNDINGS)
            return Bounded(np.clip(extreme, 0, 1), is_data=True)
        result = through(lambda *values: plain.difference(terms, *values), *arguments)
        # Each term rounds on its own: as a small tail at best, and as a CDF near 1 in the textbook.
        larger = terms(plain, *map(floats, arguments))[0]
        result = replace(result, data=result.data + 4 * larger * (1 - np.log(larger)))
        return result.widened(
            TINY["float32"] / CONFORMANT if self.conventions.get(CAREFUL) else _CDF_ROUNDINGS
        )

    def _alpha_bar(self, level: Array, other: Array) -> Number:
        return self.schedule.bounded_alpha_bar(level, other)

    def level(self, index: Array) -> Level:
        return self.schedule.bounded_level(index, self.s)

    def _step_beta(self, level: Array) -> Number:
        return Bounded(self.schedule.beta[level], table=2 * abs(self.schedule.beta[level]))
