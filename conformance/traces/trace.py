"""One run of a sampler, as data. A probe, a program and a file all give one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..oracle.processes import Level
from . import weights


@dataclass(frozen=True, eq=False)
class Trace:
    """Arrays are (calls, rows, elements). The weights are read from the first row."""

    labels: Array  # what the model was told in each call
    states: Array  # what it was given, and then the result
    outputs: Array
    draws: Array  # the normal draws that the run may have used, in any order; none if they are unknown
    dtype: str
    levels: Level | None = None  # what `noise_level` says of the labels
    label_roundoff: float = 0.0  # of the type that the labels came in
    guided: bool = False  # the model was asked twice about each row, and the answers were mixed
    targets: int | None = None  # elements this many apart share their x̂_0; None with a real network
    row_size: int = 0  # as the sampler saw it, before elements that only repeat others were left out
    estimates: Array | None = None  # with a real network: x̂_0, (calls, elements)
    data: Array | None = None  # the x_0 that the run began from, (rows, elements)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def weights(self) -> weights.Weights:
        rows = self.states[:, 0], self.outputs[:, 0], self.draws[:, 0]
        roundoff = max(ROUNDOFF[self.dtype], CONFORMANT)
        # Among a real network's many elements even rounding tells the weights apart, unless noise drowns it.
        for least in dict.fromkeys([CONFORMANT] * (self.targets is None) + [roundoff]):
            precision = weights.Precision(self.dtype, self.guided, least, 4 * (self.targets or np.inf))
            found = weights.fit(*rows, precision, self.unclipped)
            if found.explained.all():
                break
        return found

    @cached_property
    def sizes(self) -> Array:
        """Of a real network's x̂_0, (steps, elements): the largest that each step may read."""
        assert self.estimates is not None
        return np.asarray(weights.earlier(np.nan_to_num(abs(self.estimates)), np.arange(len(self)), 4).max(1))

    @cached_property
    def unclipped(self) -> Array:
        """Marks the elements of the first row that clipping to ±1 leaves alone in each step, or the
        smallest.
        """
        if self.estimates is None:
            return np.ones(self.outputs[:, 0].shape, bool)
        fewest = min(64, self.sizes.shape[1]) - 1
        return np.asarray(self.sizes <= np.partition(self.sizes, fewest)[:, fewest, None].clip(0.99))

    @property
    def exact(self) -> bool:
        """Whether its noise is known, so that each step can be predicted to within rounding."""
        return bool(self.weights.explained.all()) or (self.targets is None and len(self.draws) > 0)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.states).all())

    @cached_property
    def scatter(self) -> Array:
        """For each step, the root mean square of what it does beyond its weights on the history."""
        left = self.weights.left_over(self.states[:, 0], self.outputs[:, 0], self.draws[:0, 0])
        return np.asarray(np.sqrt((left**2 * self.unclipped).mean(1)))

    @cached_property
    def residuals(self) -> Array:
        """Each step's noise, (steps, rows, elements).

        Among elements with one target, the rest is affine in x.
        """
        if self.targets is None:
            left = self.weights.left_over(self.states[:, 0], self.outputs[:, 0], self.draws[:0, 0])
            return np.asarray((left * self.unclipped)[:, None])
        size = self.states.shape[2] // self.targets * self.targets
        x, y = self.states[:-1], self.states[1:]
        if self.weights.depth > 1:  # under rounded labels, an earlier x̂_0 holds some of that call's noise
            rows = zip(self.states.swapaxes(0, 1), self.outputs.swapaxes(0, 1), strict=True)
            y = np.stack([self.weights.left_over(*each, self.draws[:0, 0]) for each in rows], 1)
        x, y = (
            each[..., :size].astype(np.float64).reshape(*y.shape[:2], -1, self.targets) for each in (x, y)
        )
        x, y = x - x.mean(2, keepdims=True), y - y.mean(2, keepdims=True)
        slope = (y * x).sum(2, keepdims=True) / np.maximum((x**2).sum(2, keepdims=True), 1e-300)
        return np.asarray((y - slope * x).reshape(*self.outputs.shape[:2], size))
