"""A case: rows of inputs to one operation on one schedule, and the oracle's answers to them."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from ..conventions import DEFAULTS, Conventions
from ..dtypes import CONFORMANT, Array
from ..methods import METHODS
from ..methods.method import NEAR_NOISE, History, Past
from ..ops import Op
from ..oracle import steps
from ..oracle.arithmetic import Number, where
from ..oracle.expect import Golden, expect
from ..oracle.processes import Process
from ..oracle.tables import FORMS, ClampedTables, Form, Tables

# An image of 12 numbers. In a step, the first three columns are basis inputs, so that they show its weights.
SHAPE = (2, 2, 3)
NOISE_COLUMN = 2
# The first columns of a step are so small that no clipping reaches them.
SMALL_COLUMNS = 4
_MOST_ROWS = 2**13  # that the oracle takes at once, since a budget needs dozens of arrays


class Tag(Enum):
    """What a case is for, or how it is put to the subject."""

    EVERY_STEP = auto()  # single steps from all the levels of its schedule
    DECODER = auto()  # L_0, near the mean and in the tails
    RANK = auto()  # mixed steps, in a batch as long as the last axis
    FEW_STEPS = auto()  # a batch of one, or one whose rows all take the first step
    EXACT_BATCH = auto()  # the batch size is the point, so it is not padded
    ALONE = auto()  # each row gets a call of its own
    OWN_NOISE = auto()  # an optional `noise` is left out
    UNDEFINED = auto()  # the spec gives no value, but it must be finite
    COMPILED = auto()  # under its framework's compiler
    LARGE_TARGETS = auto()  # a loop whose x̂_0 lifts a wrong weight far above its noise
    REAL_DRAWS = auto()  # a loop that keeps its own noise
    DRAWN_AHEAD = auto()  # a loop that was seen to draw the noise of its steps before the first


@dataclass(frozen=True, eq=False)
class Case:
    id: str
    op: Op
    schedule: Process
    t: Array  # levels, one a row: 1..T, with 0 for clean data
    s: Array
    inputs: dict[str, Array]  # each is (..., rows, columns)
    eta: float | None = None
    shape: tuple[int, ...] = SHAPE  # of a row, as the subject sees it
    purpose: str = ""
    requires: dict[str, list[Any]] = field(default_factory=dict)  # conventions without which it is undefined
    steps: Array | None = None  # the N of the list that each row comes from
    tags: frozenset[Tag] = frozenset()
    edition: int = 2  # that in which it last changed
    copies: int = 1  # see `Tables.copies`
    past: Past | None = None  # in a loop
    settings: Conventions = field(default_factory=dict)  # those of a loop that may differ between its runs
    certified: bool = True  # its values need ball arithmetic
    known: dict[str, dict[str, Golden]] = field(default_factory=dict)  # the oracle's, by `key(conventions)`

    def __len__(self) -> int:
        return len(self.t)

    @property
    def columns(self) -> int:
        return math.prod(self.shape)

    @property
    def last(self) -> Array:
        """Marks the steps whose result is a sample."""
        return np.asarray(self.s == 0 if self.past is None else self.past.remaining == 0)

    @property
    def noisy(self) -> Array:
        """Marks the rows that may add noise: all but the steps that land on clean data."""
        return (self.s > 0) | (not self.op.is_step)

    @property
    def most_noise(self) -> Array:
        """For each row, the largest σ of any convention: that of the forward process over the move."""
        alpha_bar = self.schedule.alpha_bar
        start = 1.0 if self.op.name == "q_sample" else alpha_bar[self.s]
        return np.asarray(np.sqrt(abs(1 - alpha_bar[self.t] / start)))

    def tagged(self, suffix: str, *tags: Tag, **changes: Any) -> Case:
        return replace(self, id=self.id + suffix, tags=self.tags | set(tags), **changes)

    def given(self, **inputs: Array) -> Case:
        return replace(self, inputs=self.inputs | inputs, known={})

    def rows(self, index: Array) -> Case:
        return replace(
            self,
            t=self.t[index],
            s=self.s[index],
            inputs={name: values[..., index, :] for name, values in self.inputs.items()},
            steps=None if self.steps is None else self.steps[index],
            past=None if self.past is None else Past(*(part[index] for part in self.past)),
            known={
                key: {name: golden.rows(index) for name, golden in outputs.items()}
                for key, outputs in self.known.items()
            },
        )

    def first_columns(self, count: int) -> Case:
        inputs = {name: x[..., :count] for name, x in self.inputs.items()}
        return replace(self, inputs=inputs, shape=(count,), known={})

    def relevant(self, conventions: Conventions) -> Conventions:
        """The conventions that bear on this case's answer."""
        keys = list(self.op.conventions)
        if self.past is not None:
            method = METHODS[conventions["sampler"]]
            keys += ["sampler", *method.variants, *method.reads]
            keys += ["sigma_data"] if conventions["prediction"] in ("edm", "negative_edm") else []
            keys += ["sigma_min"] if conventions["sigma_min"] else []
        bounds = conventions["elbo_clip" if self.op.name == "vlb_term" else "clip"]
        decodes = bool((self.s == 0).any())
        bins = decodes and conventions["decoder"] == "8bit"
        weighting = conventions["weighting"]
        matters = {
            "clipped_epsilon": bounds is not None,
            "dynamic_quantile": bounds == "dynamic",
            "dynamic_max": bounds == "dynamic",
            "eta": self.eta not in (None, 0.0, 1.0),
            "decoder": decodes,
            "decoder_variance": decodes and conventions["variance"] != "learned",
            "cdf": bins,
            "bin_floor": bins,
            # The golden vectors leave it out, so it counts only where it was declared.
            "data_range": bins and conventions["data_range"] is not DEFAULTS["data_range"],
            "snr_gamma": weighting == "min_snr",
            "variance": (weighting == "elbo" or self.op.name != "loss_weight")
            and (self.past is None or conventions["sampler"] == "ddpm"),
        }
        return {key: conventions[key] for key in keys if matters.get(key, True)}

    def tables(self, kind: type[Tables], conventions: Conventions, form: Form) -> Tables:
        t, s = self.t[..., None], self.s[..., None]
        if conventions["final_alpha_bar"] == "first" and "final_alpha_bar" in self.op.conventions:
            t, s = np.maximum(t, 1), np.maximum(s, 1)
        k = kind(self.schedule, t, s, conventions | self.settings, form)
        k.copies = self.copies
        return k

    def evaluate(self, k: Tables) -> dict[str, Number]:
        """The outputs by name; a lone output is "value"."""
        if self.past is not None:
            history = History(k, self.inputs, self.past, self.eta or 0.0)
            result = history.result(METHODS[k.conventions["sampler"]].predict(history))
            if k.conventions["final_clip"] is not None:
                result = where(
                    self.last[:, None], steps.clipped(k, result, k.conventions["final_clip"]), result
                )
            return {"value": result}
        arguments = {name: k.data(self.inputs[name]) for name in self.op.arrays if name in self.inputs}
        if "variances" in arguments:
            arguments["variances"] = arguments["variances"][:, :1]
        if "eta" in self.op.others:
            arguments["eta"] = self.eta or 0.0
        result = self.op.formula(k, **arguments)
        return result if isinstance(result, dict) else {"value": result}

    def floats(self, conventions: Conventions) -> Array:
        """The outputs side by side, in plain floats: twenty times faster than `golden`, with no budget."""
        return side_by_side(
            self.evaluate(self.tables(ClampedTables, conventions, FORMS[0])), self.t.shape[-1:]
        )

    def golden(self, conventions: Conventions) -> dict[str, Golden]:
        """From the golden vectors where they hold these conventions, and from the live oracle otherwise."""
        name = key(self.relevant(conventions))
        if name not in self.known and len(self) > _MOST_ROWS:
            chunks = np.array_split(np.arange(len(self)), -(-len(self) // _MOST_ROWS))
            parts = [self.rows(rows).golden(conventions) for rows in chunks]
            self.known[name] = {output: Golden.joined([x[output] for x in parts]) for output in parts[0]}
        if name not in self.known:
            self.known[name] = expect(
                lambda kind, form: self.evaluate(self.tables(kind, conventions, form)),
                certified=self.certified,
            )
            if (
                self.past is not None
                and self.past.levels.size
                and self.schedule.alpha_bar[-1] < NEAR_NOISE**2
            ):
                value = self.known[name]["value"]
                with np.errstate(all="ignore"):
                    ends = [self.floats(conventions | {"near_noise": each}) for each in (0.0, NEAR_NOISE)]
                    spread = np.nan_to_num(abs(np.array(ends) - value.want), nan=np.inf).max(0)
                    value.table_scale = value.table_scale + spread / CONFORMANT
        return self.known[name]


def key(conventions: Conventions) -> str:
    return ",".join(f"{name}={conventions[name]}" for name in sorted(conventions))


def evenly(rows: Array, count: int) -> Array:
    """Up to `count` of the rows, evenly spaced."""
    return np.asarray(rows[np.unique(np.linspace(0, len(rows) - 1, min(len(rows), count)).astype(int))])


def side_by_side(outputs: dict[str, Array], leading: tuple[int, ...]) -> Array:
    """Outputs as one array, whose axes before the columns are at least `leading`."""
    leading = np.broadcast_shapes(leading, *(np.shape(x)[:-1] for x in outputs.values()))
    return np.concatenate([np.broadcast_to(x, (*leading, x.shape[-1])) for x in outputs.values()], -1)
