"""The model that a loop is given. It records its inputs, and answers as if it saw chosen values of x̂_0.

It takes any batch, any number of times, and gives one answer for one row. So it must work out which
rows of the run it is shown: a row that it has just seen is guidance, and new ones come in the order of
the batch.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..conventions import Conventions
from ..dtypes import CONFORMANT, DTYPES, ROUNDOFF, Array, rounded
from ..oracle.predictions import output_for
from ..oracle.processes import Level
from ..plan.runs import TARGETS, Run
from ..plan.subject import Subject
from ..subjects.messages import ModelCall

_MOST_REPEATS = 64  # of one row; guidance by many prompts needs a few dozen


class Complaint(Exception):
    """Why a loop was stopped, and the diagnosis of that, if any."""


@dataclass(eq=False)
class RecordingModel:
    subject: Subject
    run: Run
    shape: tuple[int, ...]
    joined: int  # this many rows of the batch are read as one
    known: dict[float, tuple[float, float]] = field(default_factory=dict)  # the level of each label
    labels: list[float] = field(default_factory=list)
    states: list[Array] = field(
        default_factory=list
    )  # (batch, elements), one for each call on the whole batch
    outputs: list[Array] = field(default_factory=list)
    drawn: list[int] = field(default_factory=list)  # how many numbers had been drawn before each
    dtypes: set[str] = field(default_factory=set)
    label_roundoff: float = 0.0
    guided: bool = False
    complaint: Complaint | None = None
    # A loop may take some rows through all the steps before it starts on the next: those from `_first`
    # to `_end`.
    _first: int = 0
    _end: int | None = None
    _step: int = 0
    _row: int = 0
    _repeats: int = 0
    _recent: dict[bytes, Array] = field(default_factory=dict)
    _kinds: dict[tuple[int, int], Array] = field(default_factory=dict)  # which target each element has

    @cached_property
    def _conventions(self) -> Conventions:
        return self.subject.assumed(self.run.op)

    def __call__(self, call: ModelCall) -> Array | None:
        try:
            return self._answer(call)
        except Complaint as complaint:
            self.complaint = complaint if complaint.args else None
            return None

    @property
    def unseen(self) -> int:
        """How many rows the model was not shown in every step."""
        return self.shape[0] - self._row

    def _answer(self, call: ModelCall) -> Array:
        x, told = call.x_t, np.asarray(call.t)
        if np.shape(x)[1:] != self.shape[1:] or not len(x):
            raise Complaint(
                None, f"the model is given shape {np.shape(x)}, where rows have shape {self.shape[1:]}"
            )
        label = float(told.flat[0]) if told.size else math.nan
        if not math.isfinite(label):
            raise Complaint("not-finite", f"the model is told {label} for the level of its input")
        if (told != told.flat[0]).any():
            raise Complaint(
                "wrong-label", f"the model is told {np.unique(told)[:4].tolist()} for the rows of one step"
            )
        if call.level is not None:
            self.known[label] = _level_of(call.level, label)
        kind = x.dtype.name if x.dtype.name in DTYPES else self.run.dtype
        self.dtypes.add(kind)
        self.label_roundoff = max(self.label_roundoff, ROUNDOFF.get(told.dtype.name, 0.0))
        rows = x.reshape(len(x), -1)
        if not self.labels or label != self.labels[self._step]:
            self._recent = {}
        keys = [row.tobytes() for row in rows]
        new = list(
            {key: i for i, key in reversed(list(enumerate(keys))) if key not in self._recent}.values()
        )[::-1]
        doubled = keys[: len(keys) // 2] == keys[len(keys) // 2 :]
        if new and ((len(rows) == self.shape[0] and not doubled) or not np.isfinite(rows).all()):
            new = list(range(len(rows)))  # a step may leave some rows as they were, or make them alike
        self._repeats = 0 if new else self._repeats + len(rows)
        if self._repeats > _MOST_REPEATS * self.shape[0]:
            raise Complaint(
                "bad-timesteps",
                f"it is still calling the model on one input after {_MOST_REPEATS} calls",
            )
        self.guided |= len(new) < len(rows) and bool(np.isfinite(rows).all())
        if new:
            new.sort()
            outputs = self._record(label, rows[new], kind, call.drawn)
            self._recent |= dict(zip((keys[i] for i in new), outputs, strict=True))
            if len(new) == len(rows):
                return outputs.reshape(x.shape)
        return np.array([self._recent[key] for key in keys]).reshape(x.shape)

    def _record(self, label: float, rows: Array, kind: str, drawn: int) -> Array:
        moved_on = bool(self.labels) and label != self.labels[self._step]
        if moved_on and self._end is None:
            self._end = self._row
        if self.labels and self._row == (self._end or self.shape[0]):
            self._end, self._step, self._row = self._row, self._step + 1, self._first
            if moved_on and label == self.labels[0] and self._end < self.shape[0]:
                self._first, self._row, self._end, self._step = self._end, self._end, None, 0
        if self._step == self.run.stop_after:
            raise Complaint
        if self._step > 4 * max(self.run.steps, len(self.run.schedule)) + 16:
            raise Complaint("bad-timesteps", f"it is still calling the model after {self._step} steps")
        if self._step == len(self.labels):
            self.labels.append(label)
            self.drawn.append(drawn)
            for store in (self.states, self.outputs):
                store.append(
                    np.zeros((self.shape[0], rows.shape[1]), "float64" if kind == "float64" else "float32")
                )
        places = np.arange(self._row, self._row + len(rows))
        if label != self.labels[self._step] or places[-1] >= (self._end or self.shape[0]):
            if self.guided:
                raise Complaint("wrong-noise", "rows of the batch start from the same noise")
            raise Complaint(None, f"in call {self._step + 1} the model is shown other rows than in the first")
        level = self._level(label)
        targets = self.run.targets(self._step, float(level.noise / level.signal), ROUNDOFF[kind] > CONFORMANT)
        if (span := (self._row, len(places))) not in self._kinds:
            elements = (places % self.joined)[:, None] * rows.shape[1] + np.arange(rows.shape[1])
            self._kinds[span] = (places // self.joined % 2)[:, None] * TARGETS + elements % TARGETS
        aimed = targets.take(self._kinds[span])
        outputs = output_for(level, rows.astype(np.float64), aimed, self._conventions)
        outputs = rounded(np.where(np.isfinite(outputs), outputs, aimed), kind)
        self.states[self._step][places[0] : places[-1] + 1] = rows
        self.outputs[self._step][places[0] : places[-1] + 1] = outputs
        self._row += len(rows)
        return outputs

    def _level(self, label: float) -> Level:
        """Near enough to aim by. Outputs are recorded as they are, so nothing rests on it."""
        if "noise_level" in self.subject.methods:
            return Level(*np.array(self.known.get(label, (0.7, 0.7))))
        table = self.run.schedule.alpha_bar
        step = min(max(label + 1 - self.subject.first_step, 1), len(table) - 1)
        alpha_bar = min(max(table[int(step)] + step % 1 * (table[math.ceil(step)] - table[int(step)]), 0), 1)
        return Level(np.sqrt(alpha_bar), np.sqrt(1 - alpha_bar))


def _level_of(result: object, label: float) -> tuple[float, float]:
    """The first entries of what `noise_level` returned."""
    if not isinstance(result, tuple) or len(result) != 2 or not all(np.size(each) for each in result):
        raise Complaint("contract", "noise_level must return a pair (α, σ)")
    signal, noise = (float(np.ravel(each)[0]) for each in result)
    if not (signal >= -1e-6 and noise >= -1e-6 and 0 < signal + noise < math.inf):
        raise Complaint(
            "contract",
            f"the model is told {label:g}, for which noise_level gives α = {signal:g} and σ = {noise:g}",
        )
    return max(signal, 0.0), max(noise, 0.0)


def levels_of(result: object, labels: list[float]) -> dict[float, tuple[float, float]]:
    """What `noise_level` returned for several labels."""
    if not isinstance(result, tuple) or {np.size(each) for each in result} - {1, len(labels)}:
        raise Complaint("contract", "noise_level must return a pair (α, σ), with an entry for each label")
    pairs = zip(*(np.broadcast_to(np.ravel(each), len(labels)) for each in result), strict=True)
    return {label: _level_of(pair, label) for label, pair in zip(labels, pairs, strict=True)}
