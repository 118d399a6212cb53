"""Checks `sample`: its list, each of its steps, and what it tells the model."""

from collections.abc import Iterator

import numpy as np

from ..cases.plan import FURTHER, SMALL_ETA
from ..dtypes import Array
from ..exams.exam import Exam
from ..exams.recording import LOUD, Recording
from ..oracle.tables import Schedule
from . import loop_noise, noise, timesteps
from .labels import mislabelled
from .loop_runs import NOISE_ARGUMENTS, Setting, attempt, replacement_sign, takes_noise
from .verdicts import conclude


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
        loop_noise.check_opening(exam, recordings)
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
    loop_noise.check_runs(exam, valid)
