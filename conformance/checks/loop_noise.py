"""Checks the noise that `sample` starts from, and the noise that its steps add."""

import math

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.judge import STANDARD_ERRORS
from ..dtypes import ROUNDOFF, Array
from ..exams.exam import Exam
from ..exams.recording import LOUD, Recording
from . import noise
from .loop_runs import OPENING_SIZE, Setting, opening
from .statistics import Flaw, noise_flaw

_START, _STEPS = "the noise that sample starts from", "the noise of the steps of sample"


def check_runs(exam: Exam, valid: dict[Recording, Array]) -> None:
    """`valid` gives the levels of each run that followed a valid list."""
    for recording, levels in valid.items():
        if recording.name.endswith(LOUD):  # there a bend in the mean would pass for flawed noise
            continue
        if flaw := _start_flaw(recording, levels[0]) or _step_flaw(exam, recording, levels):
            noise.record(exam, "sample", recording.name, recording.dtype, flaw)


def check_opening(exam: Exam, recordings: list[Recording]) -> None:
    """A long run has few elements, too few to show much of its start or of its noise's tails."""
    real = [each for each in recordings if each.copies > 1]
    if not real or max(each.states[0].size for each in real) >= OPENING_SIZE or exam.symptoms_of("sample"):
        return
    if recording := opening(exam, Setting(real[0].schedule, real[0].count, real[0].eta), real[0].dtype):
        steps = noise_flaw(recording.residuals[recording.noisy_steps], 4 * ROUNDOFF[recording.dtype], True)
        if flaw := _start_flaw(recording, int(recording.labels[0])) or (steps and steps.of(_STEPS)):
            noise.record(exam, "sample", recording.name, recording.dtype, flaw)


def _start_flaw(recording: Recording, level: int) -> Flaw | None:
    """x_T is standard normal. It may also have the smaller spread of the noise in q(x_t | x_0)."""
    start, tolerance = recording.states[0], 5e-4 + 4 * ROUNDOFF[recording.dtype]
    if not np.isfinite(start).all():
        return Flaw("is not finite").of(_START)
    if recording.copies == 1:
        spread = abs(recording.start_scale() or 0.0)
    else:
        spread, tolerance = float(start.std()), tolerance + STANDARD_ERRORS / math.sqrt(2 * start.size)
        if flaw := noise_flaw(start[None], 4 * ROUNDOFF[recording.dtype]):
            return flaw.of(_START)
    if math.sqrt(abs(1 - recording.schedule.alpha_bar[level])) * (1 - tolerance) <= spread <= 1 + tolerance:
        return None
    text = f"sample starts from noise with a standard deviation of {spread:.4g}, not 1"
    return Flaw(text, size=4 * math.log(max(spread, 1e-4)))


def _step_flaw(exam: Exam, recording: Recording, levels: Array) -> Flaw | None:
    own = (j for j in exam.judgements.get("sample", []) if j.trial.case.id == recording.name)
    judgement = next((j for j in own if j.trial.dtype == recording.dtype), None)
    if recording.copies == 1 or judgement is None or len(judgement.want) != len(levels):
        return None
    residuals, wanted = recording.residuals, judgement.want[:, NOISE_COLUMN]
    means = np.arange(judgement.want.shape[1]) != NOISE_COLUMN
    clear = recording.noisy_steps & (levels > levels[-1])
    # Beside a wrong mean, only gross flaws count.
    tolerance = 0.25 if (judgement.ratio[:, means] > 1).any() else 4 / recording.copies + 0.002
    if flaw := noise_flaw(residuals[clear], tolerance, centred=True):
        return flaw.of(_STEPS)
    # Noise that many elements share is left in their mean, where it is the only error to swing in each step.
    swings = np.diff(((judgement.trial.got - judgement.want)[:, 0] / judgement.trial.case.most_noise)[:-1])
    wrong = (judgement.ratio[:, 0] > 1).mean() > 0.5
    if wrong and len(swings) >= 16 and not clear.any() and 0.3 < np.median(abs(swings)) < 3:
        return Flaw("is one number for many elements", True).of(_STEPS)
    # Noise that repeats x_T vanishes into the first step's weight of x_t, as an excess of just σ.
    x, excess = judgement.trial.case.inputs["x_t"][0, means], (judgement.trial.got - judgement.want)[0, means]
    explained = any(each.diagnosis for each in exam.symptoms_of("sample"))
    if (
        wanted[0] > 0
        and not clear[0]
        and not explained
        and np.allclose(abs(excess), wanted[0] * abs(x), rtol=0.5)
    ):
        return Flaw("repeats the noise that it starts from", True).of(_STEPS)
    return None
