"""Causes that show in the levels of a run: a broken law, or right steps under the wrong labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array
from ..oracle.processes import Level, Schedule
from ..oracle.schedules import STANDARD
from ..oracle.spacings import SPACINGS, flaw
from ..plan import vectors
from ..plan.runs import Run
from ..plan.subject import Subject
from ..traces import placing
from ..traces.placing import Curve, Placement

type Placed = list[tuple[Run, Placement]]


@dataclass(frozen=True)
class Breach:
    """The first place at which a run breaks a law."""

    run: Run
    placement: Placement
    step: int
    diagnosis: str
    message: str
    effect: str


def _label(subject: Subject, placement: Placement, level: Level) -> str:
    """A level, in the subject's own terms where it has a table."""
    if placement.trace.levels is None and placement.table is not None and len(placement.table) > 1:
        return f"step {round(float(subject.step(placing.table_steps(placement.table, level))), 1) + 0:g}"
    return f"α = {level.signal:.4g}, σ = {level.noise:.4g}"


def _in_sample(signal: float, noise: float) -> str:
    parts = [f"{abs(noise):.2%} noise".replace(".00%", "%")] * bool(abs(noise) > 5e-5)
    parts += [f"{signal:.2%} of the signal".replace(".00%", "%")] * bool(abs(signal - 1) > 5e-5)
    return f"the sample keeps {' and '.join(parts)}" if parts else ""


def on_curve(placement: Placement, step: int) -> bool:
    """Whether what a step hands on is some level of the process."""
    got, allowed = placement.carried.level.at(step), placement.carried.allowed.at(step)
    if placement.curve is None or not (got.noise > 0 and got.signal > 0):
        return False
    off, miss = (
        abs(np.array(x) - got).max() for x in (placement.curve.at(got.share), placement.levels.at(step + 1))
    )
    return bool(
        off <= allowed.signal + allowed.noise and (off <= miss / 4 or step == len(placement.trace) - 1)
    )


def breach(subject: Subject, run: Run, placement: Placement) -> Breach | None:
    if not placement.trace.finite or (placement.lawful and placement.ends_well):
        return None
    count, start = len(placement.trace), f"with N = {run.steps}, "
    step = count - 1 if placement.lawful else int((abs(placement.misses) > 1).any(0).argmax())
    got, allowed = placement.carried.level.at(step), placement.carried.allowed.at(step)
    want, is_level = placement.levels.at(step + 1), on_curve(placement, step)
    if step == count - 1:
        aimed = abs(got.noise - want.noise) <= allowed.noise  # a method may well be right on the way there
        short = got.noise > allowed.noise and (aimed or is_level or abs(got.signal - 1) <= allowed.signal)
        message = (
            f"{start}a perfect model's sample is {got.signal:.4g} x_0 with noise of {abs(got.noise):.3g}"
        )
        message += ": the run stops short of clean data" * bool(short)
        return Breach(
            run, placement, step, "stops-short" if short else "wrong-solver-weight", message, _in_sample(*got)
        )
    where = f"the input of call {step + 2}, labelled {placement.trace.labels[step + 1]:.5g},"
    weights, signal_fits = placement.trace.weights, abs(placement.misses[0, step]) <= 1
    if is_level and not (
        signal_fits and (weights.noisy[step] or weights.depth > 1 or placement.curve != Curve(0))
    ):
        diagnosis, what = "wrong-landing", f"is at {_label(subject, placement, got)}"
        what += f", not at {_label(subject, placement, want)}" * (placement.trace.levels is not None)
    elif signal_fits and (weights.noisy.any() or weights.depth == 1):
        diagnosis = "wrong-noise-level"
        what = f"has noise of {got.noise / got.signal:.5g} for each unit of signal, "
        what += f"but should have {want.noise / want.signal:.5g}"
        what += "; the minus says that the noise is turned round" * bool(got.noise < 0)
    elif signal_fits:
        diagnosis, what = (
            "wrong-solver-weight",
            f"holds {got.noise:.5g} ε, but should hold {want.noise:.5g} ε",
        )
    else:
        diagnosis, what = (
            "wrong-solver-weight",
            f"holds {got.signal:.5g} x_0, but should hold {want.signal:.5g} x_0",
        )
    return Breach(run, placement, step, diagnosis, f"{start}{where} {what}", _in_steps(placement))


def _in_steps(placement: Placement) -> str:
    """What the worst of the steps that break a law does."""
    got, want = placement.carried.level.at(np.s_[:-1]), placement.levels.at(np.s_[1:-1])
    excess = abs(got.noise / got.signal) / (want.noise / want.signal) - 1
    worst = max(np.nan_to_num(excess[(abs(placement.misses) > 1).any(0)]), key=abs)
    if not 1e-4 < abs(worst) < 1e3:
        return ""
    share = f"{abs(worst):.{2 if abs(worst) < 0.1 else 0}%}"
    return f"the model meets up to {share} {'more' if worst > 0 else 'less'} noise than it is told of"


def _step_errors(placement: Placement) -> tuple[Array, Array]:
    """The length of each step in log(σ / α), and by what share of the state it misses its level."""
    levels, carried = placement.levels, placement.carried
    misses: Array = np.subtract(carried.level, levels.at(np.s_[1:]))
    errors: Array = abs(misses) - carried.allowed
    logs: Array = np.log(levels.noise / levels.signal)
    lengths = abs(logs[1:] - logs[:-1])
    return lengths[:-1], (errors.max(0).clip(0) / np.hypot(*levels)[1:])[:-1]


def only_approximates(placed: Placed) -> bool:
    """Whether it is a first-order SDE solver: each step misses its level by the square of its length."""
    runs = [each for _, each in placed if not each.lawful] or [placed[0][1]]
    runs.sort(key=lambda each: (each.trace.exact, len(each.trace)))
    longest, weights = runs[-1], runs[-1].trace.weights
    if len(longest.trace) < 20 or weights.depth > 1 or not weights.noisy[:-1].all():
        return False
    lengths, errors = _step_errors(longest)
    length, error = np.median(lengths), np.median(errors)
    if not ((errors <= 4 * lengths**2).all() and np.median(abs(longest.misses[0])) > 1 and length < 0.22):
        return False
    # One run cannot tell the square of a length from a small share of it. A shorter one can.
    shorter = [x for x in runs if 8 <= len(x.trace) <= len(longest.trace) / 2 and x.table is longest.table]
    medians = [np.median(_step_errors(each), axis=1) for each in shorter[-1:]]
    return all(other / error > (step / length) ** 1.5 for step, other in medians)


def _other_steps(subject: Subject, run: Run, told: Placement, own: Array | None) -> Iterator[Placement]:
    """Lists of the table that the loop may really have followed."""
    trace, table = told.trace, run.schedule
    steps = placing.told_steps(trace, told.table, subject.first_step)
    if steps is None:
        return
    named = [spacing.levels(len(table), len(trace)) for spacing in SPACINGS]
    for each in dict.fromkeys(
        map(tuple, [steps - 1, steps + 1, *([] if own is None else [own]), steps[::-1], *named])
    ):
        if len(each) == len(trace) and not flaw(np.array(each), len(table), len(trace)):
            yield placing.on_table(trace, told.conventions, table, np.array(each))


def _other_tables(subject: Subject, told: Placement) -> Iterator[tuple[Schedule, Placement]]:
    steps = placing.told_steps(told.trace, told.table, subject.first_step)
    for table in (vectors.schedules()[name] for name in STANDARD):
        if (
            steps is not None
            and told.table is not None
            and table is not told.table
            and len(table) == len(told.table)
        ):
            yield table, placing.on_table(told.trace, told.conventions, table, steps)


def mislabelled(
    subject: Subject, failing: Placed, own: Callable[[Run], Array | None], passes: Callable[[Placed], bool]
) -> tuple[str, str] | None:
    """A diagnosis and its sentence, if every step is right on other steps of the table or on another
    table.
    """
    runs = sorted(
        ((run, x) for run, x in failing if len(x.trace) > 2 and x.trace.finite),
        key=lambda x: not x[1].trace.exact,
    )
    # A model that is told far too low a level drives x beyond all bounds, where no weight can be read.
    runs = [
        (run, x) for run, x in runs if abs(x.trace.states).max() < 1e3 * max(x.levels.noise[0], 1)
    ] or runs
    runs = list({(run.schedule, run.steps): (run, x) for run, x in runs[::-1]}.values())[::-1][:5]

    def kept(found: Iterator[Placement]) -> Placement | None:
        return next((x for x in map(placing.ended, found) if x.lawful and x.ends_well), None)

    moved: Placed = []
    for run, told in runs:
        if (found := kept(_other_steps(subject, run, told, own(run)))) is None:
            break
        moved.append((run, found))
    if runs and len(moved) == len(runs) and passes(moved):
        return "wrong-label", told_otherwise(subject, *runs[0], moved[0][1])
    for table, placement in _other_tables(subject, runs[0][1]) if runs else ():
        if (found := kept(iter([placement]))) and passes([(runs[0][0], found)]):
            return (
                "wrong-schedule",
                f"{runs[0][0].op} follows the {table.name} schedule, not the β that the subject has",
            )
    return None


def told_otherwise(subject: Subject, run: Run, told: Placement, real: Placement) -> str:
    off = abs(told.levels.share - real.levels.share)[:-1]
    call, labels = int((off >= off.max() / 4).argmax()), told.trace.labels
    message = (
        f"with N = {run.steps}, the model is told {labels[call]:.5g} for an input at "
        f"{_label(subject, told, real.levels.at(call))}"
    )
    if told.trace.levels is not None:
        return (
            f"{message}, but noise_level says that this means {_label(subject, told, told.levels.at(call))}"
        )
    if real.steps is not None and len(shift := set(labels - subject.step(real.steps[:-1]))) == 1:
        message += (
            f". If its steps count from {subject.first_step + shift.pop():g}, declare that as first_step"
        )
    return message
