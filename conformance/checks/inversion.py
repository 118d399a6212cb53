"""Checks a loop that runs from the data up to noise (LOOP-3), by the laws alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..compare.fitting import Context
from ..conventions import DEFAULTS, Conventions
from ..diagnosis import levels
from ..facts import Bag, Count, Failure, Merit, Shown
from ..limits import EDITION
from ..observe.loops import Ran
from ..oracle.processes import Level
from ..plan.runs import Run
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import loop_scripts
from ..traces import laws, placing
from ..traces.placing import Placement
from ..traces.trace import Trace
from . import loop_lists, loop_noise

OP = "inversion_loop"


def _readings(
    subject: Subject, run: Run, trace: Trace, conventions: Conventions
) -> Iterator[tuple[str, Placement]]:
    """A label names the level that a step starts from, or the one that it ends on."""
    table = run.schedule if subject.has_table else None
    told = placing.labelled(trace, conventions, table, subject.first_step)
    calls, starts = told.bounded.at(np.s_[:-1]), [placing.CLEAN]
    if table is not None:  # the data may stand for a low step of the table
        steps = placing.told_steps(trace, table, subject.first_step)
        below = [2 * steps[0] - steps[1]] if steps is not None and len(steps) > 1 else []
        low = placing.on_table(trace, conventions, table, np.array([1.0, 2.0, *below])).bounded
        starts += [low.at(np.s_[i : i + 1]) for i in range(2 + len(below))]
        if steps is not None and steps[0] == 0:
            calls = placing.joined(placing.CLEAN, calls.at(np.s_[1:]))
    # No label names the end, so the last step's own weights do.
    source = replace(told, bounded=placing.joined(calls, calls.at(np.s_[-1:])), steps=None)
    (signal, noise), _ = source.end
    end = (told.curve or placing.Curve(0)).at(Level(np.maximum([signal], 0), abs(np.array([noise]))).share)
    reached = placing.on_function(trace, conventions, table, end).bounded.at(np.s_[:1])
    yield "source", replace(source, bounded=placing.joined(calls, reached))
    for start in starts:
        yield "target", replace(told, bounded=placing.joined(start, calls), steps=None)


def _misses(placement: Placement) -> np.ndarray:
    return np.asarray(abs(placement.carried.misses(placement.levels.at(np.s_[1:]))).max(0))


def _fault(subject: Subject, run: Run, placement: Placement) -> tuple[str, str] | None:
    trace, share, misses = placement.trace, placement.levels.share, _misses(placement)
    steps = placing.told_steps(trace, placement.table, subject.first_step)
    labels = ", ".join(f"{x:g}" for x in trace.labels[:4]) + ", …" * (len(trace) > 4)
    data, added, allowed = laws.start_weights(trace)
    if not trace.finite:
        return "not-finite", "it gives values that are not finite"
    if trace.weights.noisy.any() or added > allowed.noise:
        return "wrong-noise", "it adds noise, so the sample that it leads back to is another"
    if min(abs(data - 1), abs(data - placement.levels.signal[0])) > allowed.signal:
        return "wrong-start-scale", f"the model's first input is {data:.4g} x_0"
    if steps is not None and not 0 <= steps.min() <= steps.max() <= len(run.schedule):
        return "bad-timesteps", f"its labels leave the table: {labels}"
    counts = len(trace) > 2 and (abs(np.diff(trace.labels)) == 1).all() and 2 * len(trace) < len(run.schedule)
    if counts and misses.max() > 1:
        return "wrong-label", f"the model is told {labels}, which count the steps and are not their levels"
    if (np.diff(share[: len(trace)]) < -1e-6).any():
        return "wrong-label", f"the model is told {labels}, which do not rise with the noise"
    if misses.max() > 1:
        step = int((misses > 1).argmax())
        got, want = placement.carried.level.at(step), placement.levels.at(step + 1)
        message = (
            f"after call {step + 1}, labelled {trace.labels[step]:g}, "
            f"x is {got.signal:.5g} x_0 + {got.noise:.5g} ε, "
            f"but should be {want.signal:.5g} x_0 + {want.noise:.5g} ε"
        )
        return "wrong-landing" if levels.on_curve(placement, step) else "wrong-solver-weight", message
    top = run.schedule.level(np.array(max(len(run.schedule) // 2, 1))).share if subject.has_table else 0.4
    if run.steps > 4 and share[-1] < top:
        return "stops-short", f"it ends where x is still {placement.levels.signal[-1]:.3g} x_0"
    return None


def check_inversion(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    rans = seen.of(Ran, OP)
    conventions = DEFAULTS | Context(subject, earlier, OP).settled(("prediction", "sigma_data", "sigma_min"))
    yield from loop_noise.check_calls(subject, rans)
    yield from loop_lists.check_lists(subject, rans, [], None, seen)
    faults = []
    for run, trace in ((x.run, x.trace) for x in rans if x.trace and not x.run.stop_after):
        naming, placement = min(
            _readings(subject, run, trace, conventions), key=lambda x: np.log(_misses(x[1]).clip(1)).sum()
        )
        yield Count(OP, trace.dtype, 2 * len(trace), inaccurate=2 * len(trace), counts=(run.steps,))
        if fault := _fault(subject, run, placement):
            faults.append((run, *fault))
        elif run.steps > 2:
            yield Shown(OP, {}, f"inversion labelled by each step's {naming}")
    if faults:  # an ordinary run shows the cause best, and the others follow from it
        run, diagnosis, message = min(faults, key=lambda x: (len(x[0].schedule) < 100, abs(x[0].steps - 20)))
        yield Failure(
            *(OP, run.id, run.dtype, diagnosis, f"{OP} with N = {run.steps}: {message}"),
            site=Site(key="", edition=EDITION),
            reproduce=partial(loop_scripts.of_call, subject, run) if diagnosis == "not-finite" else str,
            merit=Merit(),
            counts=tuple(dict.fromkeys(each[0].steps for each in faults)),
        )
