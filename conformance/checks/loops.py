"""Checks a sampler from its traces, in two layers: the laws that all keep, and then its method."""

from collections.abc import Iterator

from ..compare.fitting import Context
from ..conventions import CHOICES, DEFAULTS, NUMBERS
from ..diagnosis import levels
from ..facts import Bag, Count, Failure, Shown
from ..observe.loops import Ran
from ..ops import LOOPS
from ..plan.subject import Subject
from ..traces import placing
from ..traces.identifying import identify
from . import loop_lists, loop_noise
from .loop_faults import Mismatch
from .loop_laws import by_laws
from .loop_matching import match, other_placements, passes
from .loop_measures import measures

# Other methods' findings of these bind no loop.
_OWN = ("final_alpha_bar", "spacing", "offset", "rounding")


def check_loop(op: str, subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    rans, context = seen.of(Ran, op), Context(subject, earlier, op)
    given = context.settled(
        tuple(key for key in (*LOOPS[op].conventions, *CHOICES, *NUMBERS) if key not in _OWN)
    )
    conventions = DEFAULTS | given | {"declared_end": subject.declared(op).get("final_alpha_bar")}
    whole = [(x.run, x.trace) for x in rans if x.trace and not x.run.stop_after]
    placed = placing.place_all(whole, conventions, subject.has_table, subject.first_step)
    facts = Bag(tuple(loop_noise.check_calls(subject, rans)))
    facts = facts.plus(
        [Count(op, "", skipped="too long to find the levels behind its rounded labels")]
        * (len(whole) - len(placed))
    )
    if not placed:
        yield from facts.plus(loop_lists.check_lists(subject, rans, [], None, seen)).items
        return
    reading = identify(placed, given)
    matched = None if given.get("sampler") == "custom" else match(context, given, placed, reading)
    others = other_placements(context, placed, matched.failing) if matched and matched.failing else ()
    if better := next((each for each in others if passes(context, given, each)), None):
        placed, reading = better, identify(better, given)
        matched = match(context, given, placed, reading)
    facts = facts.plus(loop_lists.check_lists(subject, rans, placed, reading, seen))
    facts = facts.plus(loop_noise.check_noise(subject, rans, placed))
    fair = [(run, each) for run, each in placed if loop_lists.usable(subject, each, reading).all()]
    breaches = [found for run, each in fair if (found := levels.breach(subject, run, each))]
    breaches.sort(
        key=lambda each: (
            each.run.real,
            not 6 <= len(each.placement.trace) <= 32,
            not subject.fixed and len(each.run.schedule) < 100,
        )
    )
    if matched is None:
        facts = facts.plus(by_laws(subject, placed, breaches)).plus(
            [Shown(op, {key: conventions[key] for key in ("sampler", "prediction")}, "a custom sampler")]
        )
    else:
        left = [each for each in breaches if matched.leaves(each)]
        if matched.failing:
            facts = Mismatch(context, seen, given, placed, matched, left).explained(facts)
        else:
            facts = facts.plus([*matched.facts(context), *by_laws(subject, [], left)])
    yield from facts.items
    yield from measures(subject, placed, breaches if facts.of(Failure) else [])
