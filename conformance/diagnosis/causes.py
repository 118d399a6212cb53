"""Gives each group of failing rows of one method its cause, or says what is off where none fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..checks.exam import Exam, Symptom
from ..conventions import LEARNED, Conventions
from ..dtypes import DTYPES, Array
from ..judge import Judgement
from ..ops import TABLES
from ..oracle.tables import FORMS, Tables
from . import behaviour, landing, search, weights
from .faults import FAULTS, SQUARE_ROOT_OF_LOG
from .fitting import evidence
from .mutations import Mutation, table

# A search that finds nothing takes longest, and a few of them settle that nothing will be found.
_FRUITLESS_SEARCHES = 3


@dataclass(eq=False)
class Cause:
    diagnosis: str | None
    sentence: Callable[[Judgement, int], str]
    explains: Callable[[Judgement, Array], bool] = lambda judgement, rows: False
    kind: str = "value"
    root: Symptom | None = None
    folded: bool = False  # these rows are put down to the cause, though it was not shown on them


Group = tuple[Judgement, Array]


def _plain(exam: Exam, diagnosis: str | None, why: str = "") -> Cause:
    def sentence(judgement: Judgement, row: int) -> str:
        case = judgement.trial.case
        return f"in {case.op.name} {exam.where(case, row)}, {weights.what_is_off(judgement, row)}" + (
            why and f": {why}"
        )

    return Cause(diagnosis, sentence)


def _groups(failing: list[Judgement]) -> tuple[list[Group], list[Group]]:
    """Finite rows, with those that land on clean data apart and last; and rows that are not finite."""
    inner, clean, lost = [], [], []
    for judgement in failing:
        case, rows = judgement.trial.case, judgement.bad_rows
        finite = np.isfinite(judgement.ratio[rows]).all(1)
        last = (case.s[rows] == 0) & (case.op.is_step or case.op.name == "vlb_term")
        inner.append((judgement, rows[finite & ~last]))
        clean.append((judgement, rows[finite & last]))
        lost.append((judgement, rows[~finite]))
    return [group for group in inner + clean if len(group[1])], [group for group in lost if len(group[1])]


def _telling(judgement: Judgement) -> tuple[object, ...]:
    """Exact answers in a fine dtype, on a short schedule and over many rows, tell faults apart best."""
    trial = judgement.trial
    return (
        list(DTYPES).index(trial.dtype),
        trial.standard_error is not None and trial.case.op.name == "sample",
        not search.is_clear(judgement, judgement.bad_rows),
        len(judgement.bad_rows) < 6,
        len(trial.case.schedule) > 12,
    )


def causes_of(exam: Exam, judgements: list[Judgement]) -> Iterator[tuple[Judgement, Array, Cause]]:
    failing = sorted((each for each in judgements if not each.passes), key=_telling)
    if not failing:
        return
    if found := behaviour.of_whole_method(exam, judgements, failing):
        cause = _plain(exam, *found)
        yield from ((judgement, judgement.bad_rows, cause) for judgement in failing)
        return
    finite, lost = _groups(failing)
    known: list[Cause] = []
    left: list[Group] = []
    fruitless = 0
    for judgement, rows in finite:
        named = next((each for each in known if each.explains(judgement, rows)), None)
        if named is None and search.is_clear(judgement, rows):
            named = _at_a_glance(exam, judgement, rows)
            if named is None and fruitless < _FRUITLESS_SEARCHES:
                named = _searched(exam, judgements, judgement, rows, thorough=not fruitless)
                fruitless += named is None
            known += [named] if named else []
        if named is None:
            left.append((judgement, rows))
        else:
            yield judgement, rows, named
    mostly_named = 2 * sum(len(rows) for _, rows in left) <= sum(len(rows) for _, rows in finite)
    for judgement, rows in left:
        fallback = _fallback(judgement, left)
        if known and mostly_named:
            yield judgement, rows, replace(_plain(exam, known[0].diagnosis), root=known[0].root, folded=True)
        else:
            yield judgement, rows, _plain(exam, fallback)
    yield from _not_finite(exam, judgements, lost, known, bool(finite))


def _fallback(judgement: Judgement, left: list[Group]) -> str | None:
    op = judgement.trial.case.op
    if op.name == "vlb_term" and all((j.trial.case.t[bad] == 1).all() for j, bad in left):
        return "wrong-decoder"
    return op.fallback


def _not_finite(
    exam: Exam, judgements: list[Judgement], lost: list[Group], known: list[Cause], others: bool
) -> Iterator[tuple[Judgement, Array, Cause]]:
    # The root of a logarithm is NaN in every step that adds noise, and only there.
    noisy = [
        j.trial.case.s > 0 for j in judgements if "noise" in j.trial.case.inputs and j.trial.case.eta != 0
    ]
    spoilt = [
        np.isinf(j.ratio).any(1)
        for j in judgements
        if "noise" in j.trial.case.inputs and j.trial.case.eta != 0
    ]
    if (
        lost
        and not others
        and noisy
        and not all(map(np.all, noisy))
        and all(map(np.array_equal, noisy, spoilt))
    ):
        known = [
            replace(_plain(exam, "log-variance-misused", SQUARE_ROOT_OF_LOG.text), explains=lambda *_: True)
        ]
    for judgement, rows in lost:
        cause = next((each for each in known if each.explains(judgement, rows)), None)
        yield judgement, rows, replace(cause, folded=others) if cause else _plain(exam, "not-finite")


def _at_a_glance(exam: Exam, judgement: Judgement, rows: Array) -> Cause | None:
    """The faults that have a mark of their own."""
    case = judgement.trial.case

    def last_step_noise(judgement: Judgement, rows: Array) -> bool:
        return bool((judgement.trial.case.s[rows] == 0).all()) and weights.only_noise_is_off(judgement, rows)

    if case.op.is_step and last_step_noise(judgement, rows):
        return replace(_plain(exam, "last-step-noise", "the final sample is noisy"), explains=last_step_noise)
    if case.op.name != "path_terms":
        return None
    for part, fault, why in (
        ("remainder", "dropped-telescope", "the remainder log q(x_1 | x_0) − log q(x_T | x_0) is lost"),
        ("log_prior", "wrong-prior", "log p(x_T) is left out"),
    ):

        def lacks(judgement: Judgement, rows: Array, part: str = part) -> bool:
            missing = judgement.trial.case.golden(judgement.conventions)[part].want
            restored = abs(judgement.trial.got + missing - judgement.want) <= 2 * judgement.allowed
            return bool(restored[judgement.ratio > 1].all())

        if lacks(judgement, rows):
            return replace(_plain(exam, fault, why), explains=lacks)
    return None


def _other_variances(exam: Exam, judgement: Judgement) -> list[Conventions]:
    """A fault can mislead the detection, so the choices that it passed over are tried too."""
    op, now = judgement.trial.case.op, judgement.conventions
    if "variance" not in op.conventions or "variance" in exam.declared(op.name):
        return []
    others = LEARNED if now["variance"] in LEARNED else ("beta_tilde", "beta")
    changes: list[Conventions] = [{"variance": each, "sampler": "ddpm"} for each in others] + [
        {"sampler": "ddim"}
    ]
    relevant = judgement.trial.case.relevant
    return [each for each in changes if relevant(now | each) != relevant(now)]


def _searched(
    exam: Exam, judgements: list[Judgement], judgement: Judgement, rows: Array, thorough: bool
) -> Cause | None:
    case = judgement.trial.case
    if case.op.name == "path_terms" or (case.op.name == "vlb_term" and (case.t[rows] == 1).all()):
        return None
    # A table read one step off also moves the landing, but then single steps go wrong too.
    single = [
        j.ratio[(abs(j.trial.case.t - j.trial.case.s) == 1) & (j.trial.case.s > 0)].max(1) > 1
        for j in judgements
    ]
    strides_only = 2 * sum(map(np.sum, single)) <= sum(map(len, single))
    catalogue = [(fault.id, mutation) for fault in FAULTS.values() for mutation in fault.mutations]
    earlier, root = _earlier_table(exam, case.op.name)
    for change in [{}, *(_other_variances(exam, judgement) if thorough else [])]:
        found = evidence(judgement, rows, change)
        if strides_only and landing.lands_elsewhere(found):
            return _landing(exam, change)
        if earlier and root and (match := search.match("", earlier, found, FORMS[:2])):
            return replace(_matched(exam, match, change), diagnosis=root.diagnosis, root=root)
        if match := search.best_match(catalogue, found):
            cause = _matched(exam, match, change)
            seen = any(symptom.diagnosis == match.fault for symptom in exam.symptoms)
            own = FAULTS[match.fault].in_any_term and case.op.name == "vlb_term"
            return (
                cause if seen or own or not case.op.fallback else replace(cause, diagnosis=case.op.fallback)
            )
        if landing.lands_elsewhere(found):
            return _landing(exam, change)
    return None


def _matched(exam: Exam, match: search.Match, change: Conventions) -> Cause:
    def explains(judgement: Judgement, rows: Array) -> bool:
        found = evidence(judgement, rows, change)
        return (
            search.match(match.fault, match.mutation, found, dict.fromkeys([match.form, *FORMS])) is not None
        )

    return replace(_plain(exam, match.fault, match.text), explains=explains)


def _landing(exam: Exam, change: Conventions) -> Cause:
    def sentence(judgement: Judgement, row: int) -> str:
        case = judgement.trial.case
        level = landing.real_level(judgement, row, change)
        if level is None:
            return _plain(exam, None).sentence(judgement, row)
        start, end, real = (exam.step_name(each) for each in (case.t[row], case.s[row], level))
        count = "" if case.steps is None else f"with N = {case.steps[row]}, "
        if case.op.name == "ddim_inversion_step":
            return f"{count}the inversion step to {end} starts from {real}, but its input is at {start}"
        target = (
            "it is told to land on"
            if case.steps is None
            else "the next timestep is"
            if case.s[row]
            else "it should end on"
        )
        return f"{count}step {start} lands on {real}, but {target} {end}"

    return Cause(
        "wrong-landing", sentence, lambda j, rows: landing.lands_elsewhere(evidence(j, rows, change))
    )


def _earlier_table(exam: Exam, op: str) -> tuple[Mutation | None, Symptom | None]:
    """The wrong ᾱ that an earlier check saw, as a mutation: later methods that use it only repeat that fault."""
    for source in ("alpha_bars", "q_sample"):
        roots = [symptom for symptom in exam.symptoms_of(source) if symptom.worst]
        if source == op or op in TABLES or not roots:
            continue
        seen: dict[str, Array] = {}
        for judgement in exam.judgements[source]:
            trial, case = judgement.trial, judgement.trial.case
            if trial.dtype == exam.judgements[source][0].trial.dtype and trial.standard_error is None:
                entries = seen.setdefault(case.schedule.name, case.schedule.alpha_bar.copy())
                rows = judgement.bad_rows
                entries[case.t[rows]] = (
                    trial.got[rows, 0]
                    if source in TABLES
                    else (trial.got[rows, 0] / case.inputs["x0"][rows, 0]) ** 2
                )

        def lookup(k: Tables, level: Array, seen: dict[str, Array] = seen) -> Array:
            return np.asarray(seen.get(k.schedule.name, k.schedule.alpha_bar)[level])

        return table(f"it uses the same wrong ᾱ as {source}", lookup), roots[0]
    return None, None
