"""Compares a run with a baseline, so that only the recorded faults pass, exactly as they were recorded."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ..limits import EDITION
from ..ops import LOOPS, OPS, OTHER_CHECKS
from ..reports.report import Change, Difference, Report, Site, SubjectReport
from ..reports.wording import counted, some
from .baseline import Baseline, KnownSubject, key_of, match

# Whether a value can be judged may turn on rounding, so one in this many may pass to "not judged".
_UNJUDGED_ONE_IN = 100

Differences = Iterator[tuple[Change, str]]  # kinds and messages


def apply(report: Report, baseline: Baseline, path: str) -> None:
    """Mark the known findings in `report`, and list how else it departs from `baseline`."""
    entries, left = match(report, baseline)
    recorded = some([each.name for each in baseline.subjects], 5) or "no subject"
    differences = []
    for subject, entry in zip(report.subjects, entries, strict=True):
        if subject.verdict == "error":
            continue
        misfit: Differences = iter([("does not fit", f"the baseline was written for {recorded}")])
        found = _compare(subject, entry, baseline.edition) if entry else misfit
        differences += [Difference(subject=subject.name, kind=kind, message=text) for kind, text in found]
    if all(entries):  # otherwise "does not fit" has said it, or the run is an error
        message = "the baseline records this subject, but it was not checked"
        differences += [Difference(subject=each.name, kind="lost coverage", message=message) for each in left]
    report.baseline, report.differences = path, differences


def _compare(subject: SubjectReport, entry: KnownSubject, edition: int) -> Differences:
    if edition < EDITION:
        entry = _migrated(subject, entry, edition)
    by_chance = any(site.estimated for finding in subject.findings for site in finding.sites)
    if not ((edition < EDITION or by_chance) and _regrouped(subject, entry)):
        yield from _by_finding(subject, entry)
    if lost := _lost_coverage(subject, entry):
        yield "lost coverage", some(lost, 3, "; ")


def _op(key: str) -> str:
    """The check in the key of a site or of the coverage."""
    return next((name for name in key.split(" | ") if name in OPS or name in OTHER_CHECKS), "")


def _migrated(subject: SubjectReport, entry: KnownSubject, edition: int) -> KnownSubject:
    """An older entry, as this edition would have written it, as far as that can be known.

    Where a recorded fault shows in cases that have changed since, it is taken as it now is. It may have
    a new id.
    """
    faults, names = [], {each.id for each in subject.findings}
    # Edition 2 only added cases to edition 1.
    newer = {site.key for each in subject.findings for site in each.sites if site.edition > max(edition, 2)}
    for fault in entry.findings:
        kept = [site for site in fault.sites if site.key not in newer and _op(site.key) not in LOOPS]
        ops = {_op(site.key) for site in fault.sites}
        renamed = [
            each
            for each in subject.findings
            if fault.id not in names
            and each.op in ops
            and each.id not in {known.id for known in entry.findings}
        ]
        now = next(
            (each for each in subject.findings if each.id == fault.id), renamed[0] if renamed else None
        )
        if now is None:
            faults.append(fault)
        else:
            keys = {site.key for site in kept}
            if edition == 1:  # its estimates have no signature
                signed = {x.key: x.signature for x in now.sites if x.estimated}
                kept = [replace(x, signature=signed.get(x.key, x.signature)) for x in kept]
            added = [x for x in now.sites if x.edition > edition and x.key not in keys]
            faults.append(replace(fault, id=now.id, sites=kept + added))
    # Loops and lists are counted differently now.
    counts = {
        key: 1 if _op(key) in (*LOOPS, "timesteps", "state") else n for key, n in entry.coverage.items()
    }
    return replace(entry, findings=faults, coverage=counts)


def _by_finding(subject: SubjectReport, entry: KnownSubject) -> Differences:
    known = {each.id: each for each in entry.findings}
    for finding in subject.findings:
        if (fault := known.pop(finding.id, None)) is None:
            yield "new", f"{finding.id}: {finding.message}"
            continue
        departures = list(_departures(finding.id, fault.sites, finding.sites))
        finding.known, finding.reason = not departures, fault.reason
        yield from departures
    for fault in known.values():
        if not fault.sites or not all(site.borderline for site in fault.sites):
            yield "fixed", f"{fault.id} is no longer found"


def _regrouped(subject: SubjectReport, entry: KnownSubject) -> bool:
    """A later edition, or other random draws, may group the same failures differently. They stay known."""
    before, now = ([site for each in x.findings for site in each.sites] for x in (entry, subject))
    sources = [
        [fault for fault in entry.findings if _by_key(fault.sites).keys() & _by_key(finding.sites).keys()]
        for finding in subject.findings
    ]
    if not all(sources) or any(_departures("", before, now)):
        return False
    for finding, faults in zip(subject.findings, sources, strict=True):
        finding.known, finding.reason = True, max(faults, key=lambda fault: fault.id == finding.id).reason
    return True


def _lost_coverage(subject: SubjectReport, entry: KnownSubject) -> list[str]:
    found = {each.id for each in subject.findings}
    checked: Counter[str] = Counter()
    unjudged: Counter[str] = Counter()
    for row in subject.coverage:
        checked[key_of(row)] += row.checked
        unjudged[key_of(row)] += row.not_judged
    # How much of a faulty method can be judged changes when it is mended, and that is reported as such.
    mended = {_op(site.key) for fault in entry.findings for site in fault.sites if fault.id not in found}
    return [
        f"{key} ({checked[key]:,} values, down from {count:,})"
        for key, count in entry.coverage.items()
        if count - checked[key] > min(unjudged[key], count // _UNJUDGED_ONE_IN)
        and not (checked[key] and _op(key) in mended)
    ]


def _by_key(sites: list[Site]) -> dict[str, list[Site]]:
    groups: dict[str, list[Site]] = {}
    for site in sites:
        groups.setdefault(site.key, []).append(site)
    return groups


def _departures(name: str, recorded: list[Site], found: list[Site]) -> Differences:
    before, now = _by_key(recorded), _by_key(found)
    spread = [key for key in now if _exceeds(now[key], before.get(key, []))]
    fixed = [key for key in before if _exceeds(before[key], now.get(key, []))]
    rest = [key for key in now if key in before and key not in spread and key not in fixed]
    changed = [key for key in rest if _unlike(before[key], now[key]) or _unlike(now[key], before[key])]
    changes: list[tuple[Change, list[str], str]] = [
        ("spread", spread, "fails where it did not"),
        ("fixed", fixed, "is partly gone"),
        ("changed", changed, "fails in another way"),
    ]
    for kind, keys, phrase in changes:
        if keys:
            yield kind, f"{name} {phrase}, in {counted(len(keys), 'case')}: {some(keys, 2, '; ')}"


def _exceeds(sites: list[Site], others: list[Site]) -> bool:
    """Whether `sites` clearly fail somewhere that `others` do not fail at all."""
    if not others:
        return not all(site.borderline for site in sites)
    merged: list[list[int]] = []
    for first, last in sorted(run for site in others for run in site.rows):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    for first, last in (run for site in sites for run in site.clear_rows):
        place = bisect_right(merged, first, key=lambda run: run[0])
        if not place or last > merged[place - 1][1]:
            return True
    return False


def _unlike(sites: list[Site], others: list[Site]) -> bool:
    """Whether one of `sites` has errors that none of `others` has."""
    steady = [site for site in sites if not site.borderline or any(other.rows for other in others)]
    return not all(any(_alike(site, other) for other in others) for site in steady)


def _alike(one: Site, other: Site) -> bool:
    if one.digest != other.digest or len(one.signature) != len(other.signature):
        return False
    return all(abs(a - b) <= 1 for a, b in zip(one.signature, other.signature, strict=True))
