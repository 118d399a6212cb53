"""A model that records its inputs and chooses its outputs, which turns a whole loop into single steps."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..cases.case import NOISE_COLUMN, SHAPE, Case
from ..cases.inputs import output_for, random_for
from ..cases.judge import Trial
from ..cases.plan import FURTHER
from ..dtypes import CONFORMANT, DTYPES, ROUNDOFF, Array, exact_in_all, rounded
from ..ops import OPS
from ..oracle.tables import Schedule
from ..subjects.messages import ModelCall
from .calls import error_of_std

ROWS = 2
# Without clipping, ε = 0 lets x grow by 1 / √ᾱ_T. This is small enough to stay below 1 all the same.
SMALL = 2.0**-18
# The x̂_0 that the model aims at. The last two show clipping.
_TARGETS = np.array([0.0, 0.25, -0.5, 0.75, 2.5, -6.0])
# Ends the name of a run with large targets, which lift a wrong weight far above noise that is not replaced.
LOUD = "-loud" + FURTHER
# A steady target makes x_t large, and one that changes its sign in each step makes the output large.
_LOUD_TARGETS = np.array([[0.0, 0.25, -0.5, -48, 256, 192], [0.0, 0.25, -0.5, -48, 256, -192]])


def _patterns() -> tuple[Array, Array, Array]:
    """The start, outputs and noise of a loop whose draws are replaced. The first columns are a basis."""
    patterns = exact_in_all(
        random_for("loop").uniform(0.25, 1, (3, ROWS, 12)) * np.resize([1, 1, 1, -1, 1], 12)
    )
    patterns[..., :3] *= np.eye(3)[:, None]
    patterns[..., :6] *= SMALL
    return patterns[0], patterns[1], patterns[2]


START, _OUTPUT, NOISE = _patterns()


@dataclass(eq=False)
class Recording:
    """One run of a loop. `copies` elements share each target, or 1 if the draws are replaced."""

    name: str
    schedule: Schedule
    count: int
    eta: float | None
    prediction: str
    first_step: int
    shape: tuple[int, ...]
    copies: int = 1
    sign: float = 1.0
    dtype: str = "float32"
    stop_after: int | None = None  # this many calls of the model
    states: list[Array] = field(default_factory=list)  # (ROWS, elements): each x_t, and then the result
    outputs: list[Array] = field(default_factory=list)
    labels: list[float] = field(default_factory=list)  # as levels
    seen_dtypes: set[str] = field(default_factory=set)
    complaint: tuple[str | None, str] | None = None  # why it was stopped, with a diagnosis

    def _targets(self, kind: str) -> Array:
        loud = self.name.endswith(LOUD) and ROUNDOFF[kind] <= CONFORMANT  # 16 bits would overflow
        pattern = _LOUD_TARGETS[len(self.labels) % 2] if loud else _TARGETS
        targets = np.tile(pattern, (ROWS, math.prod(self.shape[1:]) // len(pattern)))
        # Rows that are judged apart differ in size, which shows a threshold that is taken over the batch.
        return targets * [[1], [0.25]] if loud and self.copies == 1 else targets

    def __call__(self, call: ModelCall) -> Array | None:
        told = sorted(set(np.asarray(call.t, dtype=np.float64).ravel().tolist()))
        if getattr(call.x_t, "shape", None) != self.shape:
            self.complaint = None, f"the model is given shape {np.shape(call.x_t)}, not {self.shape}"
        elif len(told) != 1 or not math.isfinite(told[0]):
            self.complaint = "wrong-label", f"the model is told {told} for the rows of one step"
        elif len(self.labels) > 2 * len(self.schedule) + 8:
            self.complaint = "bad-timesteps", f"it is still calling the model after {len(self.labels)} steps"
        if self.complaint or len(self.labels) == self.stop_after:
            return None
        x = call.x_t.astype(np.float64).reshape(ROWS, -1)
        self.labels.append(float(told[0]) + 1 - self.first_step)
        alpha_bar = self.schedule.alpha_bar[int(min(max(self.labels[-1], 1), len(self.schedule)))]
        kind = call.x_t.dtype.name if call.x_t.dtype.name in DTYPES else self.dtype
        aimed = output_for(self._targets(kind), x, np.clip(alpha_bar, 0, 1 - 1e-12), self.prediction).copy()
        if self.copies == 1:
            aimed[:, :6] = _OUTPUT[:, :6]
        self.seen_dtypes.add(kind)
        self.states.append(x)
        self.outputs.append(rounded(np.where(np.isfinite(aimed), aimed, 0), kind))
        return self.outputs[-1].reshape(self.shape)

    def start_scale(self) -> float | None:
        """What the loop multiplied the replaced start by, or None if it did not start from it."""
        scale = float(np.median(self.states[0][:, 6:] / START[:, 6:]))
        tolerance = 4 * max(ROUNDOFF[kind] for kind in (*self.seen_dtypes, "float32"))
        return scale if scale and np.allclose(self.states[0], scale * START, tolerance, SMALL / 32) else None

    def _case(self, levels: Array, inputs: dict[str, Array], rows: int, **options: object) -> Case:
        t, s = np.repeat(levels, rows), np.repeat(np.append(levels[1:], 0), rows)
        steps = np.full(len(t), self.count)
        return Case(self.name, OPS["sample"], self.schedule, t, s, inputs, self.eta, steps=steps, **options)  # type: ignore[arg-type]

    def trial(self, levels: Array, valid: bool = True) -> Trial:
        """The steps as rows, taking the loop to have passed through these levels.

        Of a list that is not valid, only the steps from one real level down to another can be judged.
        """
        real = (levels == np.round(levels)) & (levels >= 1) & (levels <= len(self.schedule))
        levels = np.where(real, levels, 0).astype(np.int64)
        x, outputs = np.array(self.states), np.array(self.outputs)
        if self.copies > 1:
            trial = self._condensed(levels, x, outputs)
        else:
            noise = np.tile(self.sign * NOISE, (len(levels), 1))
            inputs = {"x_t": x[:-1].reshape(-1, 12), "output": outputs.reshape(-1, 12), "noise": noise}
            trial = Trial(
                self._case(levels, inputs, ROWS, shape=SHAPE), self.dtype, ("value",), x[1:].reshape(-1, 12)
            )
        case = trial.case
        # Once a step has gone wrong, the inputs of those after it are no fair test.
        usable = (abs(case.inputs["x_t"]) < 1e4).all(1) & (valid | ((case.t > case.s) & (case.s > 0)))
        if self.prediction == "epsilon":
            usable &= self.schedule.beta[case.t] < 1
        return trial.rows(np.flatnonzero(usable))

    def _grouped(self, values: Array) -> Array:
        """(steps, ROWS, elements) as (steps, targets, all that share the target)."""
        return values.reshape(len(values), -1, len(_TARGETS)).swapaxes(1, 2)

    @cached_property
    def residuals(self) -> Array:
        """Each step's noise, (steps, ROWS, elements). For one target, the mean is affine in x_t."""
        x = self._grouped(np.array(self.states))
        x = x - x.mean(-1, keepdims=True)
        slope = (x[1:] * x[:-1]).sum(-1, keepdims=True) / np.maximum(
            (x[:-1] ** 2).sum(-1, keepdims=True), 1e-300
        )
        return np.asarray((x[1:] - slope * x[:-1]).swapaxes(1, 2).reshape(len(slope), ROWS, -1))

    @property
    def noisy_steps(self) -> Array:
        """Marks those whose noise stands clear of rounding."""
        floor = 256 * ROUNDOFF[self.dtype] * abs(np.array(self.states[1:])).max((1, 2))
        return np.asarray(self.residuals.std((1, 2)) > np.maximum(floor, 1e-4))

    def _condensed(self, levels: Array, x: Array, outputs: Array) -> Trial:
        """Average the lower and the upper half in x_t of each target's elements, and add a column for σ."""
        order = np.argsort(self._grouped(x[:-1]), axis=-1)

        def columns(values: Array, at_noise: Array | float) -> Array:
            halves = np.take_along_axis(self._grouped(values), order, -1).reshape(
                len(values), 2 * len(_TARGETS), -1
            )
            return np.insert(np.asarray(halves.mean(-1)), NOISE_COLUMN, at_noise, axis=1)

        freedom = x[0].size - 2 * len(_TARGETS)
        std = np.sqrt((self.residuals**2).sum((1, 2)) / freedom)
        inputs = {"x_t": columns(x[:-1], 0), "output": columns(outputs, 0), "noise": columns(0 * outputs, 1)}
        errors = np.repeat(std[:, None] / np.sqrt(self.copies / 2), inputs["noise"].shape[1], axis=1)
        errors[:, NOISE_COLUMN] = error_of_std(std, freedom)
        case = self._case(levels, inputs, 1, shape=errors.shape[1:], copies=self.copies)
        return Trial(case, self.dtype, ("value",), columns(x[1:], std), np.nan_to_num(errors, posinf=0))
