"""Holds the steps of a loop to one method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ..compare.comparison import Answers, Comparison
from ..compare.fitting import Context, fit, followed
from ..conventions import Conventions
from ..diagnosis.levels import Breach, Placed
from ..dtypes import CONFORMANT, ROUNDOFF
from ..facts import Shown
from ..methods import METHODS
from ..methods.method import ENDINGS
from ..plan.runs import Run
from ..traces import placing, steps
from ..traces.identifying import Reading, identify
from ..traces.placing import Placement
from . import failures, loop_lists


@dataclass(frozen=True)
class Match:
    """A method, and each row of each run beside it."""

    reading: Reading
    compared: dict[Comparison, tuple[Run, Placement]]

    @cached_property
    def failing(self) -> list[Comparison]:
        return [each for each in self.compared if not each.passes]

    @cached_property
    def wrong(self) -> Placed:
        return list(dict.fromkeys(self.compared[each] for each in self.failing))

    def facts(self, context: Context) -> list[object]:
        comparisons = list(self.compared)
        counts = failures.counted(context.subject, comparisons)
        return [*comparisons, *counts, _shown(context, self.reading, self.compared)]

    def leaves(self, breach: Breach) -> bool:
        """A run that passes has its noise accounted for by the method, except in a step that was not judged.

        In 16 bits, under real noise, or where half the digits of its input cancel, such a step's weights
        cannot be read either.
        """
        if breach.diagnosis == "stops-short" or (breach.run, breach.placement) in self.wrong:
            return True
        own = [x for x, (_, placement) in self.compared.items() if placement is breach.placement]
        judged = [x.case.past.position[x.judged.any(1)] for x in own if x.case.past]
        trace = breach.placement.trace
        before, after = abs(trace.states[breach.step : breach.step + 2, 0]).max(1)
        fine = ROUNDOFF[trace.dtype] <= CONFORMANT and not breach.run.real
        fine &= bool(after > before * CONFORMANT**0.5)
        return bool(judged) and breach.step not in judged[-1] and fine


def match(context: Context, given: Conventions, placed: Placed, reading: Reading) -> Match:
    found = Match(reading, _compared(context, given, placed, reading))
    if found.failing and reading.method.name == "ddpm" and "sampler" not in given:
        # DDIM at η = 1 differs only in what it may do after clipping.
        ddim = match(context, given, placed, Reading(METHODS["ddim"], {}, 1.0))
        found = found if ddim.failing else ddim
    if any(run.pairs == 1 for run, _ in found.wrong):  # then a large batch can only show the same, by chance
        return Match(found.reading, {x: pair for x, pair in found.compared.items() if pair[0].pairs == 1})
    return found


def _compared(
    context: Context, given: Conventions, placed: Placed, reading: Reading
) -> dict[Comparison, tuple[Run, Placement]]:
    """The rows with large values go first, since clipping is read from the first."""
    asked: dict[Answers, tuple[Run, Placement]] = {}
    # In 16 bits an estimate of the noise is mostly rounding, so runs with known noise speak for the others.
    known = {x.trace.dtype for _, x in placed if x.trace.exact and ROUNDOFF[x.trace.dtype] > CONFORMANT}
    placed = [(run, x) for run, x in placed if x.trace.exact or x.trace.dtype not in known]
    etas: dict[object, float | None] = {}
    for run, placement in sorted(
        placed, key=lambda x: (x[0].real, len(x[1].trace) < 6, not x[1].trace.exact)
    ):
        usable = loop_lists.usable(context.subject, placement, reading)
        # A run with replaced draws shows a fitted η better than one with the same N and real ones.
        here = replace(reading, eta=etas.get((run.schedule, run.steps, run.eta), reading.eta))
        noisy = here.takes_eta and bool(here.eta_when(run.eta))
        rows = [
            steps.answers(run, placement, row, reading.method.depth, usable, noisy)
            for row in range(placement.trace.states.shape[1])
        ]
        if len(rows[0].case):
            first = here.of(rows[0], given).case
            etas[run.schedule, run.steps, run.eta] = first.eta
            asked |= {
                steps.under(x, first.eta, first.settings["ending"]): (run, placement)
                for x in rows[::-1]
                if len(x.case)
            }
    fixed = given | {
        key: x for key, x in reading.conventions.items() if key != "variance"
    }  # all runs decide that
    return dict(zip(fit(context, list(asked), fixed) if asked else [], asked.values(), strict=True))


def passes(context: Context, given: Conventions, placed: Placed) -> bool:
    """One run is tried by itself first, as a wrong guess mostly fails there."""
    reading, lead = identify(placed, given), min(placed, key=lambda x: (x[0].real, len(x[1].trace) < 6))
    trials = [[lead]] * (len(placed) > 1) + [placed]
    return all(each.passes for runs in trials for each in _compared(context, given, runs, reading))


def other_placements(context: Context, placed: Placed, failing: list[Comparison]) -> Iterator[Placed]:
    """Where the laws are too rough to find the levels, the method may.

    One or two rounded labels can keep them by chance. In 16 bits, and where a real network's last estimate
    is nearly its input, the weights do not show where a run ends. Nor do they tell x from x / α
    at a table's lowest level.
    """
    if all(len(x.trace) < 3 and not x.fitted for _, x in placed):
        refitted = [(run, found) for run, x in placed if (found := placing.refitted(x, rounded=True))]
        yield from [refitted] * (len(refitted) == len(placed))
    if not context.subject.recorded and not all(x.case.last[x.bad_rows].all() for x in failing):
        return  # another end mends only the last step
    rough = [x for _, x in placed if context.subject.recorded or ROUNDOFF[x.trace.dtype] > CONFORMANT]
    rough += [x for _, x in placed if x.table is not None and x.levels.noise[-1] > 0 and x not in rough]
    for ends in zip(*map(placing.ends, rough), strict=False):
        ended = dict(zip(rough, ends, strict=True))
        yield [(run, ended.get(x, x)) for run, x in placed]


def title(reading: Reading, found: Conventions) -> str:
    words = (each.get(found[key], "") for key, each in reading.method.variants.items())
    return ", ".join(filter(None, (reading.method.title, *words)))


def _shown(context: Context, reading: Reading, compared: dict[Comparison, tuple[Run, Placement]]) -> Shown:
    """The method in words, as its longest ordinary run has it."""
    if not compared:
        return Shown(context.op, {})
    follows = followed(list(compared))
    found = follows or {"sampler": reading.method.name}
    lead = max(compared, key=lambda each: (len(each.case) <= 64, len(each.case)))
    words, placement = ["nearest to " * (not follows) + title(reading, lead.conventions)], compared[lead][1]
    if reading.takes_eta and reading.method.name != "ddpm":
        told = context.subject.names(context.op, "eta")
        words += [
            "any η" if told else f"{'γ' if reading.method.name == 'tcd' else 'η'} = {lead.case.eta:.4g}"
        ]
    if reading.method.depth:
        clean = placement.levels.noise[-1] == 0 and reading.method.name not in ("lms", "plms")
        words += [ENDINGS[lead.case.settings["ending"]] or ENDINGS["last"] * bool(clean)]
    if placement.table is not None:
        found |= {"final_alpha_bar": "one" if placement.levels.noise[-1] == 0 else "first"}
    return Shown(context.op, found, ", ".join(filter(None, words)))
