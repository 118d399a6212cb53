"""Folds symptoms into findings, one for each cause."""

from msgspec.structs import replace

from .dtypes import DTYPES
from .exams.exam import Exam, Symptom
from .ops import OPS, requirement_of
from .reports.report import Finding, Site
from .reproductions import reproduction

# These spoil every value of the method that they are in.
_OVERRIDING = ("wrong-noise", "wrong-broadcast")
# Symptoms that break a rule for all calls, and not the formula of their method.
_RULES = {
    "protocol": "protocol",
    "malformed": "arrays",
    "dtype": "arrays",
    "wrong-broadcast": "arrays",
    "mutates-state": "state",
    "wrong-noise": "noise",
    "bad-timesteps": "timesteps",
}


def _root(exam: Exam, symptom: Symptom) -> Symptom:
    if symptom.root is not None:
        return _root(exam, symptom.root)
    if symptom.kind == "exception" and symptom.diagnosis is None:  # wrong numbers can make later code raise
        named = (each for each in exam.symptoms_of(symptom.op) if each.diagnosis and each.worst)
        return next((_root(exam, each) for each in named), symptom)
    if symptom.kind != "value":
        return symptom
    overriding = [
        each for each in exam.symptoms_of(symptom.op) if each.diagnosis in _OVERRIDING and each.root is None
    ]
    noisy = "own-noise" in symptom.case or exam.noise_signs.get(symptom.op, 1) is None
    if (
        overriding
        and symptom.worst
        and symptom.diagnosis not in _OVERRIDING
        and (noisy or not symptom.diagnosis)
    ):
        return overriding[0]
    if symptom.op == "sample" and symptom.diagnosis is None:  # a loop is made of steps
        steps = [
            each for each in exam.symptoms if each.op in OPS and OPS[each.op].is_step and each.op != "sample"
        ]
        return next((_root(exam, each) for each in steps if each.worst), symptom)
    return symptom


def finding_id(exam: Exam, symptom: Symptom) -> str:
    root = _root(exam, symptom)
    cause = root.diagnosis or f"{root.op}-{'wrong-value' if root.kind == 'value' else root.kind}"
    return "/".join(filter(None, (exam.part.component, cause)))


def _best(members: list[tuple[Exam, Symptom]]) -> tuple[Exam, Symptom]:
    """The clearest example, from the first configuration that has a clear one."""
    return max(members, key=lambda pair: (pair[1].merit[:5], -pair[0].index, pair[1].merit))


def _site(exam: Exam, symptom: Symptom) -> Site:
    if symptom.coarse_site is None or symptom.op not in exam.dependent_noise:
        return symptom.site
    return replace(symptom.coarse_site, key=symptom.site.key)


def _finding(name: str, members: list[tuple[Exam, Symptom]]) -> Finding:
    roots = [(exam, symptom) for exam, symptom in members if _root(exam, symptom) is symptom]
    shown = [pair for pair in roots if pair[1].merit[:1] != (False,)] or roots
    exam, example = _best([pair for pair in shown if pair[1].op == shown[0][1].op])
    others = dict.fromkeys((symptom.op, symptom.kind) for _, symptom in members)
    del others[example.op, example.kind]
    requirement, equation = requirement_of(_RULES.get(example.diagnosis or example.kind, example.op))
    dtypes = {symptom.dtype for _, symptom in members}
    return Finding(
        id=name,
        op=example.op,
        diagnosis=example.diagnosis,
        message=example.message,
        requirement=requirement,
        equation=equation,
        settings=list(
            filter(None, dict.fromkeys([exam.part.label, *(each.part.label for each, _ in members)]))
        ),
        dtypes=[dtype for dtype in DTYPES if dtype in dtypes],
        bad_values=sum(symptom.bad_values for _, symptom in members),
        worst=example.worst,
        consequences=[
            _best([pair for pair in members if (pair[1].op, pair[1].kind) == key])[1].message
            for key in others
        ],
        reproduction=example.reproduce() or reproduction.by_checking(exam, name),
        sites=[_site(*pair) for pair in members],
    )


def fold(exams: list[Exam]) -> list[Finding]:
    """Those with a diagnosis come first."""
    groups: dict[str, list[tuple[Exam, Symptom]]] = {}
    for exam in exams:
        for symptom in exam.symptoms:
            groups.setdefault(finding_id(exam, symptom), []).append((exam, symptom))
    findings = [_finding(key, members) for key, members in groups.items()]
    return sorted(findings, key=lambda finding: finding.diagnosis is None)
