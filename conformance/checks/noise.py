"""For a method that draws its own noise: can the draws be replaced, and are the real ones sound?"""

from dataclasses import replace

import numpy as np

from ..cases.case import NOISE_COLUMN, Case, spread
from ..cases.inputs import random_for
from ..cases.judge import POOLED_STANDARD_ERRORS, STANDARD_ERRORS, Judgement, Trial
from ..dtypes import ROUNDOFF, Array, exact_in_all
from ..exams import calls
from ..exams.exam import Exam, Symptom
from ..reports.report import Site
from .statistics import Flaw, noise_flaw

# In a row. With 4 rows and 4 steps, that is enough draws to count those beyond 3 σ.
_ELEMENTS = 6144


def _silent(case: Case, rows: Array) -> Case:
    """These rows with inputs of zero, so that the result is the noise alone."""
    case = case.rows(rows)
    inputs = {name: np.full_like(x, 0.5 if name == "fraction" else 0.0) for name, x in case.inputs.items()}
    return replace(case, inputs=inputs, answers={}, exact_batch=True)


def noisy_rows(case: Case) -> Array:
    """Up to four rows at different steps that add noise, the latest first."""
    rows = np.flatnonzero(case.noisy)
    rows = rows[np.unique(case.t[rows], return_index=True)[1]][::-1]
    return spread(rows, 4)


def calibrate(exam: Exam, case: Case) -> float | None:
    """The sign with which each replaced draw reaches its own element, or None if they do not."""
    if not exam.driver.intercepts:
        return None
    case, dtype = _silent(case, noisy_rows(case)), exam.dtypes[0]
    noises = exact_in_all(random_for("calibration").uniform(0.5, 2, (2, len(case), case.columns)))
    noises[1] *= -1
    # The third is large, to see whether the method throws such draws away and draws again.
    cases = [replace(case, inputs=case.inputs | {"noise": z}) for z in (*noises, 4 * noises[0])]
    runs = [calls.invoke(exam, each, dtype, sign=1.0) for each in cases]
    if any(len(run.answered) != len(case) or run.drawn != noises[0].size for run in runs):
        return None
    scale = (runs[0].values - runs[1].values)[:, 0] / (noises[0] - noises[1])
    if np.isnan(scale).all():  # no check can get further than this
        return 1.0
    even = np.allclose(scale, scale[:, :1], rtol=1e-4 + 8 * ROUNDOFF[dtype], atol=0)
    signs = set(np.sign(scale).ravel())
    return float(signs.pop()) if even and signs in ({1}, {-1}) else None


def check_draws(exam: Exam, case: Case) -> None:
    """Test the real draws, from separate calls at different steps."""
    dtype, draws = exam.dtypes[0], []
    for row in noisy_rows(case):
        run = calls.invoke(exam, _silent(case, np.full(4, row)), dtype, _ELEMENTS // case.columns)
        if len(run.answered) < 4:
            exam.skip(case.op.name, dtype, "it gave no answer on the large batch that tests its noise")
        else:
            # Back into the order in which the elements were drawn.
            draws.append(
                run.values.reshape(4, -1, case.columns // case.shape[-1], case.shape[-1]).swapaxes(1, 2)
            )
    if draws and (flaw := noise_flaw(np.array(draws).reshape(len(draws), 4, -1), 4 * ROUNDOFF[dtype])):
        record(exam, case.op.name, "draws", dtype, flaw.of(f"the noise of {case.op.name}"))


def record(exam: Exam, op: str, case: str, dtype: str, flaw: Flaw) -> None:
    site = Site(key="", signature=[] if flaw.size is None else [round(flaw.size, 2)])
    exam.record(Symptom(op, case, dtype, "wrong-noise", flaw.text, site=site))
    if flaw.dependent:
        exam.dependent_noise.add(op)


def scale_trial(exam: Exam, case: Case) -> Trial | None:
    """Many draws at a few steps, to see a small error in σ where draws cannot be replaced."""
    case = replace(_silent(case, noisy_rows(case)), id=f"{case.id}-noise-scale")
    # Only the finest dtype can show it, and several calls keep each message small.
    trials = [calls.run(exam, case, exam.dtypes[0], 2 * exam.driver.volume)[1] for _ in range(10)]
    whole = [trial for trial in trials if trial is not None and len(trial.case) == len(case)]
    if not whole:
        return None
    errors = np.array([trial.standard_error for trial in whole]).mean(0) / np.sqrt(len(whole))
    return replace(whole[0], got=np.mean([trial.got for trial in whole], axis=0), standard_error=errors)


def note_sensitivity(exam: Exam, op: str, judgements: list[Judgement]) -> None:
    """Say how small an error in σ the statistics could have seen."""
    each, together = [], []
    for judgement in judgements:
        if (errors := judgement.trial.standard_error) is not None:
            std = judgement.want[:, NOISE_COLUMN]
            relative = (errors[:, NOISE_COLUMN] / std)[(std > 0) & (errors[:, NOISE_COLUMN] > 0)]
            if len(relative):
                each.append(STANDARD_ERRORS * np.median(relative))
                together.append(POOLED_STANDARD_ERRORS * relative.mean() / np.sqrt(len(relative)))
    if each:
        exam.note(
            f"{op} draws noise that could not be replaced, so it was checked by statistics "
            "(false alarms below 1e-6 a run). They show a noise scale that is off by "
            f"{min(together):.2%} at all steps or by "
            f"{max(each):.0%} at one, and a mean that is off by about {5 * max(each):.2g} σ at one."
        )
