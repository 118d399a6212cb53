"""Building blocks of the catalogue's mutations."""

from collections.abc import Callable, Iterator

import numpy as np

from ..dtypes import DTYPES, Array, rounded
from ..oracle.mutations import Mutation, Place, table
from ..oracle.tables import Tables


def shifts() -> Iterator[Mutation]:
    ends: list[Callable[[Array, int], Array]] = [
        lambda level, total: np.clip(level, 0, total),
        lambda level, total: (level - 1) % total + 1,
        lambda level, total: np.clip(level, 1, total),
    ]
    for shift, word in ((1, "late"), (-1, "early")):
        hint = (
            f"If its steps count from {'one less' if shift > 0 else 'one more'}, declare that as first_step"
        )
        for end in ends:

            def lookup(k: Tables, level: Array, shift: int = shift, end: Callable[..., Array] = end) -> Array:
                return np.asarray(k.schedule.alpha_bar[end(level + shift, len(k.schedule))])

            yield table(f"a table is read one step {word}", lookup, if_everywhere=hint)

        def beside(p: Place, shift: int = shift) -> Array:
            beta = p.k.schedule.beta[np.clip(p.k.t + shift, 1, len(p.k.schedule))]
            return np.where(p.k.t - p.k.s == 1, beta if p.quantity == "beta" else 1 - beta, p.value)

        yield Mutation(f"β or α is read one step {word}", ("alpha", "beta"), beside)
    yield Mutation(
        "ᾱ of the step itself stands for that of the one it lands on",
        ("ab_s",),
        lambda p: alpha_bar_at(p, p.k.t),
    )
    yield Mutation(
        "ᾱ of the step it lands on stands for that of the step itself",
        ("ab_t",),
        lambda p: alpha_bar_at(p, p.k.s),
    )
    yield Mutation("ᾱ_prev is shifted the wrong way", ("ab_s",), lambda p: alpha_bar_at(p, p.k.t + 1))
    for text, pad in (("its first entry", 1), ("its last entry", -1), ("0", None)):

        def padded(p: Place, pad: int | None = pad) -> Array:
            return np.where(p.k.s == 0, 0.0 if pad is None else p.k.schedule.alpha_bar[pad], p.value)

        yield Mutation(f"ᾱ_prev is padded with {text}, not with 1", ("ab_s",), padded)


def alpha_bar_at(place: Place, level: Array) -> Array:
    return np.asarray(place.k.schedule.alpha_bar[np.minimum(level, len(place.k.schedule))])


def half_tables() -> Iterator[Mutation]:
    for dtype in ("bfloat16", "float16"):

        def stored(k: Tables, level: Array, dtype: str = dtype) -> Array:
            return rounded(k.schedule.alpha_bar[level], dtype)

        yield table(f"ᾱ is rounded to {dtype} before 1 − ᾱ is formed", stored, pervasive=True)
        for sum_in in (DTYPES[dtype], np.float32):

            def multiplied(k: Tables, level: Array, dtype: str = dtype, sum_in: type = sum_in) -> Array:
                alphas = rounded(1 - rounded(k.schedule.beta, dtype), dtype)
                return rounded(np.cumprod(alphas.astype(sum_in), dtype=sum_in)[level], dtype)

            yield table(f"ᾱ is multiplied up in {dtype}", multiplied, pervasive=True)


def noisy(change: Callable[[Array], Array]) -> Callable[[Place], Array]:
    """A change to a variance or its root, in the steps that add noise."""

    def changed(place: Place) -> Array:
        variance = place.operands[0] if place.quantity == "std" else place.value
        return np.where(variance > 0, change(variance), place.value)

    return changed


def noise_ratio(place: Place, power: float) -> Array:
    """A root of 1 − ᾱ, times that ᾱ to a power."""
    levels = (place.k.schedule.alpha_bar[level] for level in (place.k.t, place.k.s))
    factors = [np.where(place.operands[0] == 1 - alpha_bar, alpha_bar**power, np.nan) for alpha_bar in levels]
    return np.asarray(place.value * np.nan_to_num(np.fmax(*factors), nan=1.0))


def terms(combine: Callable[..., Array]) -> Callable[[Place], Array]:
    return lambda place: combine(*place.operands)


def guarded(combine: Callable[[Array, Array], Array]) -> Callable[[Place], Array]:
    def change(place: Place) -> Array:
        if place.quantity == "quotient":
            return np.asarray(place.operands[0] / combine(place.operands[1], place.size))
        inner = place.operands[0] if place.operands else place.value
        changed = np.where(inner > 0, combine(inner, place.size), inner)
        return np.sqrt(changed) if place.operands else changed

    return change


def of_operand(change: Callable[[Place, Array], Array]) -> Callable[[Place], Array]:
    return lambda p: change(p, p.operands[0])


def of_both_levels(change: Callable[[Array, Array], Array]) -> Callable[[Place], Array]:
    """From ᾱ at the start of the step, and at its end."""
    return lambda p: change(alpha_bar_at(p, p.k.t), alpha_bar_at(p, p.k.s))
