"""Tells a loop that misinforms its model from one that takes wrong steps."""

from collections.abc import Iterator

import numpy as np

from ..cases.case import spread
from ..cases.judge import judge
from ..dtypes import Array
from ..exams import detection
from ..exams.exam import Exam, Symptom
from ..exams.recording import Recording
from ..oracle.spacings import SPACINGS
from . import timesteps


def _candidates(exam: Exam, recording: Recording) -> Iterator[Array]:
    """Lists that the loop may really have followed, the labels themselves first."""
    labels, total = np.array(recording.labels), len(recording.schedule)
    own = (
        timesteps.levels(exam, recording.schedule, recording.count)
        if exam.names("timesteps", "steps")
        else None
    )
    named = [spacing.levels(total, recording.count) for spacing in SPACINGS]
    lists = [labels, labels - 1, labels + 1, *([] if own is None else [own]), labels[::-1], *named]
    for levels in dict.fromkeys(map(tuple, lists)):
        if len(levels) == len(labels) and not timesteps.list_flaw(np.array(levels), total, recording.count):
            yield np.array(levels, dtype=np.int64)


def _followed(exam: Exam, recording: Recording) -> Array | None:
    """The list along which every step of the run is right."""
    start = detection.starting_point(exam, "sample", {})
    samplers = [{}, {"sampler": "ddpm"}, {"sampler": "ddpm", "variance": "beta"}]
    for levels in _candidates(exam, recording):
        trial = recording.trial(levels)
        inner = np.flatnonzero(trial.case.s > 0)
        if not len(inner):
            continue
        # A quick look, at the columns that no clipping reaches, saves detecting conventions for every list.
        probe = trial.rows(spread(inner, 6))
        promising = any(
            (judge(probe, start | each).ratio[:, :4] <= 1).all(1).mean() > 0.5 for each in samplers
        )
        if promising and detection.detect(exam, [trial], {})[0].passes:
            return levels
    return None


def mislabelled(exam: Exam, recordings: list[Recording]) -> Symptom | None:
    """If each run is right along some list, and that is not always the list that the model is told."""
    example = None
    runs = {(each.schedule, each.count): each for each in reversed(recordings) if each.count > 1}
    for recording in sorted(runs.values(), key=lambda each: (each.count != len(each.schedule), each.count))[
        :6
    ]:
        levels = _followed(exam, recording)
        if levels is None:
            return None
        if (levels != recording.labels).any():
            example = recording, levels
    if example is None:
        return None
    recording, levels = example
    index = int(np.flatnonzero(levels != recording.labels)[0])
    told = exam.step(recording.labels[index])
    real = exam.step(levels[index])
    message = f"with N = {recording.count}, the model is told step {told:g} for an input at step {real}"
    if len(shift := set(recording.labels - levels)) == 1:
        message += (
            f". If its steps count from {exam.part.first_step + shift.pop():g}, declare that as first_step"
        )
    return Symptom("sample", recording.name + "-labels", recording.dtype, "wrong-label", message)
