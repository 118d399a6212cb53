"""Finds why a loop does not match its method: its labels, its noise, or the weights of its steps."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ..compare.comparison import STANDARD_ERRORS, Comparison
from ..compare.fitting import Context
from ..conventions import Conventions
from ..diagnosis import levels
from ..diagnosis.causes import causes_of
from ..diagnosis.levels import Breach, Placed
from ..diagnosis.naming import Cause, described
from ..dtypes import Array
from ..facts import Bag, Doubt, Failure
from ..limits import EDITION
from ..observe.loops import Ran
from ..observe.tables import Listed
from ..plan.case import NOISE_COLUMN, SMALL_COLUMNS, Tag
from ..plan.cases import MANY_ROWS
from ..plan.runs import Run
from ..reports.report import Site
from ..traces import placing
from . import failures
from .loop_laws import by_laws, law_failure
from .loop_matching import Match, passes, title


@dataclass(frozen=True)
class Mismatch:
    context: Context
    seen: Bag
    given: Conventions
    placed: Placed
    match: Match
    breaches: list[Breach]

    def explained(self, facts: Bag) -> Bag:
        """`facts` are those of the other checks of the loop, some of which may follow from the cause."""
        noise = [each for each in facts.of(Failure) if each.diagnosis == "wrong-noise"]
        clear = Bag(tuple(each for each in facts.items if each not in noise or each.merit.clear))
        stateless = not any(each.spoils for each in facts.of(Failure))
        if stateless and (sentence := self._rows_interfere()):
            return self._rooted(clear, "wrong-clipping", sentence)
        if found := levels.mislabelled(self.context.subject, self.match.wrong, self._own_list, self.passes):
            return self._rooted(clear, *found)
        flaws = [each for each in noise if each.merit.clear or not each.dependent]
        if flaws and all(run.real for run, _ in self.match.wrong):
            spoilt = failures.following(flaws[0], self._plain_failures())[1:]
            return facts.plus([*self.match.facts(self.context), *spoilt])
        if found := self._of_real_draws():
            return self._rooted(clear, *found)
        return self._of_steps(clear)

    def passes(self, placed: Placed) -> bool:
        return passes(self.context, self.given, placed)

    def _own_list(self, run: Run) -> Array | None:
        found = (each.valid for each in self.seen.of(Listed, "timesteps") if each.schedule is run.schedule)
        return next(found, {}).get(run.steps)

    def _plain_failures(self) -> list[Failure]:
        plain = described(self.context, None)
        return [failures.of_values(self.context.subject, x, x.bad_rows, plain) for x in self.match.failing]

    def _rooted(self, facts: Bag, diagnosis: str, message: str) -> Bag:
        """With one cause for every wrong step and list."""
        counts = tuple(dict.fromkeys(run.steps for run, _ in self.match.wrong))
        dtype, site = self.match.wrong[0][1].trace.dtype, Site(key="", edition=EDITION)
        root = Failure(self.context.op, "labels", dtype, diagnosis, message, site=site, counts=counts)
        lists = [each for each in facts.of(Failure) if each.diagnosis == "bad-timesteps"]
        others = [each for each in facts.items if not isinstance(each, Failure) or each not in lists]
        spoilt = failures.following(root, [*self._plain_failures(), *lists])
        return Bag((*others, *self.match.facts(self.context), *spoilt))

    def _rows_interfere(self) -> str:
        """A sentence, if two runs that differ only in their second row step differently in the first."""
        replaced = [(run, x.trace) for run, x in self.placed if not run.real and x.trace.finite]
        for (run, one), (other, two) in itertools.permutations(replaced, 2):
            twins = vars(run) == vars(other) | {"tags": other.tags | {Tag.LARGE_TARGETS}}
            if (
                twins
                and one.states.shape == two.states.shape
                and np.array_equal(one.states[0], two.states[0])
            ):
                first, second = one.states[:, 0, :SMALL_COLUMNS], two.states[:, 0, :SMALL_COLUMNS]
                if one.exact and (abs(first - second).max(1) > 0.01 * abs(second).max(1)).any():
                    return (
                        f"with N = {run.steps}, a row whose x̂_0 lies within ±1 steps differently "
                        "when another row's is large, as under one threshold for the whole batch"
                    )
        return ""

    def _of_real_draws(self) -> tuple[str, str] | None:
        op, wrong = self.context.op, [run for run, _ in self.match.wrong]
        if all(run.real for run in wrong) and any(not run.real for run, _ in self.placed):
            if all(run.pairs > 1 for run in wrong):
                return (
                    "wrong-broadcast",
                    f"{op} is right on a batch of 2, but not in the last rows of one of {MANY_ROWS}",
                )
            return (
                "wrong-noise",
                f"{op} is right when its draws are replaced, so its own are not independent and normal",
            )
        if self.match.reading.takes_eta and any(map(self._draws_once, self.seen.of(Ran, op))):
            return "wrong-noise", f"{op} draws noise for its first step, and adds the same in the later ones"
        return next((("wrong-noise", each.scarce) for each in self.seen.of(Ran, op) if each.scarce), None)

    def _draws_once(self, ran: Ran) -> bool:
        """Whether it draws its start and one array more, in a run of many steps."""
        size = math.prod(ran.run.layout(self.context.subject)[0])
        trace = ran.trace
        return bool(trace and len(trace) > 5 and ran.reply.drawn == 2 * size and trace.weights.noisy[0])

    def _relabelled(self, breach: Breach) -> str:
        """A sentence, if the run is right on levels that follow no list."""
        run, told = breach.run, breach.placement
        if self.context.subject.recorded or not told.trace.exact or len(told.trace) < 5:
            return ""
        # A second stage that is told its step's start is at the level of the label after it.
        ahead = placing.joined(told.bounded.at(np.s_[1:-1]), told.bounded.at(np.s_[-2:]))
        fitted = (placing.refitted(told, late) for late in (False, True))
        for real in filter(None, itertools.chain([replace(told, bounded=ahead, steps=None)], fitted)):
            definite = real.errors.noise.max() < 1e-2 * real.levels.noise.max()
            if real.lawful and real.ends_well and definite and self.passes([(run, real)]):
                return levels.told_otherwise(self.context.subject, run, told, real)
        return ""

    def _causes(self, first: Breach | None) -> list[tuple[Comparison, Array, Cause, bool]]:
        """Each with whether the search found it."""
        diagnosis = first.diagnosis if first else "wrong-solver-weight"
        on_table = self.match.reading.method.otherwise and diagnosis == "wrong-solver-weight"
        unnamed = described(self.context, None if on_table else diagnosis)
        causes = list(causes_of(self.context, list(self.match.compared), unnamed))
        if self.context.subject.recorded:  # its first wrong step is what counts
            failing = self.match.failing[0]
            shown = [x for x in causes if failing.bad_rows[0] in x[1] and len(x[1]) > 2 and x[2].shown]
            causes = shown[:1] or [(failing, failing.bad_rows, unnamed)]
        effect = first.effect if first else ""
        return [
            (
                x,
                rows,
                replace(cause, effect=effect * (cause.diagnosis != "not-finite")),
                cause.sentence is not unnamed.sentence,
            )
            for x, rows, cause in causes
        ]

    def _doubt(self, values: list[Failure], named: bool) -> str:
        """Says so if the loop may be right as another kind of sampler, or for another kind of model."""
        if "sampler" not in self.given and not named and levels.only_approximates(self.placed):
            return (
                f"{self.context.op} keeps each level only to first order in the step, as the Euler–Maruyama "
                "method does. The spec has no such method, and cannot tell whether that is meant"
            )
        open_ = self.context.subject.names("noise_level", "t") and "prediction" not in self.given
        return next((x.message for x in values if open_ and x.diagnosis == "prediction-mixup"), "")

    def _may_be_custom(self, values: list[Failure], named: bool) -> bool:
        """A first-order step has one freedom, how much noise it renews. Beyond that nothing is a choice."""
        lawful = all(x.diagnosis == "stops-short" for x in self.breaches)
        if "sampler" in self.given or not lawful or not all(x.trace.finite for _, x in self.match.wrong):
            return False
        if any(each.diagnosis == "wrong-clipping" for each in values):
            return False
        return bool(self.match.reading.method.depth) or not (
            named or all(map(_same_noise, self.match.failing))
        )

    def _of_steps(self, facts: Bag) -> Bag:
        subject, op, reading, failing = (
            self.context.subject,
            self.context.op,
            self.match.reading,
            self.match.failing,
        )
        # The model of a recorded run may leave some weights open, so only a step that fails can be quoted.
        breaches = [x for x in self.breaches if not subject.recorded or x.step in failing[0].bad_rows]
        first = next((each for each in breaches if each.diagnosis != "stops-short"), None)
        found = {
            failures.of_values(subject, x, rows, cause): named
            for x, rows, cause, named in self._causes(first)
        }
        values, named = list(found), any(found.values())
        unplaced = all(x.diagnosis == "wrong-landing" for x in values if found[x])
        if first and unplaced and (sentence := self._relabelled(first)):
            return self._rooted(facts, "wrong-label", sentence)
        if doubt := self._doubt(values, named):
            return facts.plus([Doubt(op, doubt)])
        stops = Bag(tuple(by_laws(subject, [], [x for x in breaches if x.diagnosis == "stops-short"]))).of(
            Failure
        )
        if self._may_be_custom(values, named):
            nearest = max(values, key=lambda each: (each.shown, each.merit)).message
            text = (
                f"{op} keeps the laws of every sampler, but matches no known method. The nearest is "
                f"{title(reading, failing[0].conventions)}: {nearest}. "
                f"Declare {{'sampler': '{reading.method.name}'}} to hold it to that method, "
                "or {'sampler': 'custom'} to hold it to the laws alone"
            )
            return facts.plus([*stops, Doubt(op, text)])
        if (
            first
            and not named
            and first.diagnosis != "wrong-solver-weight"
            and not all(map(_same_noise, failing))
        ):
            values = failures.following(law_failure(subject, first, breaches), values)
        elif known := [x for x in values if found[x] and x.diagnosis != "not-finite"]:
            values = [x if found[x] else replace(x, root=known[0]) for x in values]
        landing = next(
            (x for x in values if x.diagnosis not in (None, "not-finite", "wrong-solver-weight")), None
        )
        return facts.plus(
            [*self.match.facts(self.context), *values, *(replace(x, root=landing) for x in stops)]
        )


def _same_noise(comparison: Comparison) -> bool:
    """Whether nearly every step adds as much noise as the method does, to within 1% and chance."""
    case, errors = comparison.case.first_columns(1), comparison.answers.standard_error
    assert case.past is not None
    unit = case.given(**{name: 0 * x + (name == "noise") for name, x in case.inputs.items()})
    wanted = unit.floats(comparison.conventions | {"clip": None, "final_clip": None})[:, 0]
    chance = 0 if errors is None else STANDARD_ERRORS * errors[:, NOISE_COLUMN]
    miss = abs(wanted * comparison.conventions["noise_scale"] - case.past.added)
    return bool(np.mean(miss <= 0.01 * wanted + 1e-5 + chance) > 0.9)
