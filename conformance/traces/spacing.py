"""Names the list of levels that a run follows, where those are not steps of a table."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array
from ..oracle import level_lists
from .placing import Curve, Placement, table_steps

KEYS = ("spacing", "rho", "shift", "shift_terminal")


def step_starts(placement: Placement, count: int) -> Array | None:
    """Which calls of the model start the `count` steps, where that is plain."""
    calls, shares = np.arange(len(placement.trace)), placement.levels.share[:-1]
    options = (calls, calls[::2], np.sort(np.unique(shares, return_index=True)[1]))
    return next((each for each in options if len(each) == count), None)


def _solved(levels: Callable[[float], Array], middle: int, wanted: float) -> Iterator[float]:
    """The parameter that gives the middle level, first to a few digits."""
    low, high = 1e-2, 1e3
    rising = levels(high)[middle] > levels(low)[middle]
    for _ in range(30):
        mean = np.sqrt(low * high)
        low, high = (low, mean) if (levels(mean)[middle] > wanted) == rising else (mean, high)
    return (float(f"{low:.{digits}g}") for digits in (2, 3, 4, 6))


def _on_flow(shares: Array, declared: Conventions) -> Iterator[tuple[Conventions, str, Array]]:
    count = len(shares)
    for terminal in (
        [declared["shift_terminal"]] if "shift_terminal" in declared else [None, float(f"{shares[-1]:.4g}")]
    ):
        for grid in range(5):

            def levels(shift: float, grid: int = grid, terminal: float | None = terminal) -> Array:
                return level_lists.shifted(level_lists.grids(count, shift)[grid], shift, terminal)

            for shift in (
                [declared["shift"]]
                if declared.get("shift")
                else _solved(levels, count // 2, shares[count // 2])
            ):
                words = "even levels" if shift == 1 else f"levels with a shift of {shift:.4g}"
                words += f", stretched to end at {terminal}" * bool(terminal)
                yield {"spacing": "shifted", "shift": shift, "shift_terminal": terminal}, words, levels(shift)


def _candidates(
    placement: Placement, starts: Array, declared: Conventions
) -> Iterator[tuple[Conventions, str, Array]]:
    """Each with its words and its shares of noise."""
    levels, count = placement.levels.at(starts), len(starts)
    flow = placement.curve == Curve(1)
    if flow:
        yield from _on_flow(levels.share, declared)
    # On flow, libraries space either σ itself or σ / α.
    for values, ratios in [(levels.noise / levels.signal, True), *[(levels.share, False)] * flow]:

        def share(s: Array, ratios: bool = ratios) -> Array:
            return s / (1 + s) if ratios else s

        ends = values[0], values[-1], count
        yield {"spacing": "exponential"}, "exponential levels", share(level_lists.exponential(*ends))
        yield {"spacing": "beta"}, "beta levels", share(level_lists.beta(*ends))
        karras = partial(level_lists.karras, *ends)
        for rho in (
            [declared["rho"]]
            if "rho" in declared
            else [7.0, *_solved(karras, count // 2, values[count // 2])]
        ):
            yield {"spacing": "karras", "rho": rho}, f"Karras levels, ρ = {rho:g}", share(karras(rho))


def name(placement: Placement, starts: Array, declared: Conventions) -> tuple[Conventions, str] | None:
    """The first named list that fits the levels and what is declared."""
    levels, errors = placement.levels.at(starts), placement.errors.at(starts)
    allowed = 2 * (errors.signal + errors.noise) / (levels.signal + levels.noise) + 2e-5 * levels.share
    allowed = allowed + allowed[[0, -1]].max()  # the ends are taken from the list
    for found, words, shares in _candidates(placement, starts, declared):
        if (
            declared.get("spacing", found["spacing"]) == found["spacing"]
            and (abs(shares - levels.share) <= allowed).all()
        ):
            return found, words
    if (
        placement.table is not None
        and placement.curve == Curve(2)
        and declared.get("spacing", "linspace") == "linspace"
    ):
        steps = table_steps(placement.table, levels)
        if abs(np.diff(steps, 2)).max(initial=0) < 0.2:
            return {"spacing": "linspace"}, "linspace steps"
    return None
