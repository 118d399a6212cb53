"""Runs `sample` once under a recording model, with its draws replaced or left as they are."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..cases.case import NOISE_COLUMN, SHAPE
from ..cases.plan import FURTHER
from ..dtypes import ROUNDOFF, Array
from ..exams.exam import Exam, Symptom
from ..exams.recording import NOISE, ROWS, START, Recording
from ..oracle.tables import Schedule
from ..reproductions import reproduction
from ..subjects.messages import Calls, Injection, Reply
from . import timesteps

NOISE_ARGUMENTS = {"start_noise", "step_noise"}
OPENING_SIZE = 24 * 1024
_OPENING = "-opening" + FURTHER
_OPENING_CALLS = 5
_MOST_DRAWN_AHEAD = 2**26  # a loop may draw the noise of all its steps before the first
# Each entry is unlike those that a transposed or flipped axis would bring to its place.
_NUDGE = np.array([
    [2, -3, 12, -8, 5, -2, -12, 8, -5, 3, -18, 18],
    [-8, 12, -2, 18, -18, 5, 3, -3, 2, -12, 8, -5],
]) / 64  # fmt: skip


class Setting(NamedTuple):
    schedule: Schedule
    steps: int
    eta: float | None
    tag: str = ""  # ends the name of the run


def takes_noise(exam: Exam) -> bool:
    return set(exam.part.methods["sample"]) >= NOISE_ARGUMENTS


def run_once(exam: Exam, setting: Setting, dtype: str, noise: Array | None) -> tuple[Recording, Reply]:
    """On the current instance, with this noise in each step or with its own. It records no symptom."""
    schedule, count, eta, tag = setting
    replaced = noise is not None
    # Short stochastic runs get the most elements, since they are the ones that can show a small error in σ.
    volume = exam.driver.volume // (
        1 if count <= 12 and eta in (None, 1) and "sample" in exam.noise_signs else 8
    )
    size = min(OPENING_SIZE, _MOST_DRAWN_AHEAD // count) if tag == _OPENING else min(volume // count, 2**17)
    width = max(size // 24, 24)
    shape = (ROWS, *exam.shape(SHAPE if replaced else (2, width, 6)))
    words = [f"{count}-steps", "" if eta is None else f"eta-{eta:g}", "" if replaced else "own-noise"]
    name = f"sample/{schedule.name}/{'-'.join(filter(None, words))}{tag}"
    prediction, copies = exam.conventions("sample")["prediction"], 1 if replaced else 4 * width
    recording = Recording(
        name, schedule, count, eta, prediction, exam.part.first_step, shape, copies, dtype=dtype
    )
    recording.stop_after = _OPENING_CALLS if tag == _OPENING else None
    offered: dict[str, Any] = {"shape": shape, "steps": count, "eta": eta}
    injections = None
    if noise is not None and takes_noise(exam):
        offered["start_noise"] = START.reshape(shape)
        offered["step_noise"] = np.tile(noise, (count, 1)).reshape(count, *shape)
    elif noise is not None:
        injections = [Injection(noise, START, most=8 * noise.size * (len(schedule) + 1))]
    arguments = {key: value for key, value in offered.items() if exam.names("sample", key)}
    (reply,) = exam.driver.call(Calls("sample", dtype, [arguments], injections), recording)
    # A loop chooses its own dtype. One that it does not declare is held to float32.
    seen = max(recording.seen_dtypes, key=ROUNDOFF.__getitem__, default=dtype)
    recording.dtype = seen if seen in exam.dtypes else "float32"
    if reply.outcome != "ok":
        return recording, reply
    if getattr(reply.result, "shape", None) != shape:
        found = f"has shape {reply.result.shape}" if isinstance(reply.result, np.ndarray) else "is no array"
        return recording, Reply("malformed", message=f"the result {found}, where {shape} was asked for")
    recording.states.append(reply.result.astype(np.float64).reshape(ROWS, -1))
    return recording, reply


def _run_aside(exam: Exam, setting: Setting, dtype: str, noise: Array | None) -> tuple[Recording, Reply]:
    """A run whose steps are not judged. A crash or a hang in it counts all the same."""
    recording, reply = run_once(exam, setting, dtype, noise)
    if reply.fatal:
        exam.broke("sample", recording.name, dtype, reply, f"with N = {setting.steps}")
    return recording, reply


def opening(exam: Exam, setting: Setting, dtype: str) -> Recording | None:
    """The first steps of a run on many elements. A program cannot be stopped in mid-loop, so it gets none."""
    # The instance is left in mid-loop, so it is one that nothing else uses.
    if exam.command or exam.driver.create(exam.creation(setting.schedule, dtype, fresh=True)).outcome != "ok":
        return None
    recording = _run_aside(exam, setting._replace(tag=_OPENING), dtype, None)[0]
    return recording if len(recording.states) == _OPENING_CALLS < setting.steps else None


def _rearranged(first: Recording, nudged: Recording) -> bool:
    """Whether the nudge of a draw moves other elements than its own."""
    moved = nudged.states[1] - first.states[1]
    telling = abs(moved) > 8 * ROUNDOFF[first.dtype] * abs(first.states[1])  # clipping holds some still
    moved, nudge = moved[telling], _NUDGE[telling]
    return bool(abs(moved @ nudge) < 0.9 * np.linalg.norm(moved) * np.linalg.norm(nudge))


def replacement_sign(exam: Exam, setting: Setting, dtype: str) -> float | None:
    """The sign with which the steps take replaced noise, or None if their draws cannot be replaced."""
    if not exam.driver.intercepts:
        return None
    first, reply = _run_aside(exam, setting, dtype, NOISE)
    if reply.outcome != "ok" or not first.labels or first.start_scale() is None:
        return None
    whole_draws, rest = np.divmod(reply.draws, START.size)
    if rest.any() or whole_draws.sum() > len(first.labels) + 1:
        return None
    if not np.array_equal(first.states, _run_aside(exam, setting, dtype, NOISE)[0].states, equal_nan=True):
        return None
    nudged = _run_aside(exam, setting, dtype, NOISE + _NUDGE)[0]
    if len(nudged.states) > 1 and _rearranged(first, nudged):
        return None
    added = first.states[1][0, NOISE_COLUMN]
    if whole_draws.sum() == 1 and added:  # its steps have noise from somewhere else
        return None
    return -1.0 if added * NOISE[0, NOISE_COLUMN] < 0 else 1.0


def attempt(exam: Exam, setting: Setting, dtype: str, sign: float | None) -> Recording | None:
    """A run that went through, or None, with the reason on record."""
    schedule, count = setting[:2]
    if "sample" in exam.abandoned or not exam.select(schedule, dtype):
        exam.skip("sample", dtype, "abandoned after a crash, or the subject could not be built")
        return None
    recording, reply = run_once(exam, setting, dtype, None if sign is None else NOISE)
    recording.sign = sign or 1.0
    reproduce = partial(reproduction.of_list, exam, schedule, count, "sample", setting.eta)
    if recording.complaint:
        exam.record(Symptom("sample", recording.name, dtype, *recording.complaint, "model"))
    elif reply.outcome == "unsupported":
        exam.skip("sample", dtype, reply.message)
    elif reply.outcome == "refused" and (
        schedule.ends_in_noise or timesteps.may_refuse(exam, len(schedule), count)
    ):
        exam.skip("sample", dtype, timesteps.REFUSED)
    elif reply.outcome != "ok":
        symptom = exam.broke(
            "sample", recording.name, dtype, reply, f"with N = {count} of T = {len(schedule)}"
        )
        symptom.reproduce = reproduce if reply.outcome in ("exception", "refused") else str
    elif not recording.labels:
        message = f"with N = {count}, sample never calls the model"
        exam.record(Symptom("sample", recording.name, dtype, "bad-timesteps", message, reproduce=reproduce))
    else:
        return recording
    return None
