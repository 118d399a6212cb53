"""Runs one method through its cases: the golden vectors, the sweeps, and awkward batches."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..cases.case import Case
from ..cases.judge import Judgement, Trial, judge
from ..conventions import DEFAULTS
from ..dtypes import Array
from ..exams import calls
from ..exams.exam import Exam, Symptom
from ..ops import Op
from ..reproductions import reproduction
from ..subjects.messages import Reply
from . import noise
from .selection import cases_for, layouts_for, to_compile
from .verdicts import conclude

_APPROXIMATIONS = {"cdf": "the tanh CDF", "bin_floor": "a floor on a bin's mass"}


def check_method(exam: Exam, op: Op) -> None:
    cases = cases_for(exam, op)
    noisy = next((c for c in cases if calls.draws_noise(exam, c) and len(noise.noisy_rows(c)) > 1), None)
    trials: list[Trial] = []
    if noisy is not None and exam.select(noisy.schedule, exam.dtypes[0]):
        exam.noise_signs[op.name] = noise.calibrate(exam, noisy)
    for dtype in exam.dtypes:
        trials += [trial for case in cases for trial in _trials(exam, case, dtype)]
    for case in to_compile(exam, cases):
        trials += [trial for dtype in exam.dtypes for trial in _trials(exam, case, dtype)]
    trials += [trial for case in layouts_for(exam, op) for trial in _trials(exam, case, exam.dtypes[0])]
    if (
        noisy is not None
        and trials
        and op.name not in exam.abandoned
        and exam.select(noisy.schedule, exam.dtypes[0])
    ):
        noise.check_draws(exam, noisy)
        if exam.noise_signs.get(op.name) is None and (scale := noise.scale_trial(exam, noisy)):
            trials.append(scale)
    if trials:
        conclude(exam, trials)
        _blame_layout(exam, op)
        _note_decoder_cost(exam, exam.judgements[op.name])
    if exam.noise_signs.get(op.name, 1) is None:
        noise.note_sensitivity(exam, op.name, exam.judgements.get(op.name, []))


def _trials(exam: Exam, case: Case, dtype: str) -> Iterator[Trial]:
    name = case.op.name
    if name in exam.abandoned:
        exam.skip(name, dtype, "abandoned after a crash, a hang or a protocol mistake")
        return
    if not exam.select(case.schedule, dtype):
        exam.skip(name, dtype, "the subject could not be built")
        return
    run, trial = calls.run(exam, case, dtype)
    for argument in sorted(run.changed):
        exam.record(
            Symptom(name, case.id, dtype, "mutates-state", f"{name} changes its argument `{argument}`")
        )
    for result in sorted(run.result_dtypes - {dtype}):
        message = f"{name} returns {result} when it is given {dtype}"
        if calls.is_coarser(result, dtype):
            exam.record(Symptom(name, case.id, dtype, None, message, "dtype"))
        else:
            exam.note(message + "; that loses nothing, but costs memory and time")
    for rows, reply in {reply.outcome: (rows, reply) for rows, reply in reversed(run.problems)}.values():
        _problem(exam, case, dtype, rows, reply, run.end if reply.fatal else None)
    if trial is None and any(reply.outcome == "exception" for _, reply in run.problems):
        # A read past the end of a table spoils the whole batch. The other rows may show why.
        inner = np.flatnonzero((case.t > 1) & (case.t < len(case.schedule)))
        trial = calls.run(exam, case.rows(inner), dtype)[1] if 0 < len(inner) < len(case) else None
    if trial is not None:
        yield trial


def _refuses_zero_snr(exam: Exam, case: Case, dtype: str, reply: Reply) -> bool:
    """A refusal is about the schedule, so it comes again. A RuntimeError is about something else."""
    if (
        reply.outcome != "refused"
        or not case.schedule.ends_in_noise
        or reply.message.startswith("RuntimeError")
    ):
        return False
    return any(again.outcome == "refused" for _, again in calls.run(exam, case, dtype)[0].problems)


def _problem(exam: Exam, case: Case, dtype: str, rows: Array, reply: Reply, recorded: Symptom | None) -> None:
    name = case.op.name
    if reply.outcome == "unsupported" or _refuses_zero_snr(exam, case, dtype, reply):
        exam.skip(name, dtype, reply.message)
        return
    symptom = recorded or exam.broke(name, case.id, dtype, reply, calls.place(exam, case, rows))
    symptom.reproduce = partial(reproduction.of_call, exam, case, dtype, rows)
    symptom.merit = (-len(rows),)


def _blame_layout(exam: Exam, op: Op) -> None:
    """A method that breaks on one layout, but is right on another, has its axes wrong."""
    symptoms = exam.symptoms_of(op.name)
    breaks = [symptom for symptom in symptoms if symptom.kind in ("exception", "malformed")]
    right = [j.trial.case for j in exam.judgements[op.name] if j.trial.case.exact_batch and j.passes]
    at_ranks = [symptom for symptom in breaks if "/rank-" in symptom.case]
    fails_at_a_step = any(symptom.case.endswith(("/one-row", "/all-first")) for symptom in breaks)
    by_rank = [case for case in right if "/rank-" in case.id and len(case) > 2]
    if at_ranks and (by_rank or (right and not fails_at_a_step and not exam.part.scalar_t)):
        example = (by_rank or right)[0]
        hint = (
            f". If it is meant for one rank alone, declare data_rank = {len(example.shape) + 1}"
            if by_rank
            else ""
        )
        for symptom in breaks:
            symptom.diagnosis = "wrong-broadcast"
            symptom.message += (
                f", but is right on one of shape {(len(example), *exam.shape(example.shape))}{hint}"
            )


def _note_decoder_cost(exam: Exam, judgements: list[Judgement]) -> None:
    """The tanh CDF and the floor are legitimate, but they do change the bound."""
    decoders = [j for j in judgements if j.passes and "/decoder" in j.trial.case.id]
    if not decoders:
        return
    used = decoders[0].trial.case.relevant(decoders[0].conventions)
    if names := [
        name for key, name in _APPROXIMATIONS.items() if used.get(key, DEFAULTS[key]) != DEFAULTS[key]
    ]:
        exact = judge(
            decoders[0].trial, decoders[0].conventions | {key: DEFAULTS[key] for key in _APPROXIMATIONS}
        ).want
        changes = abs(decoders[0].want - exact)
        near, worst = changes[exact < 5].max(initial=0), changes.argmax()
        exam.note(
            f"the decoder uses {' and '.join(names)}. On these cases that changes L_0 by up to {near:.2g} "
            f"{used['units']} near the mean; in the tails it gives {decoders[0].want.flat[worst]:.3g} "
            f"where {exact.flat[worst]:.3g} is right"
        )
