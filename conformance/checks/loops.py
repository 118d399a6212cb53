"""Checks `sample` step by step, through a recording model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..cases import NOISE_COLUMN, SHAPE
from ..diagnosis.labels import mislabelled
from ..dtypes import ROUNDOFF, Array
from ..judge import STANDARD_ERRORS, Trial
from ..oracle.tables import Schedule
from ..subjects.messages import Calls, Injection, Reply
from . import noise, timesteps
from .exam import Exam, Symptom
from .recording import NOISE, ROWS, START, Recording
from .statistics import noise_flaw
from .verdicts import conclude

Setting = tuple[Schedule, int, float | None]


def _settings(exam: Exam) -> Iterator[Setting]:
    etas: tuple[float | None, ...] = (1.0, 0.5, 0.0) if exam.names("sample", "eta") else (None,)
    zero_snr = () if exam.conventions("sample")["prediction"] == "epsilon" else ("zero-snr",)
    swept = exam.swept_schedules()
    for schedule in dict.fromkeys(map(exam.schedule, ("uneven", "linear", "cosine", *zero_snr))):
        total = len(schedule)
        if not exam.names("sample", "steps"):
            yield from ((schedule, total, eta) for eta in etas)
        elif schedule is exam.own_schedule or schedule.name == "uneven":
            counts = timesteps.selection(exam, schedule)
            yield from ((schedule, count, eta) for count in counts for eta in etas if count < 100 or eta != 0)
        elif schedule in swept:
            counts = timesteps.selection(exam, schedule) if schedule.name == "linear" else [50, 5, 2]
            yield from (
                (schedule, count, etas[i % len(etas) if schedule.name == "linear" else 0])
                for i, count in enumerate(counts)
            )


def _takes_noise(exam: Exam) -> bool:
    return exam.names("sample", "start_noise") and exam.names("sample", "step_noise")


def _run(exam: Exam, setting: Setting, dtype: str, replace: bool) -> tuple[Recording, Reply]:
    schedule, count, eta = setting
    copies = 1 if replace else 4 * max(min(exam.driver.volume // count, 2**17) // 24, 24)
    row = SHAPE if replace else (2, copies // 4, 6)
    name = (
        f"sample/{schedule.name}/{count}-steps"
        + ("" if eta is None else f"-eta-{eta:g}")
        + ("" if replace else "-own-noise")
    )
    prediction = exam.conventions("sample")["prediction"]
    shape = (ROWS, *exam.shape(row))
    recording = Recording(
        name, schedule, count, eta, prediction, exam.part.first_step, shape, copies, dtype=dtype
    )
    offered: dict[str, Any] = {"shape": shape, "steps": count, "eta": eta}
    if replace and _takes_noise(exam):
        offered |= {
            "start_noise": START.reshape(shape),
            "step_noise": np.tile(NOISE, (count, 1)).reshape(count, *shape),
        }
    injections = [Injection(NOISE, START)] if replace and not _takes_noise(exam) else None
    arguments = {key: value for key, value in offered.items() if exam.names("sample", key)}
    (reply,) = exam.driver.call(Calls("sample", dtype, [arguments], injections), recording)
    if reply.outcome == "ok":
        if getattr(reply.result, "shape", None) != shape:
            found = (
                f"has shape {reply.result.shape}" if isinstance(reply.result, np.ndarray) else "is no array"
            )
            return recording, Reply("malformed", message=f"the result {found}, where {shape} was asked for")
        recording.states.append(reply.result.astype(np.float64).reshape(ROWS, -1))
        # A loop chooses its own dtype. One that it does not declare is held to float32.
        seen = max(recording.seen_dtypes, key=ROUNDOFF.__getitem__, default=dtype)
        recording.dtype = seen if seen in exam.dtypes else "float32"
    return recording, reply


def _replacement_sign(exam: Exam, setting: Setting, dtype: str) -> float | None:
    """The sign with which the steps take replaced noise, or None if their draws cannot be replaced."""
    if _takes_noise(exam):
        return 1.0
    if not exam.driver.intercepts:
        return None
    first, reply = _run(exam, setting, dtype, True)
    if reply.outcome in ("crash", "hang"):
        exam.broke("sample", first.name, dtype, reply, f"with N = {first.count}")
    if reply.outcome != "ok" or not first.labels or first.start_scale() is None:
        return None
    if any(size % START.size for size in reply.draws) or sum(reply.draws) > START.size * (
        len(first.labels) + 1
    ):
        return None
    second = _run(exam, setting, dtype, True)[0]
    if not np.array_equal(first.states, second.states, equal_nan=True):
        return None
    if sum(reply.draws) == START.size:  # no step drew any: is there none, or does it come from elsewhere?
        return None if first.states[1][0, NOISE_COLUMN] else 1.0
    return -1.0 if first.states[1][0, NOISE_COLUMN] * NOISE[0, NOISE_COLUMN] < 0 else 1.0


def _attempt(exam: Exam, setting: Setting, dtype: str, sign: float | None) -> Recording | None:
    schedule, count, _ = setting
    if "sample" in exam.abandoned or not exam.select(schedule, dtype):
        exam.skip("sample", dtype, "abandoned after a crash, or the subject could not be built")
        return None
    recording, reply = _run(exam, setting, dtype, sign is not None)
    recording.sign = sign or 1.0
    if recording.complaint:
        exam.record(
            Symptom("sample", recording.name, dtype, recording.complaint[0], recording.complaint[1], "model")
        )
    elif reply.outcome == "unsupported":
        exam.skip("sample", dtype, reply.message)
    elif reply.outcome == "refused" and (
        schedule.ends_in_noise or timesteps.may_refuse(exam, len(schedule), count)
    ):
        exam.skip("sample", dtype, "N refused with a clear error")
    elif reply.outcome != "ok":
        exam.broke("sample", recording.name, dtype, reply, f"with N = {count} of T = {len(schedule)}")
    elif not recording.labels:
        exam.record(Symptom("sample", recording.name, dtype, None, "sample never calls the model", "model"))
    else:
        return recording
    return None


def check_loop(exam: Exam) -> None:
    settings = list(_settings(exam))
    told_dtype = "array_dtype" in exam.part.constructor or exam.command is not None
    dtypes = exam.dtypes if told_dtype else ["float32" if "float32" in exam.dtypes else exam.dtypes[0]]
    sign, trying = None, None
    for trying in sorted(
        settings, key=lambda each: (each[1] < 5, each[1] > 12, each[2] not in (None, 1), each[1] != 5)
    ):
        if not exam.select(trying[0], dtypes[0]):
            continue
        # A loop may refuse some N, and that says nothing about its draws.
        if _attempt(exam, trying, dtypes[0], 1.0 if _takes_noise(exam) else None) is not None:
            sign = _replacement_sign(exam, trying, dtypes[0])
            break
    exam.symptoms = [each for each in exam.symptoms if each.op != "sample" or "sample" in exam.abandoned]
    exam.tallies = {key: tally for key, tally in exam.tallies.items() if key[0] != "sample"}
    exam.noise_signs["sample"] = sign
    # The other dtypes take the shorter runs.
    planned = [
        (each, dtype, sign) for dtype in dtypes for each in settings if dtype == dtypes[0] or each[1] < 50
    ]
    if (
        sign is not None
        and trying
        and set(exam.part.optional["sample"])
        >= {"start_noise", "step_noise"} & set(exam.part.methods["sample"])
    ):
        planned.append((trying, dtypes[0], None))
    recordings = [recording for each in planned if (recording := _attempt(exam, *each))]
    if recordings:
        _conclude(exam, recordings)
    if sign is None:
        noise.note_sensitivity(exam, "sample", exam.judgements.get("sample", []))


def _conclude(exam: Exam, recordings: list[Recording]) -> None:
    lists = {each: np.array(each.labels) for each in recordings}
    flawed = [each for each in recordings if timesteps.list_flaw(lists[each], len(each.schedule), each.count)]
    valid = {each: levels.astype(np.int64) for each, levels in lists.items() if each not in flawed}
    trials: list[Trial] = [trial for each, levels in valid.items() if len((trial := each.trial(levels)).case)]
    if trials:
        conclude(exam, trials)
    for schedule in dict.fromkeys(each.schedule for each in flawed):
        found = {each.count: lists[each] for each in flawed if each.schedule is schedule}
        timesteps.record_flaws(exam, "sample", schedule, found)
    main = exam.schedule("linear")
    timesteps.name_spacing(
        exam, "sample", len(main), [valid[each] for each in valid if each.schedule is main]
    )
    consequences = [each for each in exam.symptoms_of("sample") if each.kind == "value"]
    if consequences and (root := mislabelled(exam, recordings)):
        for symptom in consequences:
            symptom.root = root
        exam.record(root)
        return
    for recording, levels in valid.items():
        if flaw := _start_flaw(recording, levels[0]) or (
            recording.copies > 1 and _step_flaw(exam, recording, levels)
        ):
            exam.record(Symptom("sample", recording.name, recording.dtype, "wrong-noise", flaw))


def _start_flaw(recording: Recording, level: int) -> str | None:
    """x_T is standard normal. It may also have the smaller spread of the noise in q(x_t | x_0)."""
    start, tolerance = recording.states[0], 1e-3 + 4 * ROUNDOFF[recording.dtype]
    if recording.copies == 1:
        spread = abs(recording.start_scale() or 0.0)
    else:
        spread, tolerance = float(start.std()), tolerance + STANDARD_ERRORS / math.sqrt(2 * start.size)
        if flaw := noise_flaw(start[None], 4 * ROUNDOFF[recording.dtype]):
            return f"the noise that sample starts from {flaw}"
    if math.sqrt(abs(1 - recording.schedule.alpha_bar[level])) * (1 - tolerance) <= spread <= 1 + tolerance:
        return None
    return f"sample starts from noise with a standard deviation of {spread:.4g}, not 1"


def _step_flaw(exam: Exam, recording: Recording, levels: Array) -> str | None:
    judgement = next(
        (j for j in exam.judgements.get("sample", []) if j.trial.case.id == recording.name), None
    )
    if judgement is None or len(judgement.want) != len(levels) or judgement.trial.dtype != recording.dtype:
        return None
    residuals, wanted = recording.residuals(), judgement.want[:, NOISE_COLUMN]
    # Only where the noise stands clear of rounding, and of what a wrong mean leaves over.
    floor = 256 * ROUNDOFF[recording.dtype] * abs(np.array(recording.states[1:])).max((1, 2))
    clear = (residuals.std((1, 2)) > np.maximum(floor, 1e-4)) & (levels > levels[-1])
    if flaw := noise_flaw(residuals[clear], 4 / recording.copies + 0.002, centred=True):
        return f"the noise of the steps of sample {flaw}"
    # Noise that repeats x_T vanishes into the first step's weight of x_t, and shows as an excess of exactly σ.
    x, excess = judgement.trial.case.inputs["x_t"][0], (judgement.trial.got - judgement.want)[0]
    others = np.arange(len(x)) != NOISE_COLUMN
    if (
        wanted[0] > 0
        and not clear[0]
        and np.allclose(abs(excess[others]), wanted[0] * abs(x[others]), rtol=0.5)
    ):
        return "the noise of the steps of sample repeats the noise that it starts from"
    return None
