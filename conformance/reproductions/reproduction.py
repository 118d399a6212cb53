"""Writes a short script that fails while a fault is there. A known library's needs only that library."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..cases.case import Case
from ..cases.judge import STANDARD_ERRORS, Judgement, Trial
from ..dtypes import Array
from ..exams.exam import Exam
from ..exams.recording import LOUD, SMALL
from ..oracle.tables import Schedule
from .scripts import array, assertion, call, case_call, for_command, preamble

_COPIES = 1_000_000


def of_call(exam: Exam, case: Case, dtype: str, rows: Array) -> str:
    """For a call that raises, or returns something unusable."""
    rows = np.array(list(dict.fromkeys(rows.tolist())))
    ends = rows[np.argsort(case.t[rows])[[0, -1]]]
    rows = rows if len(rows) <= 4 else np.array([*ends, *rows[:3]])
    if exam.command:
        return for_command(exam, case, dtype, rows, "there should be a result")
    if case.op.name == "path_terms" and len(case.schedule) > 12:
        return ""
    shape = (len(rows),) if case.op.per_row else (len(rows), *exam.shape(case.shape))
    result = (
        "got[0]"
        if case.op.name == "q_posterior"
        else "next(iter(got.values()))"
        if case.op.name == "path_terms"
        else "got"
    )
    check = f"assert tuple({result}.shape) == {shape}, {result}.shape"
    return "\n".join(
        [*preamble(exam, case.schedule, dtype), *case_call(exam, case, dtype, rows, None), check]
    )


def is_plain(trial: Trial) -> bool:
    """Whether its failures show exactly, and in a loop with the small inputs that a script gives it."""
    return trial.standard_error is None and not trial.case.id.endswith(LOUD)


def of_value(
    exam: Exam,
    judgement: Judgement,
    row: int,
    column: int,
    diagnosis: str | None,
    earlier: Sequence[tuple[Case, str]] = (),
) -> str:
    trial, case = judgement.trial, judgement.trial.case
    want, allowed = float(judgement.want[row, column]), float(judgement.allowed[row, column])
    output = trial.output_at(column)
    rows = np.array([row])
    if diagnosis in ("wrong-broadcast", "wrong-noise"):  # it takes a batch to show it
        rows = (
            np.arange(len(case))
            if len(case) <= 4
            else np.array([*np.argsort(abs(case.t - case.t[row]))[-2:], row])
        )
    place = int(np.flatnonzero(rows == row)[-1])
    if case.op.name == "sample":
        return _of_loop(exam, judgement, row) if is_plain(trial) and not exam.command else ""
    if exam.command:
        return for_command(
            exam,
            case,
            trial.dtype,
            rows,
            f"the {output} at row {place}, element {column % case.columns} "
            f"should be {want!r} ± {allowed:.3g}",
        )
    if case.op.name == "path_terms" and len(case.schedule) > 12:
        return ""
    lines = preamble(exam, case.schedule, trial.dtype)
    if case.op.name not in exam.part.methods:
        return "\n".join(
            [
                *lines,
                *assertion(
                    f"float({_table(exam, case.op.name)}[{row - len(case)}])", repr(want), f"{allowed:.3g}"
                ),
            ]
        )
    for other, dtype in earlier:
        lines += case_call(exam, other, dtype, np.array([0]), 0)
    whole = case.op.per_row or len(rows) > 1 or judgement.conventions["clip"] == "dynamic"
    result = {"value": "got", "mean": "got[0]", "variance": "got[1]"}.get(output, f"got[{output!r}]")
    numbers = (
        f"np.ravel({result}.tolist())"
        if exam.part.framework == "torch"
        else f"np.ravel({result}).astype(float)"
    )
    if trial.standard_error is not None:
        lines += case_call(exam, case, trial.dtype, rows[-1:], column, _COPIES)
        statistic = "std" if case.inputs["noise"][row, column] else "mean"
        chance = STANDARD_ERRORS * (trial.standard_error[row, column] - trial.got[row, 2] / _COPIES**0.5)
        return "\n".join(
            [*lines, *assertion(f"{numbers}.{statistic}()", repr(want), f"{allowed - chance:.3g}")]
        )
    lines += case_call(exam, case, trial.dtype, rows, None if whole else column % case.columns)
    index = (
        place if case.op.per_row or output == "variance" else place * case.columns + column if whole else 0
    )
    return "\n".join([*lines, *assertion(f"{numbers}[{index}]", repr(want), f"{allowed:.3g}")])


def _table(exam: Exam, name: str) -> str:
    """A library's object is its `subject`, and calls ᾱ what all of them do."""
    return "subject." + ("alphas_cumprod" if exam.part.bodies and name == "alpha_bars" else name)


def _loop_call(exam: Exam, count: int, eta: float | None, dtype: str, small: bool) -> list[str]:
    shape = (1, *exam.shape((1, 1, 3)))
    start, output, noise = (str((SMALL * row).reshape(shape).tolist()) for row in np.eye(3))
    lines = [
        "told, states = [], []",
        "def model(x_t, t, *others, **options):",
        "    told.append(int(np.ravel(t)[0]))",
        "    states.append(np.ravel(x_t).astype(float))",
        f"    return {array(exam, output, dtype)}",
    ]
    offered: dict[str, Any] = {"model": "model", "shape": shape, "steps": count, "eta": eta}
    if exam.names("sample", "start_noise"):
        offered |= {
            "start_noise": array(exam, start, dtype),
            "step_noise": array(exam, f"[{noise}] * {count}", dtype),
        }
    arguments = {name: str(code) for name, code in offered.items() if exam.names("sample", name)}
    replaced = small and "start_noise" not in arguments
    return [*lines, *call(exam, "sample", arguments, f"{start}, {noise}" if replaced else "")]


def _of_loop(exam: Exam, judgement: Judgement, row: int) -> str:
    """Small inputs, so that the step is a weighted sum whatever is clipped."""
    trial, case = judgement.trial, judgement.trial.case.rows(np.array([row]))
    assert case.steps is not None
    basis = case.rows(np.array([0]))
    basis.inputs = dict(zip(("x_t", "output", "noise"), np.eye(3)[:, None], strict=True))
    unclipped = judgement.conventions | {"clip": None, "final_clip": None}
    a, b, s = basis.plain(unclipped)[0].tolist()
    s *= exam.noise_signs["sample"] or 1
    # The budgets of the recorded basis columns, as shares of their inputs.
    sizes = (
        abs(case.inputs["x_t"][0, :3]) + abs(case.inputs["output"][0, :3]) + abs(case.inputs["noise"][0, :3])
    )
    share = np.nan_to_num(judgement.allowed[row, :3] / sizes, posinf=0)
    return "\n".join([
        *preamble(exam, case.schedule, trial.dtype),
        *_loop_call(exam, int(case.steps[0]), case.eta, trial.dtype, True),
        f"i = told.index({exam.step(int(case.t[0]))})",
        "x_t, x_s = states[i], [*states, np.ravel(got)][i + 1]",
        f"want = {a!r} * x_t + {SMALL} * np.array([0, {b!r}, {s!r}])",
        f"sizes = abs(x_t) + {SMALL} * np.array([0, 1, 1])",
        f"allowed = np.array({[float(f'{x:.3g}') for x in share]}) * sizes + 1e-30",
        'assert (abs(x_s - want) <= allowed).all(), f"got {x_s}, want {want}"',
    ])  # fmt: skip


def of_list(
    exam: Exam, schedule: Schedule, count: int, op: str = "timesteps", eta: float | None = 0.0
) -> str:
    if exam.command:
        return ""
    first, dtype = exam.part.first_step, exam.dtypes[0]
    lines = preamble(exam, schedule, dtype)
    if op == "sample":
        lines += _loop_call(exam, count, eta, "float32", False)
    else:
        lines += [
            *call(exam, op, {"steps": str(count)} if exam.names(op, "steps") else {}),
            "told = [float(t) for t in got]",
        ]
    lowest = min((count - 1) * (len(schedule) // count), 4 * len(schedule) // 5 - 1) + first
    return "\n".join([
        *lines,
        f"assert len(told) == {count} and told == sorted(set(told), reverse=True), (len(told), told)",
        f"assert {lowest} <= told[0] < {len(schedule) + first} and told[-1] >= {first}, told",
    ])  # fmt: skip


def of_range(exam: Exam) -> str:
    if exam.command or exam.own_schedule is None:
        return ""
    check = f"assert all(0 < beta <= 1 for beta in {_table(exam, 'betas')}[-{len(exam.own_schedule)}:])"
    return "\n".join([*preamble(exam, exam.own_schedule, exam.dtypes[0]), check])


def by_checking(exam: Exam, finding: str) -> str:
    """Where it takes statistics or a whole run to show a fault, the check itself is the reproduction."""
    target = f"command={exam.command!r}" if exam.command else exam.part.target
    lines = [
        "import alphabar" + (", importlib" if "importlib." in target else ""),
        f"(subject,) = alphabar.check({target or '...'}).subjects"
        + ("" if target else "  # put your subject here"),
        f"assert not (found := [each.message for each in subject.findings if each.id == {finding!r}]), found",
    ]
    return f"python - <<'END'\n{chr(10).join(lines)}\nEND" if exam.command else "\n".join(lines)
