"""Integrals of the polynomial through earlier estimates, which UniPC, LMS and DEIS are made of."""

import math

from ..oracle.arithmetic import Number, exp, floats
from .method import History


def exponential_moments(length: Number) -> list[Number]:
    """∫₀¹ h e^(−h (1 − v)) v^j dv for j = 0..3, each from the one before by parts."""
    moments = [1 - exp(-length)]
    for power in (1, 2, 3):
        moments.append(1 - power * moments[-1] / length)
    return moments


def integral(h: History, places: list[Number], changes: list[Number], moments: list[Number]) -> Number:
    """Of the polynomial that is 0 at 0 and has these changes at these places, by Lagrange's basis."""
    total = 0.0
    for i, (place, change) in enumerate(zip(places, changes, strict=True)):
        others = places[:i] + places[i + 1 :]
        coefficients: list[Number] = [1.0]  # of the product of (v − other), from the lowest power up
        for other in others:
            coefficients = [
                a - other * b for a, b in zip([0.0, *coefficients], [*coefficients, 0.0], strict=True)
            ]
        area = sum(
            coefficient * moment for coefficient, moment in zip(coefficients, moments[1:], strict=False)
        )
        size = math.prod(1 + abs(floats(other)) for other in others)  # code rounds each power by itself
        total = (
            total
            + h.k.at("difference", area, size) / math.prod([place, *(place - x for x in others)]) * change
        )
    return total
