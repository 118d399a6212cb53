"""What a sampling method is, and the recorded history from which it predicts the next state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import Array
from ..oracle import predictions, steps
from ..oracle.arithmetic import Number, floats, log, where
from ..oracle.mutations import Mutation
from ..oracle.processes import Level
from ..oracle.tables import Tables

# Variants that several methods have, each with the words for it.
FORM = {"data": "", "noise": "in the noise form"}
CLOCK = {"log_snr": "", "sigma": "with σ as its clock"}
# How the order falls at the end. It may depend on N, so it is found for each run.
ENDINGS = {
    "full": "",
    "last": "first order in the last step",
    "taper": "lower order in the last steps",
    "last_two": "first order in the last two steps",
}
# Below this α / σ, float32 cannot tell a level from pure noise, and code puts a small α in the place of zero.
NEAR_NOISE = 2.0**-12
_NO_SIGNAL = -1e18  # stands for λ = −∞, so that a ratio of step lengths is its limit


class Past(NamedTuple):
    """Where each row of a case stands in its run. A row is one call of the model, and what follows it."""

    position: Array  # calls before it
    remaining: Array  # calls after it
    added: Array  # the weight of the noise that was seen to enter: churn acts in some steps only
    levels: Array  # (rows, depth): those of the calls before it, the latest first


class Point(NamedTuple):
    """One call of the model."""

    level: Level
    x: Number
    data: Number  # D, the estimate of x_0
    epsilon: Number


class History:
    """The calls up to the present one, in the variant's clock. Rows are steps, so all are taken at once."""

    def __init__(self, k: Tables, inputs: Mapping[str, Array], past: Past, eta: float) -> None:
        self.k, self.conventions, self.inputs, self.past, self.eta = k, k.conventions, inputs, past, eta
        self.position, self.remaining = past.position[:, None], past.remaining[:, None]
        self.draw = k.data(inputs["noise"])
        self._points: dict[int, Point] = {}

    def _on_clock(self, level: Level) -> tuple[Level, Number]:
        """With σ as the clock, x / (α + σ) is taken for data plus noise of σ / (α + σ)."""
        if self.conventions["clock"] != "sigma":
            return level, None
        return Level(0 * level.signal + 1, level.share), level.signal + level.noise

    @cached_property
    def landing(self) -> Level:
        return self._on_clock(self.k.level(self.k.s))[0]

    def result(self, x: Number) -> Number:
        scale = self._on_clock(self.k.level(self.k.s))[1]
        return x if scale is None else scale * x

    def recorded(self, lag: int | Array) -> tuple[Level, Number, Number]:
        """The level, input and output of the call `lag` before this one, which may differ by row."""
        rows, lag = np.arange(len(self.position)), np.minimum(np.ravel(lag), self.past.levels.shape[1])
        index, x, output = self.k.t, self.inputs["x_t"], self.inputs["output"]
        if lag.any():
            now = (lag == 0)[:, None]
            index = np.where(now, index, self.past.levels[rows, lag - 1, None])
            x = np.where(now, x, self.inputs["earlier_x"][lag - 1, rows])
            output = np.where(now, output, self.inputs["earlier_output"][lag - 1, rows])
        return self.k.level(index), self.k.data(x), self.given(output)

    def given(self, output: Array) -> Number:
        return (
            self.k.at("guided", self.k.data(output))
            if self.conventions.get("guided")
            else self.k.data(output)
        )

    def __getitem__(self, lag: int | Array) -> Point:
        if isinstance(lag, int) and lag in self._points:
            return self._points[lag]
        level, x, output = self.recorded(lag)
        data, epsilon = predictions.estimates(level, x, output, self.conventions)
        clip = self.conventions["clip"]
        data = steps.clipped(self.k, data, clip)
        kept = self.k.form.route != "ddim" if clip is None else self.conventions["clipped_epsilon"] == "kept"
        epsilon = epsilon if kept else (x - level.signal * data) / level.noise
        level, scale = self._on_clock(level)
        point = (
            Point(level, x, data, epsilon) if scale is None else Point(level, x / scale, data, epsilon - data)
        )
        if isinstance(lag, int):
            self._points[lag] = point
        return point

    def _log_snr(self, level: Level) -> Number:
        """Near pure noise it is a plain number, which `near_noise` may replace to show how much it
        matters.
        """
        ratio = floats(level.signal) / floats(level.noise)
        near = ratio < NEAR_NOISE
        if not near.any():
            return log(level.signal) - log(level.noise)
        plain = np.log(np.where(near, self.conventions.get("near_noise", ratio), 1)).clip(_NO_SIGNAL)
        return where(near, plain, log(where(near, 1.0, level.signal)) - log(level.noise))

    def length(self, start: Level, end: Level) -> Number:
        """h = λ′ − λ, with λ = log(α / σ). The noise form exchanges α and σ, and so the sign."""
        h = self._log_snr(end) - self._log_snr(start)
        return -h if self.conventions["form"] == "noise" else h

    def estimate(self, point: Point) -> Number:
        """What a correction is built from."""
        return point.epsilon if self.conventions["form"] == "noise" else point.data

    def weight(self, level: Level) -> Number:
        """What a correction is multiplied by."""
        return level.noise if self.conventions["form"] == "noise" else level.signal

    def order(self, most: int, lag: int = 0, to_clean: bool = False) -> Array:
        """The order of the step `lag` before this one. Unless `to_clean`, one that lands there has 1."""
        left = self.remaining + lag
        ending = {
            "full": most,
            "last": np.where(left == 0, 1, most),
            "taper": left + 1,
            "last_two": np.where(left <= 1, 1, most),
        }[self.conventions["ending"]]
        so_far: Array = (self.position + 1 - lag).clip(None, most)
        order = np.minimum(so_far, ending)
        return np.asarray(order if lag or to_clean else np.where(floats(self.landing.noise) == 0, 1, order))


def by_order(order: Array, corrections: list[Number]) -> Number:
    """Nothing at order 1, and then each of the corrections."""
    total = 0.0
    for number, correction in enumerate(corrections, 2):
        total = where(order == number, correction, total)
    return total


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    requirement: str
    predict: Callable[[History], Number]
    # By convention, each value with the words for it. The first is tried first.
    variants: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    faults: tuple[Mutation, ...] = ()
    depth: int = 0  # how many earlier calls it reads
    noisy: bool = False  # it adds noise, unless η = 0
    endings: bool = False  # its order may fall at the end
    one_call: bool = True  # of the model, in each step
    # Its formula is DDPM's, on ᾱ. Where α² + σ² is not 1, these methods give the same steps.
    otherwise: tuple[str, ...] = ()
    reads: tuple[str, ...] = ("clipped_epsilon",)  # conventions besides the prediction and the clip
