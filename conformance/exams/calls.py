"""Puts a case to the subject, and turns its replies into a trial."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..cases.case import NOISE_COLUMN, Case
from ..cases.judge import STANDARD_ERRORS, Trial
from ..dtypes import ROUNDOFF, Array
from ..subjects.messages import Calls, Injection, Reply
from .exam import Exam, Symptom
from .results import read

# Batches are padded to one of two sizes, since JAX and the compilers pay for each new shape.
_SMALL_BATCH, _LARGE_BATCH = 32, 1024


@dataclass
class Run:
    """What came of a case. `values` is (answered rows, copies, columns)."""

    answered: Array
    values: Array
    outputs: tuple[str, ...] = ("value",)
    problems: list[tuple[Array, Reply]] = field(default_factory=list)  # with the rows of each call
    changed: set[str] = field(default_factory=set)
    result_dtypes: set[str] = field(default_factory=set)
    drawn: int = 0
    end: Symptom | None = None  # the crash or hang that cut it short


def draws_noise(exam: Exam, case: Case) -> bool:
    return "noise" in case.inputs and case.eta != 0 and not exam.names(case.op.name, "noise")


def _batches(exam: Exam, case: Case, copies: int) -> list[Array]:
    """The rows of each call."""
    keys = [case.t, case.s] if exam.part.scalar_t and "t" in case.op.others else []
    keys += [] if case.steps is None else [case.steps]
    groups = [np.arange(len(case))]
    if keys:
        order = np.lexsort(keys)
        groups = np.split(order, np.flatnonzero(np.diff(np.array(keys)[:, order]).any(0)) + 1)
    if exam.part.scalar_t or case.exact_batch or copies > 1 or "t" not in case.op.others:
        batches = groups
    else:
        chunks = [rows[i : i + _LARGE_BATCH] for rows in groups for i in range(0, len(rows), _LARGE_BATCH)]
        sizes = [_SMALL_BATCH if len(rows) <= _SMALL_BATCH else _LARGE_BATCH for rows in chunks]
        batches = [rows[np.arange(size) % len(rows)] for rows, size in zip(chunks, sizes, strict=True)]
    # A row that lands on clean data may draw nothing, and so would pass its noise on to the next.
    if draws_noise(exam, case) and not exam.part.scalar_t and np.ptp(case.inputs["noise"], axis=0).any():
        return [rows[np.argsort(case.s[rows] == 0, kind="stable")] for rows in batches]
    return batches


def arguments(exam: Exam, case: Case, rows: Array, copies: int = 1) -> dict[str, Any]:
    """What the method is given for these rows."""
    name = case.op.name
    if name == "path_terms":
        return {key: x[:, 0, 0] if key == "variances" else x[:, rows] for key, x in case.inputs.items()}
    shape = (len(rows), *exam.shape(case.shape))
    given: dict[str, Any] = {
        key: x[rows].reshape(shape) for key, x in case.inputs.items() if exam.names(name, key)
    }
    if copies > 1:
        given = {key: np.tile(x.astype(np.float32), copies) for key, x in given.items()}
    for key, levels in (("t", case.t), ("s", case.s)):
        if exam.names(name, key):
            given[key] = exam.step(int(levels[rows[0]]) if exam.part.scalar_t else levels[rows])
    if exam.names(name, "eta"):
        given["eta"] = case.eta
    if case.steps is not None:
        given["steps"] = int(case.steps[rows[0]])
    return given


def place(exam: Exam, case: Case, rows: Array) -> str:
    """Names a call in a sentence."""
    shape = (len(rows), *exam.shape(case.shape))
    return exam.where(case, rows[0]) if len(rows) == 1 else f"on a batch of shape {shape}"


def invoke(exam: Exam, case: Case, dtype: str, copies: int = 1, sign: float | None = None) -> Run:
    """Call the current instance. With a sign, the case's noise times it replaces the subject's own."""
    batches = [] if case.op.name in exam.abandoned else _batches(exam, case, copies)
    noises = [] if sign is None else [sign * case.inputs["noise"][rows] for rows in batches]
    injections = [Injection(noise, most=8 * noise.size) for noise in noises] or None
    calls = Calls(
        case.op.name,
        dtype,
        [arguments(exam, case, rows, copies) for rows in batches],
        injections,
        case.compiled,
    )
    result, values, answered = Run(np.empty(0, int), np.empty((0, copies, 0))), [], []
    for rows, reply in zip(batches, exam.driver.call(calls) if batches else [], strict=False):
        if reply.outcome == "ok":
            try:
                outputs, got = read(case, reply.result, (len(rows), *exam.shape(case.shape)), copies)
            except ValueError as error:
                reply = Reply("malformed", message=str(error))
        if reply.outcome != "ok":
            result.problems.append((rows, reply))
            if reply.fatal:  # whichever check meets it, and whatever that check makes of it
                result.end = exam.broke(case.op.name, case.id, dtype, reply, place(exam, case, rows))
            continue
        result.outputs = outputs
        result.changed |= set(reply.changed)
        result.drawn += sum(reply.draws)
        if case.op.arrays and not isinstance(reply.result, dict):
            result.result_dtypes.add(
                (reply.result[0] if isinstance(reply.result, tuple) else reply.result).dtype.name
            )
        values.append(got)
        answered.append(rows)
    if values:
        result.answered, first = np.unique(np.concatenate(answered), return_index=True)
        result.values = np.concatenate(values)[first]
    return result


def run(exam: Exam, case: Case, dtype: str, volume: int | None = None) -> tuple[Run, Trial | None]:
    """A case's trial, from as many of its rows as were answered."""
    own = draws_noise(exam, case)
    sign = exam.noise_signs.get(case.op.name) if own else None
    copies = 1
    if own and sign is None:
        case = _for_statistics(case)
        copies = max((volume or exam.driver.volume // 4) // (len(case) * case.columns), 96)
    result = invoke(exam, case, dtype, copies, sign)
    if not len(result.answered):
        return result, None
    case = case if len(result.answered) == len(case) else case.rows(result.answered)
    if copies == 1:
        return result, Trial(case, dtype, result.outputs, result.values[:, 0])
    return result, _estimated(replace(case, copies=copies), dtype, result.values)


def _for_statistics(case: Case) -> Case:
    """Averaging leaves no noise, so all noise is zero but for the column that takes the estimate of σ."""
    inputs = case.inputs | {"noise": np.zeros_like(case.inputs["noise"])}
    inputs["noise"][:, NOISE_COLUMN] = 1
    if "fraction" in inputs:
        inputs["fraction"] = np.repeat(inputs["fraction"][:, -1:], case.columns, axis=1)
    # Rounding in the two large columns would pass for noise.
    return replace(case, inputs=inputs, answers={}, quiet_columns=slice(max(case.columns - 2, 4)))


def _estimated(case: Case, dtype: str, values: Array) -> Trial:
    means, quiet = values.mean(1), values[..., case.quiet_columns]
    std = np.sqrt(quiet.var(1, ddof=1).mean(-1))
    errors = np.repeat(std[:, None] / np.sqrt(case.copies), case.columns, axis=1)
    means[:, NOISE_COLUMN], errors[:, NOISE_COLUMN] = std, error_of_std(std, quiet[0].size)
    return Trial(case, dtype, ("value",), means, np.nan_to_num(errors, posinf=0))


def error_of_std(std: Array, count: int) -> Array:
    """The standard error of an estimate of σ, allowing for the estimate itself being low."""
    return np.asarray(std / (np.sqrt(2 * count) - STANDARD_ERRORS))


def is_coarser(result: str, given: str) -> bool:
    return ROUNDOFF.get(result, 1.0) > ROUNDOFF[given]
