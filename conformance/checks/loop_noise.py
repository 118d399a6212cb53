"""Checks a loop's calls of the model, its start, its noise, and that nothing survives into the next run."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..compare.statistics import Flaw, noise_flaw, repeats
from ..diagnosis.levels import Placed
from ..dtypes import ROUNDOFF, Array
from ..facts import Failure, Note
from ..limits import EDITION
from ..observe.loops import Ran
from ..oracle.processes import Level
from ..plan.case import Tag
from ..plan.runs import Run
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import loop_scripts
from ..traces import laws
from ..traces.placing import Placement
from ..traces.trace import Trace
from . import failures


def check_calls(subject: Subject, rans: list[Ran]) -> Iterator[object]:
    for ran in rans:
        op, run, site = ran.op, ran.run, Site(key="", edition=EDITION)
        if ran.complaint:
            diagnosis, text = ran.complaint.args
            yield Failure(
                op,
                run.id,
                run.dtype,
                diagnosis,
                f"with N = {run.steps}, {text}",
                "model",
                site=site,
                reproduce=partial(loop_scripts.of_call, subject, run) if diagnosis == "not-finite" else str,
                counts=(run.steps,),
            )
        for what in ran.reply.changed:
            yield Failure(op, run.id, run.dtype, "mutates-state", f"{op} changes {what}", site=site)
        if ran.again and (ran.trace is None or not (run.real or _alike(ran.trace, ran.again))):
            message = (
                f"with N = {run.steps}, the same start and draws give another run after {op} has run before"
            )
            if ran.trace is None:
                message = (
                    f"{op} works on a new object, but after it has run before it raises {ran.reply.message}"
                )
            yield Failure(
                *("state", run.id, "", "mutates-state", message),
                site=site,
                spoils=lambda other, op=op: other.op == op,  # type: ignore[misc]
            )


def _alike(first: Trace, second: Trace) -> bool:
    if first.states.shape != second.states.shape:
        return False
    allowed = 2**10 * max(ROUNDOFF[first.dtype], 2.0**-24) * abs(first.states).max((0, 2), keepdims=True)
    return not (abs(first.states - second.states) > allowed).any()


def _step_noise(trace: Trace) -> Array:
    """(steps, rows, elements), of the steps whose noise stands clear of rounding.

    Clipping may bend the last.
    """
    count = len(trace) - (len(trace.states) > len(trace) > 1 and not trace.weights.explained[-1])
    found, floor = trace.residuals, 256 * ROUNDOFF[trace.dtype] * abs(trace.states[1:]).max((1, 2))
    # Where ε̂ is nearly x, the weights leave the signal over, and beside it only magnified rounding.
    floor = np.maximum(floor, trace.weights.of_noise[0] / 8)
    clear = (found.std((1, 2)) > np.maximum(floor, 1e-4)) & ~trace.weights.explained
    steps: Array = np.flatnonzero(clear[:count])
    return found[steps]


def check_noise(subject: Subject, rans: list[Ran], placed: Placed) -> Iterator[object]:
    op = rans[0].op
    if subject.recorded:
        yield from _check_recorded(*placed[0])
        return
    real = [ran for ran in rans if ran.trace and ran.run.real and Tag.LARGE_TARGETS not in ran.run.tags]
    found = next(
        filter(None, (_flaw(ran) for ran in sorted(real, key=lambda ran: ran.run.stop_after is None))), None
    )
    if found:
        yield failures.of_noise(op, real[0].run.dtype, found)
        return
    for ran in real:
        if ran.trace and ran.again and ran.again.states.shape[1:] == ran.trace.states.shape[1:]:
            first, second = (x.residuals[: min(len(ran.again), 2)] for x in (ran.trace, ran.again))
            if repeats(ran.trace.states[0], ran.again.states[0]):
                yield Note(
                    f"{op} starts from the same noise in every call, "
                    "which is right only if it is seeded on purpose"
                )
            elif (
                ran.trace.weights.noisy[: len(first)].any()
                and len(first) == len(second)
                and repeats(first, second)
            ):
                yield failures.of_noise(
                    op, ran.run.dtype, Flaw(f"the noise of the steps of {op} is the same in every run")
                )
    if op == "sample":
        # A run that was stopped early has the most elements.
        opened = [(x.run, x.trace, each) for x in rans for _, each in placed if _opens(x, each)][:1]
        scales = (
            _start_scale(run.steps, trace, each.levels.at(0), each.conventions["noise_scale"])
            for run, trace, each in [*((run, x.trace, x) for run, x in placed), *opened]
            if trace
        )
        yield from [*filter(None, scales)][:1]
    else:
        yield from [*filter(None, (_noising(*each) for each in placed)), *_heeds_strength(placed)][:1]


def _opens(ran: Ran, placement: Placement) -> bool:
    same = ran.trace is not None and ran.trace.labels[0] == placement.trace.labels[0]
    return bool(same and ran.run.stop_after and placement.table in (None, ran.run.schedule))


def _noising(run: Run, placement: Placement) -> Failure | None:
    """A partial run starts on x_0 at the level of its first label, or at full strength on pure noise
    (LOOP-2).
    """
    signal, noise, allowed = laws.start_weights(placement.trace)
    want, error = placement.levels.at(0), placement.errors.at(0)
    fits = abs(signal - want.signal) <= allowed.signal + error.signal
    fits &= abs(noise - want.noise) <= allowed.noise + error.noise
    pure = abs(signal) <= allowed.signal and not _start_scale(run.steps, placement.trace, want, 1.0)
    if fits or (pure and run.strength == 1) or not math.isfinite(signal + noise):
        return None
    message = (
        f"with N = {run.steps} and strength {run.strength:g}, "
        f"{run.op} starts on {signal:.4g} x_0 + {noise:.4g} ε, but "
        f"its first label, {placement.trace.labels[0]:.5g}, means {want.signal:.4g} x_0 + {want.noise:.4g} ε"
    )
    site = Site(key="", edition=EDITION)
    return Failure(run.op, "start", placement.trace.dtype, "wrong-start-scale", message, site=site)


def _heeds_strength(placed: Placed) -> Iterator[Failure]:
    starts = {(run.schedule, run.steps, run.strength or 0): x.levels.share[0] for run, x in placed}
    for (one, low), (other, high) in itertools.permutations(starts.items(), 2):
        if one[:2] == other[:2] and (other[2] - one[2]) * one[1] > 2 and high <= low:
            message = (
                f"with N = {one[1]}, strength {other[2]:g} starts on no more noise than strength {one[2]:g}"
            )
            site = Site(key="", edition=EDITION)
            yield Failure("partial_sample", "strength", "", "bad-timesteps", message, site=site)


def _check_recorded(run: Run, placement: Placement) -> Iterator[Failure]:
    """A run that starts with much signal may be image-to-image, and then its start says nothing."""
    trace, level = placement.trace, placement.levels.at(0)
    rounding, start = 4 * ROUNDOFF[trace.dtype], None
    if level.signal < 0.1 * level.noise:
        if scale := _start_scale(run.steps, trace, Level(3 * level.signal, level.noise), 1.0):
            yield scale
        start = noise_flaw(trace.states[:1].astype(np.float64), rounding + level.signal / level.noise)
    if len(trace.draws):
        steps = noise_flaw(trace.draws[trace.weights.draw[trace.weights.noisy]].astype(np.float64), rounding)
    else:  # of the elements that the weights were read from
        common = trace.unclipped[trace.weights.noisy].all(0)
        noise = trace.residuals[trace.weights.noisy & (placement.levels.noise[1:] > 0)]
        steps = noise_flaw(noise[..., common], 0.1, centred=True) if common.sum() > 256 else None
    for flaw, what in ((start, "that the run starts from"), (steps, "of the steps")):
        if flaw and trace.finite:
            yield failures.of_noise(run.op, trace.dtype, flaw.of(f"the noise {what}"))


def _flaw(ran: Ran) -> Flaw | None:
    trace = ran.trace
    assert trace is not None
    start, what = trace.states[:1].astype(np.float64), f"the noise that {ran.op} starts from"
    if not np.isfinite(start).all():
        return Flaw("is not finite").of(what)
    if ran.op == "sample" and (flaw := noise_flaw(start, 4 * ROUNDOFF[trace.dtype])):
        return flaw.of(what)
    if trace.targets is None or not trace.finite:
        return None
    # A step that is not affine in x leaves something in the second row, which is no noise.
    noise = _step_noise(trace)
    flaw = noise_flaw(
        noise,
        4 * ROUNDOFF[trace.dtype] if trace.row_size > 4000 else 4 * trace.targets / trace.row_size + 0.002,
        centred=True,
    )
    if (
        flaw
        and not flaw.dependent
        and not noise_flaw(noise[:, :1], 0.05, centred=True)
        and noise[:, 1].std() > 1.5 * noise[:, 0].std()
    ):
        return None
    gross = noise_flaw(noise, 0.6, centred=True) if flaw else None
    if flaw and not (gross and gross.dependent == flaw.dependent):
        flaw = flaw._replace(slight=True)
    return flaw and flaw.of(f"the noise of the steps of {ran.op}")


def _start_scale(count: int, trace: Trace, level: Level, noise_scale: float) -> Failure | None:
    """The start has the noise of its level, or as much as data of variance 1 would have there (LAW-3)."""
    deviation, tolerance = laws.start_deviation(trace)
    most = max(math.hypot(*level), 1.0 if level.signal < 1 else 0.0) * max(noise_scale, 1)
    if not math.isfinite(deviation) or level.noise * (1 - tolerance) <= deviation <= most * (1 + tolerance):
        return None
    message = (
        f"with N = {count}, the model's first input has a standard deviation of {deviation:.4g}, "
        f"not {most:.4g}"
    )
    site = Site(key="", signature=[round(4 * math.log(max(deviation / most, 1e-4)), 2)], edition=EDITION)
    effect = f"the first steps meet {deviation / most:.3g} times the noise that the model expects"
    return Failure("sample", "start", trace.dtype, "wrong-start-scale", message, site=site, effect=effect)
