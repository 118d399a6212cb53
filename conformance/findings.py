"""Folds failures into findings, one for each cause."""

import dataclasses
from dataclasses import dataclass
from functools import cache, cached_property, partial

from msgspec.structs import replace

from .compare.comparison import Comparison
from .diagnosis.faults import EFFECTS, FAULTS
from .dtypes import DTYPES
from .facts import Bag, Count, Failure
from .ops import LOOPS, OPS, requirement_of
from .plan.subject import Subject
from .reports.report import Finding, Site
from .reports.wording import some
from .reproductions import reproduction

# These spoil every value of the method that they are in.
_OVERRIDING = ("wrong-noise", "wrong-broadcast")
# These of a loop may leave the numbers of its other runs sound.
_LOCAL = ("wrong-solver-weight", "wrong-landing", "not-finite")
# Failures that break a rule of their own, and not the formula of their method.
_RULES = {
    **dict.fromkeys(("malformed", "dtype", "wrong-broadcast"), "arrays"),
    **dict.fromkeys(("stops-short", "wrong-noise-level", "wrong-start-scale"), "laws"),
    **{
        "protocol": "protocol",
        "undrawn-steps": "drawn steps",
        "mutates-state": "state",
        "wrong-noise": "noise",
        "bad-timesteps": "timesteps",
    },
}
_BREAKS = {
    "exception": "there is no result",
    "crash": "the process ends",
    "hang": "there is no result",
}


@dataclass(frozen=True, eq=False)
class Examined:
    """One configuration, and all that its checks found."""

    subject: Subject
    facts: Bag

    @cached_property
    def failures(self) -> list[Failure]:
        return self.facts.of(Failure)

    @cached_property
    def roots(self) -> dict[Failure, Failure]:
        """The failure that each follows from, which may be itself."""

        def root(failure: Failure, depth: int = 0) -> Failure:
            cause = self._cause(failure)
            return failure if cause is None or depth > 8 else root(cause, depth + 1)

        return {each: root(each) for each in self.failures}

    @cached_property
    def _spoilers(self) -> list[Failure]:
        return [each for each in self.failures if each.spoils]

    def _cause(self, failure: Failure) -> Failure | None:
        spoiler = (
            each for each in self._spoilers if each is not failure and each.spoils and each.spoils(failure)
        )
        if cause := next(spoiler, failure.root):
            return cause
        siblings = [each for each in self.failures if each.op == failure.op and each.root is None]
        if (
            failure.kind == "exception" and failure.diagnosis is None
        ):  # wrong numbers can make later code raise
            return next(
                (
                    each
                    for each in siblings
                    if each.diagnosis
                    and each.worst
                    and (
                        each.op not in LOOPS
                        or each.diagnosis not in _LOCAL
                        or set(each.counts) & set(failure.counts)
                    )
                ),
                None,
            )
        if failure.diagnosis == "bad-timesteps":  # a loop that leaves out its last step shows too few
            stops = (each for each in siblings if each.diagnosis == "stops-short")
            return next((each for each in stops if set(failure.counts) <= set(each.counts)), None)
        if (
            failure.worst
            and failure.diagnosis not in _OVERRIDING
            and (failure.coarse_site or not failure.diagnosis)
            and (overriding := [each for each in siblings if each.diagnosis in _OVERRIDING])
        ):
            return overriding[0]
        if (
            failure.op in LOOPS
            and failure.kind == "value"
            and failure.diagnosis in (None, "wrong-noise-level")
        ):
            # A loop is made of steps.
            return next((x for x in self.failures if x.worst and x.op in OPS and OPS[x.op].is_step), None)
        return None

    def detached(self) -> Examined:
        """All that a report needs, in a form that can be sent to another process."""

        @cache
        def plain(failure: Failure) -> Failure:
            root = self.roots.get(failure, failure)
            script = partial(str, failure.reproduce() if root is failure else "")
            cause = None if root is failure else plain(root)
            return dataclasses.replace(failure, reproduce=script, spoils=None, root=cause)

        facts = (plain(x) if isinstance(x, Failure) else x for x in self.facts.items)
        kept = Bag(tuple(x for x in facts if not isinstance(x, Comparison)))
        return Examined(dataclasses.replace(self.subject, own_schedule=None), kept)

    def finding_id(self, failure: Failure) -> str:
        root = self.roots[failure]
        cause = root.diagnosis or f"{root.op}-{'wrong-value' if root.kind == 'value' else root.kind}"
        return "/".join(filter(None, (self.subject.component, cause)))

    def site(self, failure: Failure) -> Site:
        names = (self.subject.label, failure.op, failure.case.removeprefix(failure.op + "/"), failure.dtype)
        dependent = any(each.dependent for each in self.failures if each.op == failure.op)
        site = failure.coarse_site if dependent and failure.coarse_site else failure.site
        return replace(site, key=" | ".join(filter(None, names)))


type Members = list[tuple[Examined, Failure]]


def _best(members: Members) -> tuple[Examined, Failure]:
    """The clearest example, from the first configuration that has a clear one."""
    return max(
        members,
        key=lambda pair: (pair[1].shown, *pair[1].merit[:-1], -pair[0].subject.index, pair[1].merit.rank),
    )


def _when(examined: Examined, example: Failure, members: Members) -> str:
    """The step counts and the dtypes, where it is not all of those that were tried."""
    own = [failure for each, failure in members if each is examined and failure.op == example.op]
    counts = examined.facts.of(Count, example.op)
    failing = sorted({count for failure in own for count in failure.counts})
    tried = {count for each in counts for count in each.counts} | set(failing)
    parts = []
    if len(failing) == len(tried) > 1:
        parts.append("at every step count that was tried")
    elif failing and len(tried) > 1:
        parts.append(
            f"at {len(failing)} of the {len(tried)} step counts tried: N = {some(list(map(str, failing)), 6)}"
        )
    dtypes = [name for name in DTYPES if any(failure.dtype == name for failure in own)]
    if dtypes and {each.dtype for each in counts if each.checked} - {"", *dtypes}:
        parts.append(f"only in {' and '.join(dtypes)}")
    if not parts and example.worst and "t" in example.worst.inputs and not failing:
        wrong, checked = sum(each.bad_values for each in own), sum(each.checked for each in counts)
        parts.append("at most steps" if 4 * wrong > checked else "at some steps")
    return "; ".join(parts)


def _finding(name: str, members: Members) -> Finding:
    roots = [
        (examined, failure) for examined, failure in members if examined.roots[failure] is failure
    ] or members
    shown = [pair for pair in roots if pair[1].shown] or roots
    examined, example = _best([pair for pair in shown if pair[1].op == shown[0][1].op])
    others = dict.fromkeys((failure.op, failure.kind) for _, failure in members)
    del others[example.op, example.kind]
    requirement, equation = requirement_of(_RULES.get(example.diagnosis or example.kind, example.op))
    dtypes, fault = {failure.dtype for _, failure in members}, FAULTS.get(example.diagnosis or "")
    labels = [examined.subject.label, *(each.subject.label for each, _ in members)]
    return Finding(
        id=name,
        op=example.op,
        diagnosis=example.diagnosis,
        message=example.message,
        effect=example.effect or EFFECTS.get(example.diagnosis or "") or _BREAKS.get(example.kind, ""),
        when=_when(examined, example, members),
        remedy=fault.advice if fault else f"It should be: {equation}." if example.worst else "",
        requirement=requirement,
        equation=equation,
        settings=list(filter(None, dict.fromkeys(labels))),
        dtypes=[dtype for dtype in DTYPES if dtype in dtypes],
        bad_values=sum(failure.bad_values for _, failure in members),
        worst=example.worst,
        consequences=[
            _best([x for x in members if (x[1].op, x[1].kind) == key])[1].message for key in others
        ],
        reproduction=example.reproduce() or reproduction.by_checking(examined.subject, name),
        sites=[each.site(failure) for each, failure in members],
    )


def _severity(finding: Finding, members: Members) -> tuple[bool, ...]:
    """Worst first: what happens in float32 and at ordinary step counts, then what has a known cause."""
    half = bool(finding.dtypes) and not {"float32", "float64"} & set(finding.dtypes)
    counts = [count for _, failure in members for count in failure.counts]
    rare = bool(counts) and not any(4 <= count <= 100 for count in counts)
    side_effect = finding.diagnosis == "mutates-state"
    return half, rare, side_effect, finding.diagnosis is None, finding.diagnosis != "not-finite"


def fold(examined: list[Examined]) -> list[Finding]:
    groups: dict[str, Members] = {}
    for each in examined:
        for failure in each.failures:
            groups.setdefault(each.finding_id(failure), []).append((each, failure))
    findings = [_finding(name, members) for name, members in groups.items()]
    return sorted(findings, key=lambda finding: _severity(finding, groups[finding.id]))
