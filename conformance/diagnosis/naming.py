"""Looks for the cause of one group of failing rows, and words it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..compare.comparison import Comparison, compare
from ..compare.fitting import Context
from ..conventions import LEARNED, Conventions
from ..dtypes import Array
from ..facts import Failure
from ..methods import METHODS
from ..ops import TABLES
from ..oracle.mutations import Mutation, table
from ..oracle.processes import Ladder
from ..oracle.tables import FORMS, Tables
from ..plan.case import SMALL_COLUMNS, Tag, evenly
from . import landing, search, weights
from .evidence import Evidence, evidence
from .faults import FAULTS, WITHOUT_ID

_WORTH_STATING = ("prediction", "variance", "clip", "elbo_clip", "units", "weighting")
_PARTS_OF_W = (
    ("remainder", "dropped-telescope", "the remainder log q(x_1 | x_0) − log q(x_T | x_0) is lost"),
    ("log_prior", "wrong-prior", "log p(x_T) is left out"),
)


@dataclass(eq=False)
class Cause:
    diagnosis: str | None
    sentence: Callable[[Comparison, int], str]
    explains: Callable[[Comparison, Array], bool] = lambda comparison, rows: False
    root: Failure | None = None
    first_row: bool = False  # the example is the first row that fails clearly, not the worst
    shown: bool = True  # if not, these rows are put down to the cause, though it was shown on others
    elementwise: bool = False  # it is a formula, so one number shows it
    effect: str = ""


def described(context: Context, diagnosis: str | None, why: str = "") -> Cause:
    """A cause whose sentence says what is off, and why if that is known."""

    def sentence(comparison: Comparison, row: int) -> str:
        case = comparison.case
        text = (
            f"{case.op.name} {context.subject.where(case, row)}: "
            f"{weights.what_is_off(comparison, row, bool(why))}"
        )
        text = text if case.past is None or case.steps is None else f"with N = {case.steps[row]}, {text}"
        assumed = [
            f"{k} = {x}"
            for k, x in case.relevant(comparison.conventions).items()
            if k in _WORTH_STATING and x
        ]
        if why or not assumed or np.isinf(comparison.ratio[row]).any():
            return f"{text}. Cause: {why}" if why else text
        return f"{text}, taking {', '.join(assumed)}"

    return Cause(diagnosis, sentence)


def at_pure_noise(context: Context) -> Cause:
    def sentence(comparison: Comparison, row: int) -> str:
        value = comparison.answers.got[row][~np.isfinite(comparison.answers.got[row])][0]
        return f"{context.op} gives {value} {context.subject.where(comparison.case, row)}, where ᾱ is zero"

    return Cause("not-finite", sentence, elementwise=True)


def clipping(context: Context, groups: list[tuple[Comparison, Array]]) -> Cause | None:
    """Small inputs get the right answer in every row, and only larger ones do not."""
    if not groups or groups[0][0].case.op.per_row:
        return None
    exact = [each for each, _ in groups if each.answers.standard_error is None]
    exact = [each for each in exact if Tag.REAL_DRAWS not in each.case.tags]  # those have no small inputs
    if not exact:  # the estimates of small values are too rough to tell
        return None
    for each in exact:
        unclipped = compare(each.answers, each.conventions | {"clip": None, "final_clip": None})
        small = np.s_[:, :SMALL_COLUMNS]
        tiny = abs(each.want) < 0.25  # near pure noise, a step makes even these large
        if (each.bad & tiny)[small].any() and (unclipped.bad & tiny)[small].any():
            return None
        if each.bad[:, each.case.columns :].any():
            return None
    # Clipping takes something away, from most steps; a stray value is no such thing.
    if (
        len({int(t) for each, rows in groups for t in each.case.t[rows]}) < 2
        and not groups[0][0].case.last.any()
    ):
        return None
    why = "large values are limited, but not as x̂_0 to one range or by a threshold for each row"
    return described(context, "wrong-clipping", why)


def at_a_glance(context: Context, comparison: Comparison, rows: Array) -> Cause | None:
    """The faults that have a mark of their own."""

    def last_step_noise(comparison: Comparison, rows: Array) -> bool:
        return bool(comparison.case.last[rows].all()) and weights.has_extra_noise(comparison, rows)

    def no_noise(comparison: Comparison, rows: Array) -> bool:
        # A variance in the place of a small σ is next to nothing too, so every row must show it.
        return weights.lacks_noise(comparison, evenly(rows, 8))

    if comparison.case.op.is_step and no_noise(comparison, rows):
        return replace(described(context, "missing-noise", "no noise is added"), explains=no_noise)
    if comparison.case.op.is_step and weights.reuses_output(comparison, evenly(rows, 8)):
        cause = described(context, "missing-noise", "the model's output stands where new noise belongs")
        return replace(cause, explains=lambda other, rows: weights.reuses_output(other, evenly(rows, 8)))
    if comparison.case.op.is_step and last_step_noise(comparison, rows):
        return replace(
            described(context, "last-step-noise", "the last step adds noise"), explains=last_step_noise
        )
    for part, fault, why in _PARTS_OF_W if comparison.case.op.name == "path_terms" else ():

        def lacks(comparison: Comparison, rows: Array, part: str = part) -> bool:
            missing = comparison.case.golden(comparison.conventions)[part].want
            error = comparison.answers.got - comparison.want
            restored = abs(error + missing) <= np.minimum(2 * comparison.allowed, abs(error) / 2)
            return bool(restored[comparison.bad].all())

        if lacks(comparison, rows):
            return replace(described(context, fault, why), explains=lacks)
    return None


def searched(
    context: Context, comparison: Comparison, rows: Array, strides_only: bool, first: bool
) -> Cause | None:
    """A landing or a mutation that gives these answers. After the first search, only an exact fit counts.

    A table that is read one step off moves the landing too, but in single steps as well as in strides.
    """
    op = comparison.case.op
    if op.name == "path_terms" or (op.name == "vlb_term" and (comparison.case.t[rows] == 1).all()):
        return None
    earlier, root = _earlier_table(context, op.name)
    for change in [{}, *(_other_variances(context, comparison) if first else [])]:
        found = evidence(comparison, rows, change)
        if (
            earlier
            and root
            and not isinstance(found.case.schedule, Ladder)
            and (match := search.match(None, earlier, found, FORMS[:2]))
        ):
            return replace(_matched(context, match, change), diagnosis=root.diagnosis, root=root)
        if strides_only and landing.lands_elsewhere(found):
            return _landing(context, change)
        # Larger inputs may fail only because the first fault has misled the detection of clipping.
        trusted = first or not op.is_step or found.case.columns < comparison.case.columns
        match = search.best_match(_catalogue(context, found), found) if trusted else None
        if match and change.keys() & match.mutation.conventions.keys():
            match = None  # it only undoes the change
        if match and len(match.mutation.sizes) > 1 and landing.lands_elsewhere(found):
            match = None  # a constant of free size fits too easily
        # A rough fit is enough for the first cause, unless the inputs are so large that they may bend it.
        if match and (
            match.exact or (first and not op.fallback and Tag.LARGE_TARGETS not in found.case.tags)
        ):
            cause = _matched(context, match, change)
            return (
                replace(cause, diagnosis=op.fallback)
                if op.name == "loss_weight" and match.fault == "prediction-mixup"
                else cause
            )
        if landing.lands_elsewhere(found):
            return _landing(context, change)
    return None


def slight_guard(context: Context, comparison: Comparison, rows: Array) -> Cause | None:
    """Of the faults that fail nowhere by much, a small guard is the one kind that is common."""
    guards = [("guard-epsilon", each) for each in FAULTS["guard-epsilon"].mutations]
    match = None if comparison.case.op.per_row else search.best_match(guards, evidence(comparison, rows))
    return _matched(context, match, {}) if match and match.exact else None


def _catalogue(context: Context, found: Evidence) -> list[tuple[str | None, Mutation]]:
    """A fault in an ELBO term is named after the term, unless it is one that another method has too."""
    op, seen = found.case.op, {failure.diagnosis for failure in context.earlier.of(Failure)}
    if found.case.past is not None and not (method := METHODS[found.conventions["sampler"]]).otherwise:
        shared = [
            (fault.id, each) for fault in FAULTS.values() if fault.in_any_method for each in fault.mutations
        ]
        return [*(("wrong-solver-weight", each) for each in method.faults), *shared]
    kinds = [fault for fault in FAULTS.values() if not op.fallback or fault.in_any_term or fault.id in seen]
    nameless = [] if op.fallback else [(None, mutation) for mutation in WITHOUT_ID]
    return [*nameless, *((fault.id, mutation) for fault in kinds for mutation in fault.mutations)]


def _other_variances(context: Context, comparison: Comparison) -> list[Conventions]:
    """A fault can mislead the detection, so the choices that it passed over are tried too."""
    case, now = comparison.case, comparison.conventions
    if "variance" not in case.op.conventions and not (case.past and METHODS[now["sampler"]].otherwise):
        return []
    declared = context.subject.declared(case.op.name).get("variance")
    variances = [declared] if declared else LEARNED if now["variance"] in LEARNED else ("beta_tilde", "beta")
    changes: list[Conventions] = [{"variance": each, "sampler": "ddpm"} for each in variances]
    changes += [{"sampler": "ddim"}]
    return [each for each in changes if case.relevant(now | each) != case.relevant(now)]


def _matched(context: Context, match: search.Match, change: Conventions) -> Cause:
    def explains(comparison: Comparison, rows: Array) -> bool:
        found, forms = evidence(comparison, rows, change), dict.fromkeys([match.form, *FORMS])
        # Mutations that are alike in single steps may differ in strides, so the whole kind is tried.
        kind = (match.mutation, *(FAULTS[match.fault].mutations if match.fault else ()))
        return any(search.match(match.fault, mutation, found, forms) for mutation in kind)

    return replace(described(context, match.fault, match.text), explains=explains, elementwise=True)


def _landing(context: Context, change: Conventions) -> Cause:
    def sentence(comparison: Comparison, row: int) -> str:
        case = comparison.case
        level = landing.real_level(comparison, row, change)
        if level is None or isinstance(case.schedule, Ladder):
            return described(
                context, None, "" if level is None else "it lands on another level of its list"
            ).sentence(comparison, row)
        start, end, real = (context.subject.step_name(each) for each in (case.t[row], case.s[row], level))
        if case.steps is None:
            return f"{case.op.name} from step {start} lands on {real}, but it is told to land on {end}"
        count = f"with N = {case.steps[row]}"
        if case.op.name == "ddim_inversion_step":
            return f"{count}, the inversion step to {end} starts from {real}, but its input is at {start}"
        if not case.last[row]:
            return f"{count}, step {start} lands on {real}, but the next timestep is {end}"
        return f"{count}, step {start} lands on {real}, which is still noisy, but it is the last"

    def explains(comparison: Comparison, rows: Array) -> bool:
        return landing.lands_elsewhere(evidence(comparison, rows, change))

    return Cause("wrong-landing", sentence, explains, first_row=True, elementwise=True)


def _earlier_table(context: Context, op: str) -> tuple[Mutation | None, Failure | None]:
    """The wrong ᾱ that an earlier check saw, as a mutation: a method that uses it only repeats that fault."""
    for source in ("betas", "alpha_bars", "q_sample"):
        roots = [each for each in context.earlier.of(Failure, source) if each.worst]
        if not roots:
            continue
        seen: dict[str, Array] = {}
        for comparison in (earlier := context.earlier.of(Comparison, source)):
            answers, case, rows = comparison.answers, comparison.case, comparison.bad_rows
            if answers.dtype == earlier[0].answers.dtype and answers.standard_error is None:
                got = answers.got[rows, 0]
                entries = seen.setdefault(case.schedule.name, case.schedule.alpha_bar.copy())
                if source == "betas":
                    entries[1:] = np.cumprod(1 - answers.got[:, 0])
                else:
                    entries[case.t[rows]] = (
                        got if source in TABLES else (got / case.inputs["x0"][rows, 0]) ** 2
                    )

        def lookup(k: Tables, level: Array, seen: dict[str, Array] = seen) -> Array:
            return np.asarray(seen.get(k.schedule.name, k.schedule.alpha_bar)[level])

        return table(f"it uses the same wrong ᾱ as {source}", lookup), roots[0]
    return None, None
