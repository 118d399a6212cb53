"""Checks `sample`: its list, each of its steps, what it tells the model, and its noise."""

import math
from collections.abc import Iterator

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.judge import STANDARD_ERRORS
from ..cases.plan import FURTHER, SMALL_ETA
from ..dtypes import ROUNDOFF, Array
from ..exams.exam import Exam
from ..exams.recording import LOUD, Recording
from ..oracle.tables import Schedule
from . import noise, timesteps
from .labels import mislabelled
from .loop_runs import NOISE_ARGUMENTS, OPENING_SIZE, Setting, attempt, opening, replacement_sign, takes_noise
from .statistics import Flaw, noise_flaw
from .verdicts import conclude

_START, _STEPS = "the noise that sample starts from", "the noise of the steps of sample"


def _settings(exam: Exam) -> Iterator[Setting]:
    etas: tuple[float | None, ...] = (1.0, 0.5, 0.0) if exam.names("sample", "eta") else (None,)
    zero_snr = () if exam.conventions("sample")["prediction"] == "epsilon" else ("zero-snr",)
    for schedule in dict.fromkeys(map(exam.schedule, ("uneven", "linear", "cosine", *zero_snr))):
        counts = timesteps.selection(exam, schedule)
        if not exam.names("sample", "steps"):
            yield from (Setting(schedule, len(schedule), eta) for eta in etas)
        elif schedule is exam.own_schedule:
            yield from (Setting(schedule, n, eta) for n in counts for eta in etas if n < 100 or eta != 0)
            further = zip(timesteps.further(exam), (SMALL_ETA, 0.0, 0.0), strict=False)
            yield from (Setting(schedule, n, eta if etas[0] else None, FURTHER) for n, eta in further)
        elif schedule.name == "uneven" or (schedule.name == "linear" and schedule in exam.swept_schedules()):
            # The η take turns, except at two step counts.
            for turn, count in enumerate(counts):
                chosen = etas if count in (12, 7) and schedule.name == "uneven" else [etas[turn % len(etas)]]
                yield from (Setting(schedule, count, eta) for eta in chosen)
        elif schedule in exam.swept_schedules():  # long strides from almost pure noise
            yield from (Setting(schedule, count, etas[0]) for count in exam.part.step_counts or (50, 5, 2))


def check_loop(exam: Exam) -> None:
    if exam.compile and exam.part.framework != "numpy":
        exam.note("sample was not compiled: the recording model has to run in every step")
    settings = list(_settings(exam))
    if usual := [each for each in settings if each.schedule is exam.schedule("linear")]:
        eta = 1.0 if exam.names("sample", "eta") else None
        settings.append(min(usual, key=lambda each: abs(each.steps - 50))._replace(eta=eta, tag=LOUD))
    told_dtype = "array_dtype" in exam.part.constructor or exam.command is not None
    dtypes = exam.dtypes if told_dtype else ("float32" if "float32" in exam.dtypes else exam.dtypes[0],)
    sign = 1.0 if takes_noise(exam) else None
    recordings = []
    if sign is None or set(exam.part.optional["sample"]) >= NOISE_ARGUMENTS:
        # One run keeps its real draws: the first that goes through, from a short and stochastic one on.
        for setting in sorted(
            settings, key=lambda each: (each.tag, each.eta not in (None, 1), abs(each.steps - 8))
        ):
            if recording := attempt(exam, setting, dtypes[0], None):
                recordings.append(recording)
                sign = sign or replacement_sign(exam, setting, dtypes[0])
                recording.name += "-first"
                break
        else:
            return
    exam.noise_signs["sample"] = sign
    for dtype in dtypes:  # those after the first take only a few short runs
        chosen = [each for each in settings if dtype == dtypes[0] or each.steps == 7] or settings
        recordings += [recording for each in chosen if (recording := attempt(exam, each, dtype, sign))]
    # Runs with replaced draws are exact, so they go first: conventions are read from the first.
    recordings.sort(key=lambda each: each.copies > 1)
    if recordings:
        _conclude(exam, recordings)
        _check_opening(exam, recordings)
    if sign is None:
        noise.note_sensitivity(exam, "sample", exam.judgements.get("sample", []))


def _conclude(exam: Exam, recordings: list[Recording]) -> None:
    lists = {each: np.array(each.labels) for each in recordings}
    flawed = [each for each in recordings if timesteps.list_flaw(lists[each], len(each.schedule), each.count)]
    valid = {each: levels.astype(np.int64) for each, levels in lists.items() if each not in flawed}
    trials = [each.trial(levels, each in valid) for each, levels in lists.items()]
    if trials := [trial for trial in trials if len(trial.case)]:
        conclude(exam, trials)
    groups: dict[tuple[Schedule, str], dict[int, Array]] = {}
    for each in flawed:
        groups.setdefault((each.schedule, FURTHER * each.name.endswith(FURTHER)), {})[each.count] = lists[
            each
        ]
    for (schedule, tag), found in groups.items():
        timesteps.record_flaws(exam, "sample", schedule, found, tag)
    main = exam.schedule("linear")
    on_main = [valid[each] for each in valid if each.schedule is main]
    timesteps.name_spacing(exam, "sample", len(main), list(on_main))
    consequences = [each for each in exam.symptoms_of("sample") if each.kind == "value"]
    if consequences and (root := mislabelled(exam, recordings)):
        for symptom in consequences:
            symptom.root = root
        exam.record(root)
    if not exam.symptoms_of("sample", "timesteps"):
        timesteps.check_agreement(exam, main, on_main)
    for recording, levels in valid.items():
        if recording.name.endswith(LOUD):  # there a bend in the mean would pass for flawed noise
            continue
        if flaw := _start_flaw(recording, levels[0]) or _step_flaw(exam, recording, levels):
            noise.record(exam, "sample", recording.name, recording.dtype, flaw)


def _check_opening(exam: Exam, recordings: list[Recording]) -> None:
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
    if len(swings) >= 16 and not clear.any() and 0.3 < np.median(abs(swings)) < 3:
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
