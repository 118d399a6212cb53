"""Puts a case to the subject, and turns its replies into answers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..compare.comparison import Answers, quiet_columns
from ..compare.statistics import error_of_std
from ..dtypes import Array
from ..plan.case import NOISE_COLUMN, Case, Tag
from ..plan.subject import Subject
from ..subjects.messages import Calls, Injection, Reply
from .results import read
from .session import Session

# Batches are padded to one of two sizes, since JAX and the compilers pay for each new shape.
_SMALL_BATCH, _LARGE_BATCH = 32, 1024


@dataclass(frozen=True, eq=False)
class Called:
    """What came of a case in one dtype. `values` is (answered rows, copies, columns)."""

    case: Case
    dtype: str
    answered: Array
    values: Array
    outputs: tuple[str, ...]
    problems: list[tuple[Array, Reply]]  # with the rows of each call
    changed: set[str]
    result_dtypes: set[str]
    drawn: int
    sign: float | None

    @property
    def op(self) -> str:
        return self.case.op.name

    def answers(self) -> Answers | None:
        """From as many rows as were answered. Of many copies, the means, and σ in the noise's column."""
        if not len(self.answered):
            return None
        case = self.case if len(self.answered) == len(self.case) else self.case.rows(self.answered)
        if case.copies == 1:
            return Answers(case, self.dtype, self.outputs, self.values[:, 0], sign=self.sign)
        means, quiet = self.values.mean(1), self.values[..., quiet_columns(case)]
        std = np.sqrt(quiet.var(1, ddof=1).mean(-1))
        errors = np.repeat(std[:, None] / np.sqrt(case.copies), case.columns, axis=1)
        means[:, NOISE_COLUMN], errors[:, NOISE_COLUMN] = std, error_of_std(std, quiet[0].size)
        return Answers(case, self.dtype, self.outputs, means, np.nan_to_num(errors, posinf=0))


def batches(subject: Subject, case: Case) -> list[Array]:
    """The rows of each call."""
    keys = [case.t, case.s] if subject.scalar_t and "t" in case.op.others else []
    keys += [] if case.steps is None else [case.steps]
    keys += [np.arange(len(case))] * (Tag.ALONE in case.tags)
    found = [np.arange(len(case))]
    if keys:
        order = np.lexsort(keys)
        found = np.split(order, np.flatnonzero(np.diff(np.array(keys)[:, order]).any(0)) + 1)
    if not (subject.scalar_t or Tag.EXACT_BATCH in case.tags or case.copies > 1 or "t" not in case.op.others):
        chunks = [rows[i : i + _LARGE_BATCH] for rows in found for i in range(0, len(rows), _LARGE_BATCH)]
        found = [
            np.resize(rows, _SMALL_BATCH if len(rows) <= _SMALL_BATCH else _LARGE_BATCH) for rows in chunks
        ]
    # A row that lands on clean data may draw nothing, and so would pass its noise on to the next.
    if subject.draws_noise(case) and not subject.scalar_t and np.ptp(case.inputs["noise"], axis=0).any():
        return [rows[np.argsort(case.s[rows] == 0, kind="stable")] for rows in found]
    return found


def arguments(subject: Subject, case: Case, rows: Array, copies: int = 1) -> dict[str, Any]:
    """What the method is given for these rows."""
    name = case.op.name
    if name == "path_terms":
        return {key: x[:, 0, 0] if key == "variances" else x[:, rows] for key, x in case.inputs.items()}
    shape = (len(rows), *subject.shape(case.shape))
    named = [
        key
        for key in case.inputs
        if subject.names(name, key) and (key != "noise" or Tag.OWN_NOISE not in case.tags)
    ]
    given: dict[str, Any] = {key: case.inputs[key][rows].reshape(shape) for key in named}
    if copies > 1:
        given = {key: np.tile(x.astype(np.float32), copies) for key, x in given.items()}
    for key, levels in (("t", case.t), ("s", case.s)):
        if subject.names(name, key):
            given[key] = subject.step(int(levels[rows[0]]) if subject.scalar_t else levels[rows])
    if subject.names(name, "eta"):
        given["eta"] = case.eta
    if case.steps is not None:
        given["steps"] = int(case.steps[rows[0]])
    return given


def place(subject: Subject, case: Case, rows: Array) -> str:
    """Names a call in a sentence."""
    shape = (len(rows), *subject.shape(case.shape))
    return subject.where(case, rows[0]) if len(rows) == 1 else f"on a batch of shape {shape}"


def invoke(session: Session, case: Case, dtype: str, sign: float | None = None) -> Called:
    """Call the current instance. With a sign, the case's noise times it replaces the subject's own."""
    subject, copies = session.subject, case.copies
    groups = batches(subject, case)
    noises = [] if sign is None else [sign * case.inputs["noise"][rows] for rows in groups]
    calls = Calls(
        case.op.name,
        dtype,
        [arguments(subject, case, rows, copies) for rows in groups],
        [Injection(noise, most=8 * noise.size) for noise in noises] or None,
        Tag.COMPILED in case.tags,
    )
    where = place(subject, case, groups[0]) if len(groups) == 1 else f"on the {case.schedule.name} schedule"
    outputs: tuple[str, ...] = ("value",)
    problems, good, values = [], [], []
    for rows, reply in zip(groups, session.call(calls, case.id, where), strict=False):
        try:
            if reply.outcome == "ok":
                outputs, got = read(case, reply.result, (len(rows), *subject.shape(case.shape)), copies)
                good.append((rows, reply))
                values.append(got)
            else:
                problems.append((rows, reply))
        except ValueError as error:
            problems.append((rows, Reply("malformed", message=str(error))))
    answered, first = np.unique(
        np.concatenate([np.empty(0, int), *(rows for rows, _ in good)]), return_index=True
    )
    results = [reply.result for _, reply in good if case.op.arrays and not isinstance(reply.result, dict)]
    return Called(
        *(case, dtype, answered, np.concatenate(values)[first] if values else np.empty(0), outputs, problems),
        {each for _, reply in good for each in reply.changed},
        {(each[0] if isinstance(each, tuple) else each).dtype.name for each in results},
        sum(reply.drawn for _, reply in good),
        sign,
    )


def ask(session: Session, case: Case, dtype: str, sign: float | None, volume: int | None = None) -> Called:
    """Where the subject draws noise that cannot be replaced, each row is asked in many copies."""
    if not session.subject.draws_noise(case):
        return invoke(session, case, dtype)
    if sign is not None:
        return invoke(session, case, dtype, sign)
    # Averaging leaves no noise, so all noise is zero but for the column that takes the estimate of σ.
    inputs = {"noise": np.zeros_like(case.inputs["noise"]) + (np.arange(case.columns) == NOISE_COLUMN)}
    if "fraction" in case.inputs:
        inputs["fraction"] = np.repeat(case.inputs["fraction"][:, -1:], case.columns, axis=1)
    copies = max((volume or session.driver.volume // 4) // (len(case) * case.columns), 96)
    return invoke(session, replace(case.given(**inputs), copies=copies), dtype)
