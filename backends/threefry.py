"""The formulas of the noise stream (spec/noise.md), for arrays and for scalars alike.

Words are signed 32-bit integers, because PyTorch has no arithmetic on unsigned ones. Each formula is
built from a few primitives, so that Numba and the frameworks can compile the same text.
"""

import math
import operator
from typing import Any, NamedTuple

from alphabar.backends.adapters.base import Array, Function

QUARTER_TURN = 1 << 30
"""Subtracting this from the angle's word turns the cosine into the sine."""


def signed(word: int) -> int:
    """A Python integer, modulo 2³², as a signed word."""
    return (word + 2**31) % 2**32 - 2**31


def unchanged(value: Any) -> Any:
    return value


class Primitives(NamedTuple):
    """The operations that differ between number types. The defaults suit Python's own numbers."""

    word: Function = signed
    """Wraps a result to 32 bits, for types that would widen it."""
    left: Function = operator.lshift
    right: Function = operator.rshift
    real: Function = float
    """A word as a floating-point number."""
    constant: Function = float
    """A Python float in a form that does not widen what it multiplies."""
    log: Function = math.log
    sqrt: Function = math.sqrt


def generator(p: Primitives) -> Function:
    """Threefry-2×32-20 (NOISE-1): (key_0, key_1, counter_0, counter_1) to two words."""
    word, left, right = p.word, p.left, p.right

    def threefry(k0: Array, k1: Array, a: Array, b: Array) -> tuple[Array, Array]:
        k2 = word(k0 ^ k1 ^ 0x1BD11BDA)
        a, b = word(a + k0), word(b + k1)
        rotations, later = (13, 15, 26, 6), (17, 29, 16, 24)
        for group in range(1, 6):
            for r in rotations:
                a = word(a + b)
                b = word(word(left(b, r) | word(right(b, 32 - r) & ((1 << r) - 1))) ^ a)
            k0, k1, k2, rotations, later = k1, k2, k0, later, rotations
            a, b = word(a + k0), word(b + word(k1 + group))
        return a, b

    return threefry


def box_muller(p: Primitives, dtype: str) -> tuple[Function, Function]:
    """NOISE-4's r as a function of the first word, and its cos(2πv) as a function of the second."""
    word, right, real, log, sqrt = p.word, p.right, p.real, p.log, p.sqrt
    unit, minus_two = p.constant(2.0**-24), p.constant(-2.0)
    # Taylor's series of sin(2πx) reaches the dtype's roundoff on |x| ≤ ¼. Unlike the libraries'
    # cosines it vectorises under every compiler, and its argument is reduced exactly.
    powers = range(21 if dtype == "float64" else 13, 0, -2)
    series = [p.constant((-1) ** (n // 2) * math.tau**n / math.factorial(n)) for n in powers]
    leading, others = series[0], tuple(series[1:])

    def radius(w: Array) -> Array:
        return sqrt(log(real(word((right(w, 8) & 0xFFFFFF) | 1)) * unit) * minus_two)

    def cosine(w: Array) -> Array:
        x = real(word((1 << 22) - abs(word(right(w, 8))))) * unit
        square, total = x * x, leading
        for coefficient in others:
            total = square * total + coefficient
        return total * x

    return radius, cosine
