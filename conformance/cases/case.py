"""A case: rows of inputs to one operation on one schedule, and the oracle's answers to them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array
from ..ops import OPS, Op
from ..oracle import steps
from ..oracle.arithmetic import Number, where
from ..oracle.expect import Golden, expect
from ..oracle.tables import FORMS, Form, PlainTables, Schedule, Tables

# An image of 12 numbers. In a step, the first three columns are basis inputs, so that they show its weights.
SHAPE = (2, 2, 3)
NOISE_COLUMN = 2


@dataclass(eq=False)
class Case:
    id: str
    op: Op
    schedule: Schedule
    t: Array  # levels, one a row: 1..T, with 0 for clean data
    s: Array
    inputs: dict[str, Array]  # each is (..., rows, columns)
    eta: float | None = None
    shape: tuple[int, ...] = SHAPE  # of a row, as the subject sees it
    purpose: str = ""
    requires: dict[str, list[Any]] = field(default_factory=dict)  # conventions without which it is undefined
    steps: Array | None = None  # the N of the list that each row comes from
    exact_batch: bool = False  # the batch size is the point of the case, so it is not padded
    compiled: bool = False  # the method is called under its framework's compiler
    copies: int = 1  # see `Tables.copies`
    quiet_columns: slice = field(
        default_factory=lambda: slice(None)
    )  # those that an estimate of σ comes from
    answers: dict[str, dict[str, Golden]] = field(default_factory=dict)  # by `key(conventions)`

    def __len__(self) -> int:
        return len(self.t)

    @property
    def columns(self) -> int:
        return math.prod(self.shape)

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

    def rows(self, index: Array) -> Case:
        return replace(
            self,
            t=self.t[index],
            s=self.s[index],
            inputs={name: values[..., index, :] for name, values in self.inputs.items()},
            steps=None if self.steps is None else self.steps[index],
            answers={
                key: {name: golden.rows(index) for name, golden in outputs.items()}
                for key, outputs in self.answers.items()
            },
        )

    def formula(self, conventions: Conventions) -> Op:
        """The operation whose formula gives the answer."""
        if self.op.name != "sample":
            return self.op
        ancestral = conventions["sampler"] == "ddpm" and self.eta in (None, 1.0)
        return OPS["ddpm_step" if ancestral else "ddim_step"]

    def relevant(self, conventions: Conventions) -> Conventions:
        """The conventions that bear on this case's answer."""
        keys = list(self.formula(conventions).conventions)
        if self.op.name == "sample":
            keys += ["final_clip", *(["sampler"] if self.eta in (None, 1.0) else [])]
        bounds = conventions["elbo_clip" if self.op.name == "vlb_term" else "clip"]
        decodes = bool((self.s == 0).any())
        bins = decodes and conventions["decoder"] == "8bit"
        min_snr = conventions["weighting"] == "min_snr"
        matters = {
            "clipped_epsilon": bounds is not None,
            "dynamic_quantile": bounds == "dynamic",
            "dynamic_max": bounds == "dynamic",
            "eta": self.eta not in (None, 0.0, 1.0),
            "decoder": decodes,
            "decoder_variance": decodes and conventions["variance"] != "learned",
            "cdf": bins,
            "bin_floor": bins,
            "snr_gamma": min_snr,
            "variance": not (min_snr and self.op.name == "loss_weight"),
        }
        return {key: conventions[key] for key in keys if matters.get(key, True)}

    def tables(self, kind: type[Tables], conventions: Conventions, form: Form) -> Tables:
        t, s = self.t[..., None], self.s[..., None]
        if (
            conventions["final_alpha_bar"] == "first"
            and "final_alpha_bar" in self.formula(conventions).conventions
        ):
            t, s = np.maximum(t, 1), np.maximum(s, 1)
        k = kind(self.schedule, t, s, conventions, form)
        k.copies = self.copies
        return k

    def evaluate(self, k: Tables) -> dict[str, Number]:
        """The outputs by name; a lone output is "value"."""
        op = self.formula(k.conventions)
        arguments = {name: k.data(self.inputs[name]) for name in op.arrays if name in self.inputs}
        if "variances" in arguments:
            arguments["variances"] = arguments["variances"][:, :1]
        if "eta" in op.others:
            arguments["eta"] = self.eta or 0.0
        result = op.formula(k, **arguments)
        if self.op.name == "sample" and k.conventions["final_clip"] is not None:
            result = where(
                self.s[..., None] == 0, steps.clipped(k, result, k.conventions["final_clip"]), result
            )
        return result if isinstance(result, dict) else {"value": result}

    def plain(self, conventions: Conventions) -> Array:
        """The outputs side by side, in plain floats: twenty times faster than `golden`, with no budget."""
        return side_by_side(self.evaluate(self.tables(PlainTables, conventions, FORMS[0])), self.t.shape[-1:])

    def golden(self, conventions: Conventions) -> dict[str, Golden]:
        """From the golden vectors where they hold these conventions, and from the live oracle otherwise."""
        name = key(self.relevant(conventions))
        if name not in self.answers:
            self.answers[name] = expect(
                lambda kind, form: self.evaluate(self.tables(kind, conventions, form))
            )
        return self.answers[name]


def key(conventions: Conventions) -> str:
    return ",".join(f"{name}={conventions[name]}" for name in sorted(conventions))


def spread(rows: Array, count: int) -> Array:
    """Up to `count` of the rows, evenly spaced."""
    return np.asarray(rows[np.unique(np.linspace(0, len(rows) - 1, min(len(rows), count)).astype(int))])


def side_by_side(outputs: dict[str, Array], leading: tuple[int, ...]) -> Array:
    """Outputs as one array, whose axes before the columns are at least `leading`."""
    leading = np.broadcast_shapes(leading, *(np.shape(x)[:-1] for x in outputs.values()))
    return np.concatenate([np.broadcast_to(x, (*leading, x.shape[-1])) for x in outputs.values()], -1)
