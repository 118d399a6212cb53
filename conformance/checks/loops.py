"""Checks a sampler from its traces, in two layers: the laws that all keep, and then its method."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..compare.comparison import STANDARD_ERRORS, Answers, Comparison
from ..compare.fitting import Context, fit, followed
from ..conventions import CHOICES, DEFAULTS, NUMBERS, Conventions
from ..diagnosis import levels
from ..diagnosis.causes import causes_of
from ..diagnosis.levels import Breach, Placed
from ..diagnosis.naming import described
from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..facts import Bag, Count, Doubt, Failure, Merit, Note, Order, Shown
from ..limits import EDITION
from ..methods import METHODS
from ..methods.method import ENDINGS
from ..observe.loops import Ran
from ..observe.tables import Listed
from ..ops import LOOPS
from ..plan.case import NOISE_COLUMN
from ..plan.cases import MANY_ROWS
from ..plan.runs import Run
from ..plan.subject import Subject
from ..reports.report import LevelCurve, Site, value
from ..reproductions import loop_scripts
from ..traces import laws, placing, steps
from ..traces.identifying import Reading, identify
from ..traces.placing import Placement
from . import failures, loop_lists, loop_noise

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
    placed = _placed_by_method(context, given, placed)
    reading = identify(placed, given)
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
    if given.get("sampler") == "custom":
        facts = facts.plus(_by_laws(subject, placed, breaches)).plus(
            [Shown(op, {key: conventions[key] for key in ("sampler", "prediction")}, "a custom sampler")]
        )
    else:
        facts = _by_method(context, seen, given, placed, reading, breaches, facts)
    yield from facts.items
    yield from _measures(subject, placed, breaches if facts.of(Failure) else [])


def _compared(
    context: Context, given: Conventions, placed: Placed, reading: Reading
) -> dict[Comparison, tuple[Run, Placement]]:
    """The rows with large values go first, since clipping is read from the first."""
    asked: dict[Answers, tuple[Run, Placement]] = {}
    etas: dict[object, float | None] = {}
    for run, placement in sorted(placed, key=lambda x: (not x[1].trace.exact, len(x[1].trace) < 6)):
        usable = loop_lists.usable(context.subject, placement, reading)
        rows = [
            steps.answers(run, placement, row, reading.method.depth, usable)
            for row in range(placement.trace.states.shape[1])
        ]
        if len(rows[0].case):
            # A run with replaced draws shows a fitted η better than one with the same N and real ones.
            eta = etas.get((run.schedule, run.steps, run.eta), reading.eta)
            first = replace(reading, eta=eta).of(rows[0], given).case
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


def _passes(context: Context, given: Conventions, placed: Placed) -> bool:
    return all(each.passes for each in _compared(context, given, placed, identify(placed, given)))


def _placed_by_method(context: Context, given: Conventions, placed: Placed) -> Placed:
    """Where the laws are too rough to find the levels, the method may.

    One or two rounded labels can keep them by chance. In 16 bits, and where a real network's last estimate
    is nearly its input, the weights do not show where a run ends.
    """
    few = all(len(x.trace) < 3 and not x.fitted for _, x in placed)
    rough = [x for _, x in placed if context.subject.recorded or ROUNDOFF[x.trace.dtype] > CONFORMANT]
    if not (few or rough) or _passes(context, given, placed):
        return placed
    options = [[(run, found) for run, x in placed if (found := placing.refitted(x, rounded=True))]] * few
    for ends in zip(*map(placing.ends, rough), strict=False):
        ended = dict(zip(rough, ends, strict=True))
        options.append([(run, ended.get(x, x)) for run, x in placed])
    return next((x for x in options if len(x) == len(placed) and _passes(context, given, x)), placed)


def _law_failure(subject: Subject, breach: Breach, breaches: list[Breach]) -> Failure:
    alike = [each for each in breaches if each.diagnosis == breach.diagnosis]
    got, run = breach.placement.carried.level.at(breach.step), breach.run
    return Failure(
        *(run.op, f"laws/{breach.diagnosis}", breach.placement.trace.dtype, breach.diagnosis, breach.message),
        site=Site(
            key="",
            signature=[] if run.real else [round(2e3 * float(x), 2) for x in (*got, 0, 0)],
            edition=EDITION,
        ),
        reproduce=partial(loop_scripts.of_law, subject, run, breach.placement, breach.step),
        merit=Merit(rank=(np.inf,)),
        effect=breach.effect,
        counts=tuple(dict.fromkeys(each.run.steps for each in alike)),
    )


def _by_laws(subject: Subject, placed: Placed, breaches: list[Breach]) -> Iterator[object]:
    for run, placement in placed:
        count = 2 * len(placement.trace)
        yield Count(run.op, placement.trace.dtype, count, inaccurate=count, counts=(run.steps,))
        if not placement.trace.finite:
            call = int(np.isfinite(placement.trace.states).all((1, 2)).argmin())
            yield Failure(
                *(run.op, run.id, placement.trace.dtype, "not-finite"),
                (
                    f"with N = {run.steps}, {run.op} has values that are not "
                    f"finite after call {call} of the model"
                ),
                site=Site(key="", edition=EDITION),
                reproduce=partial(loop_scripts.of_call, subject, run),
                merit=Merit(usual_schedule=run.steps > 5),
                counts=(run.steps,),
            )
    # A run that stops short is a fault of its own; of the rest, the first explains the others.
    for breach in {each.diagnosis == "stops-short": each for each in breaches[::-1]}.values():
        yield _law_failure(subject, breach, breaches)


def _by_method(
    context: Context,
    seen: Bag,
    given: Conventions,
    placed: Placed,
    reading: Reading,
    breaches: list[Breach],
    facts: Bag,
) -> Bag:
    subject, op = context.subject, context.op
    compared = _compared(context, given, placed, reading)
    if reading.method.name == "ddpm" and "sampler" not in given and not all(x.passes for x in compared):
        ddim = Reading(METHODS["ddim"], {}, 1.0)  # it differs only in what it may do after clipping
        again = _compared(context, given, placed, ddim)
        if all(each.passes for each in again):
            reading, compared = ddim, again
    comparisons, failing = list(compared), [each for each in compared if not each.passes]
    wrong = list(dict.fromkeys(compared[each] for each in failing))
    # Where a run passes, its method accounts for the noise, unless that step could not be judged. In 16 bits
    # such a step's weights cannot be read either.
    judged = {
        compared[x][1]: x.case.past.position[x.judged.any(1)] for x in comparisons if x.passes and x.case.past
    }
    breaches = [
        x
        for x in breaches
        if x.diagnosis == "stops-short"
        or (x.run, x.placement) in wrong
        or (
            x.step not in judged.get(x.placement, [x.step])
            and ROUNDOFF[x.placement.trace.dtype] <= CONFORMANT
        )
    ]
    matched = [*comparisons, *failures.counted(subject, comparisons), _shown(context, reading, compared)]
    if not failing:
        return facts.plus(matched).plus(_by_laws(subject, [], breaches))

    passes = partial(_passes, context, given)

    def own(run: Run) -> Array | None:
        found = (each.valid for each in seen.of(Listed, "timesteps") if each.schedule is run.schedule)
        return next(found, {}).get(run.steps)

    def rooted(diagnosis: str, message: str) -> Bag:
        counts = tuple(dict.fromkeys(run.steps for run, _ in wrong))
        root = Failure(
            op,
            "labels",
            wrong[0][1].trace.dtype,
            diagnosis,
            message,
            site=Site(key="", edition=EDITION),
            counts=counts,
        )
        plain = described(context, None)
        values = [failures.of_values(subject, each, each.bad_rows, plain) for each in failing]
        others = [
            each for each in facts.items if not isinstance(each, Failure) or each.diagnosis != "bad-timesteps"
        ]
        spoilt = [each for each in facts.of(Failure) if each not in others]
        return Bag((*others, *matched, *failures.following(root, [*values, *spoilt])))

    noise = [each for each in facts.of(Failure) if each.diagnosis == "wrong-noise"]
    with_flaws, facts = (
        facts,
        Bag(tuple(each for each in facts.items if each not in noise or each.merit.clear)),
    )
    if found := levels.mislabelled(subject, wrong, own, passes):
        return rooted(*found)
    only_real = all(run.real for run, _ in wrong)
    if only_real and (flaws := [each for each in noise if each.merit.clear or not each.dependent]):
        values = [
            failures.of_values(subject, each, each.bad_rows, described(context, None)) for each in failing
        ]
        return with_flaws.plus([*matched, *failures.following(flaws[0], values)[1:]])
    if only_real and any(not run.real for run, _ in placed):
        if all(run.pairs > 1 for run, _ in wrong):
            return rooted(
                "wrong-broadcast",
                f"{op} is right on a batch of 2, but not in the last rows of one of {MANY_ROWS}",
            )
        return rooted(
            "wrong-noise",
            f"{op} is right when its draws are replaced, so its own are not independent and normal",
        )
    if scarce := next((each.scarce for each in seen.of(Ran, op) if each.scarce), ""):
        return rooted("wrong-noise", scarce)
    lawful = all(x.diagnosis == "stops-short" for x in breaches) and all(x.trace.finite for _, x in wrong)
    if subject.recorded:  # its model may leave some weights open, so only a step that fails can be quoted
        breaches = [x for x in breaches if x.step in failing[0].bad_rows]
    first = next((each for each in breaches if each.diagnosis != "stops-short"), None)
    unnamed = described(context, first.diagnosis if first else "wrong-solver-weight")
    if reading.method.otherwise and unnamed.diagnosis == "wrong-solver-weight":
        unnamed = described(context, None)
    causes = list(causes_of(context, comparisons, unnamed))
    if subject.recorded:  # its first wrong step is what counts
        rows = failing[0].bad_rows
        shown = [x for x in causes if rows[0] in x[1] and len(x[1]) > 2 and x[2].shown]
        causes = shown[:1] or [(failing[0], rows, unnamed)]
    named = [cause for _, _, cause in causes if cause.sentence is not unnamed.sentence]
    effect = first.effect if first else ""
    values = [
        failures.of_values(
            subject, x, rows, replace(cause, effect=effect * (cause.diagnosis != "not-finite"))
        )
        for x, rows, cause in causes
    ]
    if (
        not named
        and first
        and not subject.recorded
        and first.placement.trace.exact
        and len(first.placement.trace) > 4
    ):
        run, told = first.run, first.placement
        for real in (placing.refitted(told, late) for late in (False, True)):
            if (
                real
                and real.ends_well
                and real.errors.noise.max() < 1e-2 * real.levels.noise.max()
                and passes([(run, real)])
            ):
                return rooted("wrong-label", levels.told_otherwise(subject, run, told, real))
    declared = "sampler" in given
    if not declared and not named and levels.only_approximates(placed):
        text = f"{op} keeps each level only to first order in the step, as the Euler–Maruyama method does"
        return facts.plus(
            [Doubt(op, f"{text}. The spec has no such method, and cannot tell whether that is meant")]
        )
    if (
        subject.names("noise_level", "t")
        and "prediction" not in given
        and any(x.diagnosis == "prediction-mixup" for x in values)
    ):
        return facts.plus([Doubt(op, next(x.message for x in values if x.diagnosis == "prediction-mixup"))])
    # A first-order step has one freedom, how much noise it renews. Beyond that, and the laws, nothing
    # is a choice.
    bound = any(each.diagnosis == "wrong-clipping" for each in values) or (
        not reading.method.depth and (bool(named) or all(map(_same_noise, failing)))
    )
    stops = list(_by_laws(subject, [], [each for each in breaches if each.diagnosis == "stops-short"]))
    if lawful and not declared and not bound:
        nearest = max(values, key=lambda each: (each.shown, each.merit)).message
        text = (
            f"{op} keeps the laws of every sampler, but matches no known method. The nearest is "
            f"{_title(reading, failing[0].conventions)}: {nearest}. "
            f"Declare {{'sampler': '{reading.method.name}'}} to hold it to that "
            "method, or {'sampler': 'custom'} to hold it to the laws alone"
        )
        return facts.plus([*_by_laws(subject, placed, []), *stops, Doubt(op, text)])
    if (
        first
        and not named
        and first.diagnosis != "wrong-solver-weight"
        and not all(map(_same_noise, failing))
    ):
        values = failures.following(_law_failure(subject, first, breaches), values)
    elif known := [
        x
        for x, (_, _, cause) in zip(values, causes, strict=True)
        if cause in named and x.diagnosis != "not-finite"
    ]:
        values = [
            x if cause in named else replace(x, root=known[0])
            for x, (_, _, cause) in zip(values, causes, strict=True)
        ]
    landing = next(
        (each for each in values if each.diagnosis not in (None, "not-finite", "wrong-solver-weight")), None
    )
    return facts.plus(
        [*matched, *values, *(replace(x, root=landing) for x in stops if isinstance(x, Failure))]
    )


def _same_noise(comparison: Comparison) -> bool:
    """Whether each step adds as much noise as the method does, to within 1% and chance."""
    case, errors = comparison.case.first_columns(1), comparison.answers.standard_error
    assert case.past is not None
    unit = case.given(**{name: 0 * x + (name == "noise") for name, x in case.inputs.items()})
    wanted = unit.floats(comparison.conventions | {"clip": None, "final_clip": None})[:, 0]
    chance = 0 if errors is None else STANDARD_ERRORS * errors[:, NOISE_COLUMN]
    return bool(
        (
            abs(wanted * comparison.conventions["noise_scale"] - case.past.added)
            <= 0.01 * wanted + 1e-5 + chance
        ).all()
    )


def _title(reading: Reading, found: Conventions) -> str:
    words = (each.get(found[key], "") for key, each in reading.method.variants.items())
    return ", ".join(filter(None, (reading.method.title, *words)))


def _shown(context: Context, reading: Reading, compared: dict[Comparison, tuple[Run, Placement]]) -> Shown:
    """The method in words, as its longest ordinary run has it."""
    if not compared:
        return Shown(context.op, {})
    found = followed(list(compared)) or {"sampler": reading.method.name}
    lead = max(compared, key=lambda each: (len(each.case) <= 64, len(each.case)))
    words, placement = [_title(reading, lead.conventions)], compared[lead][1]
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


def _measures(subject: Subject, placed: Placed, breaches: list[Breach]) -> Iterator[object]:
    """What is reported and not judged: the levels of one run, the order, and choices that are seldom
    meant.
    """
    main = [(run, x) for run, x in placed if run.schedule is subject.schedule("linear") and x.trace.finite]
    if not main:
        return
    run, lead = min(main, key=lambda x: (abs(np.log(x[0].steps / 25)), x[0].real))
    run, shown = (breaches[0].run, breaches[0].placement) if breaches else (run, lead)
    calls = np.unique(np.linspace(0, len(shown.trace), 200).astype(int))
    shares = shown.levels.share, np.append(shown.levels.share[0], abs(np.array(shown.carried.level.share)))
    shares[0][-1] *= shown.ends_well  # a result that keeps too much noise claims none
    labelled, actual = ([value(float(f"{x:.4g}")) for x in each[calls]] for each in shares)
    yield LevelCurve(configuration=subject.label, steps=run.steps, labelled=labelled, actual=actual)
    if (noise := lead.levels.noise[-1] / lead.levels.signal[-1]) > 0 and lead.ends_well:
        yield Note(
            f"{run.op} ends on its lowest level, not on clean data, "
            f"which leaves noise of {noise:.2g} in the sample"
        )
    longest = max((x for _, x in main), key=lambda each: len(each.trace))
    if (
        left := float(
            longest.levels.signal[0] ** 2 / (longest.levels.signal[0] ** 2 + longest.levels.noise[0] ** 2)
        )
    ) > 0.01 and run.op == "sample":
        yield Note(
            f"{run.op} starts from pure noise where ᾱ is {left:.2g}, "
            "so the model expects a signal that is not there"
        )
    smooth = {
        r.steps: x
        for r, x in main
        if x.trace.exact and not x.trace.weights.noisy.any() and 13 <= r.steps <= 100
    }
    if len(smooth) > 1 and not breaches:
        few, many = min(smooth), max(smooth)
        errors = [
            laws.gaussian_error(smooth[n].trace, smooth[n].levels, smooth[n].conventions) for n in (few, many)
        ]
        if min(errors) > 0 and np.isfinite(errors).all():
            yield Order(round(float(np.log(errors[0] / errors[1]) / np.log(many / few)), 1))
