"""Forward processes: the levels that a sampler can be at, and how code rounds them.

Levels go by index. In a table the index is the papers' t; in any process, 0 is clean data.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..dtypes import CONFORMANT, TINY, Array
from .arithmetic import Number, balls, floats, precise, sqrt
from .bounds import Bounded


class Level(NamedTuple):
    """α and σ of x = α x_0 + σ ε, in any of the three arithmetics."""

    signal: Number
    noise: Number

    @property
    def share(self) -> Number:
        """σ / (α + σ): 0 in clean data and 1 in pure noise, however x is scaled."""
        return self.noise / (self.signal + self.noise)

    def at(self, index: object) -> Level:
        return Level(self.signal[index], self.noise[index])


@dataclass(eq=False)
class Schedule:
    """A table of β, whose ᾱ is a running product."""

    name: str
    betas: Array

    def __len__(self) -> int:
        return len(self.betas)

    @cached_property
    def beta(self) -> Array:
        """β by level."""
        return np.concatenate([[0.0], self.betas])

    @cached_property
    def exact_alpha_bar(self) -> Array:
        with precise():
            return np.asarray(np.cumprod(1 - balls(self.beta)))

    @cached_property
    def alpha_bar(self) -> Array:
        """ᾱ by level."""
        return floats(self.exact_alpha_bar)

    @cached_property
    def drift(self) -> Array:
        """The relative error that a running product gathers up to each level, in units of u_table."""
        alpha = 1 - self.betas
        each = 0.5 + np.abs(np.divide(self.betas, alpha, out=np.zeros(len(self)), where=alpha != 0))
        # Taken as a sum of logarithms, each addition rounds at the size of the sum, and with a constant β
        # always the same way.
        positive = np.where(self.alpha_bar[1:] > 0, self.alpha_bar[1:], 1)
        logs = np.log(positive)
        each += abs(logs) / 2
        return np.concatenate([[0.0], np.cumsum(each)])

    @property
    def ends_in_noise(self) -> bool:
        """Whether the terminal SNR is exactly zero."""
        return bool(self.betas[-1] == 1)

    def bounded_alpha_bar(self, level: Array, other: Array) -> Bounded:
        """ᾱ, whose drift is shared with the level `other`."""
        value, shared = self.alpha_bar[level], self.drift[np.minimum(level, other)]
        # Its own rounding; another summation order than its neighbour's; a product taken through logarithms.
        own = 0.5 + 0.5 * np.sqrt(abs(level - 1)) + 0.5 * abs(np.log(np.where(value > 0, value, 1)))
        underflow = np.where(self.beta[level] == 1, 0, TINY["float32"] / CONFORMANT)
        table = np.where(level == 0, 0, abs(value) * (own + self.drift[level] - shared) + underflow)
        return Bounded(value, table=table, drift=value * shared)

    def level(self, index: Array) -> Level:
        return _roots(self.alpha_bar[index])

    def exact_level(self, index: Array) -> Level:
        return _roots(self.exact_alpha_bar[index])

    def bounded_level(self, index: Array, other: Array) -> Level:
        """Code may go by way of σ / α, and may put ᾱ = 2⁻²⁴ in the place of zero."""
        signal, noise = _roots(self.bounded_alpha_bar(index, other))
        stand_in = np.where(self.beta[index] == 1, CONFORMANT**-0.5, 0)
        noise = replace(noise, table=np.where(index == 0, 0, noise.table + 4 * noise.value))
        return Level(signal.widened(4 * signal.value + stand_in), noise)


def _roots(alpha_bar: Number) -> Level:
    return Level(sqrt(alpha_bar), sqrt(1 - alpha_bar))


class Ladder(Schedule):
    """The levels of one run that no table holds: on flow, in σ, or between the steps of a table.

    Each is `Bounded`. Where α² + σ² = 1 they are also a schedule, on which DDPM's formulas can be read.
    """

    def __init__(self, name: str, levels: Level) -> None:
        self.levels = levels
        signal, noise = map(floats, levels)
        self.alpha_bar = signal**2 / (signal**2 + noise**2)
        super().__init__(name, 1 - self.alpha_bar[1:] / self.alpha_bar[:-1])

    @cached_property
    def exact_alpha_bar(self) -> Array:
        with precise():
            signal, noise = self.exact_level(np.arange(len(self) + 1))
            return np.asarray(signal * signal / (signal * signal + noise * noise))

    def bounded_alpha_bar(self, level: Array, other: Array) -> Bounded:
        signal, noise = self.levels.at(level)
        value, root = self.alpha_bar[level], 2 * signal.value * noise.value
        data = root * (noise.value * signal.data + signal.value * noise.data)
        table = root * (noise.value * signal.table + signal.value * noise.table)
        return Bounded(value, data, np.where(level == 0, 0, table + 2 * value))

    def level(self, index: Array) -> Level:
        return Level(*(part.value[index] for part in self.levels))

    def exact_level(self, index: Array) -> Level:
        return Level(*map(balls, self.level(index)))

    def bounded_level(self, index: Array, other: Array) -> Level:
        return self.levels.at(index)


type Process = Schedule | Ladder
