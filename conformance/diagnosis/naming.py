"""Looks for the cause of one group of failing rows, and words it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..cases.case import spread
from ..cases.judge import Judgement
from ..conventions import LEARNED, Conventions
from ..dtypes import Array
from ..exams.exam import Exam, Symptom
from ..exams.recording import LOUD
from ..ops import TABLES, Op
from ..oracle.tables import FORMS, Tables
from . import landing, search, weights
from .faults import FAULTS, WITHOUT_ID
from .fitting import evidence
from .mutations import Mutation, table

_WORTH_STATING = ("prediction", "variance", "clip", "elbo_clip", "units", "weighting")
_PARTS_OF_W = (
    ("remainder", "dropped-telescope", "the remainder log q(x_1 | x_0) − log q(x_T | x_0) is lost"),
    ("log_prior", "wrong-prior", "log p(x_T) is left out"),
)


@dataclass(eq=False)
class Cause:
    diagnosis: str | None
    sentence: Callable[[Judgement, int], str]
    explains: Callable[[Judgement, Array], bool] = lambda judgement, rows: False
    root: Symptom | None = None
    first_row: bool = False  # the example is the first row that fails clearly, not the worst
    folded: bool = False  # these rows are put down to the cause, though it was not shown on them


def plain(exam: Exam, diagnosis: str | None, why: str = "") -> Cause:
    """A cause whose sentence says what is off, and why if that is known."""

    def sentence(judgement: Judgement, row: int) -> str:
        case = judgement.trial.case
        text = f"{case.op.name} {exam.where(case, row)}: {weights.what_is_off(judgement, row, bool(why))}"
        assumed = {k: x for k, x in case.relevant(judgement.conventions).items() if k in _WORTH_STATING}
        return f"{text}. Cause: {why}" if why else f"{text}, under {assumed}" if assumed else text

    return Cause(diagnosis, sentence)


def at_a_glance(exam: Exam, judgement: Judgement, rows: Array) -> Cause | None:
    """The faults that have a mark of their own."""

    def last_step_noise(judgement: Judgement, rows: Array) -> bool:
        return bool((judgement.trial.case.s[rows] == 0).all()) and weights.has_extra_noise(judgement, rows)

    def no_noise(judgement: Judgement, rows: Array) -> bool:
        # A variance in the place of a small σ is next to nothing too, so every row must show it.
        return weights.lacks_noise(judgement, spread(rows, 8))

    if judgement.trial.case.op.is_step and no_noise(judgement, rows):
        return replace(plain(exam, "missing-noise", "no noise is added"), explains=no_noise)
    if judgement.trial.case.op.is_step and last_step_noise(judgement, rows):
        return replace(plain(exam, "last-step-noise", "the last step adds noise"), explains=last_step_noise)
    for part, fault, why in _PARTS_OF_W if judgement.trial.case.op.name == "path_terms" else ():

        def lacks(judgement: Judgement, rows: Array, part: str = part) -> bool:
            missing = judgement.trial.case.golden(judgement.conventions)[part].want
            error = judgement.trial.got - judgement.want
            restored = abs(error + missing) <= np.minimum(2 * judgement.allowed, abs(error) / 2)
            return bool(restored[judgement.ratio > 1].all())

        if lacks(judgement, rows):
            return replace(plain(exam, fault, why), explains=lacks)
    return None


def searched(exam: Exam, judgement: Judgement, rows: Array, strides_only: bool, first: bool) -> Cause | None:
    """A landing or a mutation that gives these answers. After the first search, only an exact fit counts.

    A table that is read one step off moves the landing too, but in single steps as well as in strides.
    """
    op = judgement.trial.case.op
    if op.name == "path_terms" or (op.name == "vlb_term" and (judgement.trial.case.t[rows] == 1).all()):
        return None
    earlier, root = _earlier_table(exam, op.name)
    for change in [{}, *(_other_variances(exam, judgement) if first else [])]:
        found = evidence(judgement, rows, change)
        if earlier and root and (match := search.match(None, earlier, found, FORMS[:2])):
            return replace(_matched(exam, match, change), diagnosis=root.diagnosis, root=root)
        if strides_only and landing.lands_elsewhere(found):
            return _landing(exam, change)
        # Larger inputs may fail only because the first fault has misled the detection of clipping.
        trusted = first or not op.is_step or found.case.columns < judgement.trial.case.columns
        match = search.best_match(_catalogue(exam, op), found) if trusted else None
        if match and change.keys() & match.mutation.conventions.keys():
            match = None  # it only undoes the change
        if match and len(match.mutation.sizes) > 1 and landing.lands_elsewhere(found):
            match = None  # a constant of free size fits too easily
        # A rough fit is enough for the first cause, unless the inputs are so large that they may bend it.
        if match and (match.exact or (first and not op.fallback and not found.case.id.endswith(LOUD))):
            cause = _matched(exam, match, change)
            return (
                replace(cause, diagnosis=op.fallback)
                if op.name == "loss_weight" and match.fault == "prediction-mixup"
                else cause
            )
        if landing.lands_elsewhere(found):
            return _landing(exam, change)
    return None


def slight_guard(exam: Exam, judgement: Judgement, rows: Array) -> Cause | None:
    """Of the faults that fail nowhere by much, a small guard is the one kind that is common."""
    guards = [("guard-epsilon", each) for each in FAULTS["guard-epsilon"].mutations]
    match = None if judgement.trial.case.op.per_row else search.best_match(guards, evidence(judgement, rows))
    return _matched(exam, match, {}) if match and match.exact else None


def _catalogue(exam: Exam, op: Op) -> list[tuple[str | None, Mutation]]:
    """A fault in an ELBO term is named after the term, unless it is one that another method has too."""
    seen = {symptom.diagnosis for symptom in exam.symptoms}
    kinds = [fault for fault in FAULTS.values() if not op.fallback or fault.in_any_term or fault.id in seen]
    nameless = [] if op.fallback else [(None, mutation) for mutation in WITHOUT_ID]
    return [*nameless, *((fault.id, mutation) for fault in kinds for mutation in fault.mutations)]


def _other_variances(exam: Exam, judgement: Judgement) -> list[Conventions]:
    """A fault can mislead the detection, so the choices that it passed over are tried too."""
    case, now = judgement.trial.case, judgement.conventions
    if "variance" not in case.op.conventions:
        return []
    declared = exam.declared(case.op.name).get("variance")
    variances = [declared] if declared else LEARNED if now["variance"] in LEARNED else ("beta_tilde", "beta")
    changes: list[Conventions] = [{"variance": each, "sampler": "ddpm"} for each in variances]
    return [
        each for each in (*changes, {"sampler": "ddim"}) if case.relevant(now | each) != case.relevant(now)
    ]


def _matched(exam: Exam, match: search.Match, change: Conventions) -> Cause:
    def explains(judgement: Judgement, rows: Array) -> bool:
        found, forms = evidence(judgement, rows, change), dict.fromkeys([match.form, *FORMS])
        # Mutations that are alike in single steps may differ in strides, so the whole kind is tried.
        kind = (match.mutation, *(FAULTS[match.fault].mutations if match.fault else ()))
        return any(search.match(match.fault, mutation, found, forms) for mutation in kind)

    return replace(plain(exam, match.fault, match.text), explains=explains)


def _landing(exam: Exam, change: Conventions) -> Cause:
    def sentence(judgement: Judgement, row: int) -> str:
        case = judgement.trial.case
        level = landing.real_level(judgement, row, change)
        if level is None:
            return plain(exam, None).sentence(judgement, row)
        start, end, real = (exam.step_name(each) for each in (case.t[row], case.s[row], level))
        if case.steps is None:
            return f"{case.op.name} from step {start} lands on {real}, but it is told to land on {end}"
        count = f"with N = {case.steps[row]}"
        if case.op.name == "ddim_inversion_step":
            return f"{count}, the inversion step to {end} starts from {real}, but its input is at {start}"
        if case.s[row]:
            return f"{count}, step {start} lands on {real}, but the next timestep is {end}"
        return f"{count}, step {start} lands on {real}, which is still noisy, but it is the last"

    def explains(judgement: Judgement, rows: Array) -> bool:
        return landing.lands_elsewhere(evidence(judgement, rows, change))

    return Cause("wrong-landing", sentence, explains, first_row=True)


def _earlier_table(exam: Exam, op: str) -> tuple[Mutation | None, Symptom | None]:
    """The wrong ᾱ that an earlier check saw, as a mutation: a method that uses it only repeats that fault."""
    for source in ("betas", "alpha_bars", "q_sample"):
        roots = [symptom for symptom in exam.symptoms_of(source) if symptom.worst]
        if source == op or op == "betas" or not roots:
            continue
        seen: dict[str, Array] = {}
        for judgement in exam.judgements[source]:
            trial, case, rows = judgement.trial, judgement.trial.case, judgement.bad_rows
            if trial.dtype == exam.judgements[source][0].trial.dtype and trial.standard_error is None:
                got = trial.got[rows, 0]
                entries = seen.setdefault(case.schedule.name, case.schedule.alpha_bar.copy())
                if source == "betas":
                    entries[1:] = np.cumprod(1 - trial.got[:, 0])
                else:
                    entries[case.t[rows]] = (
                        got if source in TABLES else (got / case.inputs["x0"][rows, 0]) ** 2
                    )

        def lookup(k: Tables, level: Array, seen: dict[str, Array] = seen) -> Array:
            return np.asarray(seen.get(k.schedule.name, k.schedule.alpha_bar)[level])

        return table(f"it uses the same wrong ᾱ as {source}", lookup), roots[0]
    return None, None
