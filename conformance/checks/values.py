"""Holds each method's answers to the oracle: the golden vectors, the sweeps, and awkward batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..compare.comparison import Answers, Comparison, compare
from ..compare.fitting import Context, fit, followed
from ..compare.statistics import Flaw, noise_flaw, repeats
from ..conventions import DEFAULTS
from ..diagnosis.causes import causes_of
from ..dtypes import ROUNDOFF
from ..facts import Bag, Failure, Merit, Note, Shown
from ..limits import EDITION
from ..observe.calls import Called, place
from ..observe.methods import Answered, Drawn
from ..plan.case import Tag
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import reproduction
from . import failures

_APPROXIMATIONS = {"cdf": "the tanh CDF", "bin_floor": "a floor on a bin's mass"}


def check_method(op: str, subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    answered = [each.answers for each in seen.of(Answered, op)]
    found = Bag(tuple(judged(Context(subject, earlier, op), answered)) if answered else ())
    yield from _problems(subject, seen.of(Called, op), found.of(Comparison))
    for drawn in seen.of(Drawn, op):
        dtype = subject.dtypes[0]
        what = f"the noise of {op}" + ", where none is given," * (Tag.OWN_NOISE in drawn.case.tags)
        if flaw := noise_flaw(drawn.draws, 4 * ROUNDOFF[dtype]):
            yield failures.of_noise(op, dtype, flaw.of(what), drawn.case.edition)
        elif repeats(drawn.draws[0], drawn.again):
            yield failures.of_noise(op, dtype, Flaw("is the same when a step is taken again").of(what))
    yield from found.items
    yield from _decoder_cost(found.of(Comparison))


def judged(context: Context, answered: list[Answers]) -> Iterator[object]:
    """Fit the conventions, compare, and name the cause of each failure."""
    comparisons = fit(context, answered, context.settled(answered[0].case.op.conventions))
    yield from comparisons
    yield from failures.counted(context.subject, comparisons)
    yield from (failures.of_values(context.subject, *each) for each in causes_of(context, comparisons))
    yield Shown(context.op, followed(comparisons))


def _problems(subject: Subject, calls: list[Called], comparisons: list[Comparison]) -> Iterator[object]:
    """Calls that raised, returned the wrong shape or type, or wrote to an array."""
    # A method that breaks on one layout, but is right on another, has its axes wrong.
    broken = {tag for each in calls if each.problems for tag in each.case.tags}
    right = [
        each.case
        for each in comparisons
        if Tag.EXACT_BATCH in each.case.tags and Tag.ALONE not in each.case.tags and each.passes
    ]
    by_rank = [case for case in right if Tag.RANK in case.tags and len(case) > 2]
    axes = ""
    if Tag.RANK in broken and (by_rank or (right and Tag.FEW_STEPS not in broken and not subject.scalar_t)):
        example = (by_rank or right)[0]
        axes = f", but is right on one of shape {(len(example), *subject.shape(example.shape))}"
        axes += f". If it is meant for one rank alone, declare data_rank = {len(example.shape) + 1}" * bool(
            by_rank
        )
    for each in calls:
        op, case, dtype = each.op, each.case, each.dtype
        for what in sorted(each.changed):
            site = Site(key="", edition=case.edition if what.startswith("its argument") else EDITION)
            yield Failure(op, case.id, dtype, "mutates-state", f"{op} changes {what}", site=site)
        for result in sorted(each.result_dtypes - {dtype}):
            message = f"{op} returns {result} when it is given {dtype}"
            if ROUNDOFF.get(result, 1.0) > ROUNDOFF[dtype]:
                yield Failure(
                    op, case.id, dtype, None, message, "dtype", site=Site(key="", edition=case.edition)
                )
            else:
                yield Note(message + "; that loses nothing, but costs memory and time")
        for rows, reply in each.problems:
            failure = failures.of_reply(
                *(op, case.id, dtype, reply, place(subject, case, rows), case.edition),
                reproduce=partial(reproduction.of_call, subject, case, dtype, rows),
                merit=Merit(rank=(-len(rows),)),
            )
            yield (
                replace(failure, diagnosis="wrong-broadcast", message=failure.message + axes)
                if axes
                else failure
            )


def _decoder_cost(comparisons: list[Comparison]) -> Iterator[Note]:
    """The tanh CDF and the floor are legitimate, but they do change the bound."""
    for each in [each for each in comparisons if each.passes and Tag.DECODER in each.case.tags][:1]:
        used = each.case.relevant(each.conventions)
        if names := [
            name for key, name in _APPROXIMATIONS.items() if used.get(key, DEFAULTS[key]) != DEFAULTS[key]
        ]:
            exact = compare(
                each.answers, each.conventions | {key: DEFAULTS[key] for key in _APPROXIMATIONS}
            ).want
            yield Note(
                f"the decoder uses {' and '.join(names)}, as is usual. That moves L_0 by up to "
                f"{abs(each.want - exact)[exact < 5].max(initial=0):.2g} "
                f"{used['units']} where the model is near "
                "the data, and by more where it is far off"
            )
