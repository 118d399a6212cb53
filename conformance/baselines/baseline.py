"""The baseline file: the faults that a project knows of, and what was checked when it was written."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..errors import CannotRun
from ..files import read_json
from ..limits import EDITION
from ..reports.report import Coverage, Report, Site, SubjectReport


class KnownFault(Struct, kw_only=True, forbid_unknown_fields=True):
    """One finding. Only its reason is for editing; its message is there to be read."""

    id: str
    reason: str = ""
    message: str = ""
    sites: list[Site]


class KnownSubject(Struct, kw_only=True, forbid_unknown_fields=True):
    """`coverage` counts the values checked, by configuration, operation and dtype."""

    name: str
    findings: list[KnownFault]
    coverage: dict[str, int]


class Baseline(Struct, kw_only=True, forbid_unknown_fields=True):
    """What `--write-baseline` writes and `--baseline` reads. `edition` is that of the cases."""

    format: Literal[1]
    edition: int = 1
    subjects: list[KnownSubject]


def read(path: Path) -> Baseline:
    baseline = read_json(path, Baseline, "a baseline")
    if not 1 <= baseline.edition <= EDITION:
        raise CannotRun(f"{path} is of edition {baseline.edition}, and this alphabar knows 1 to {EDITION}")
    return baseline


def key_of(row: Coverage) -> str:
    return " | ".join(filter(None, (row.configuration, row.op, row.dtype)))


def _coverage(subject: SubjectReport) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for row in subject.coverage:
        counts[key_of(row)] += row.checked
    return {key: count for key, count in sorted(counts.items()) if count}


def portable(name: str) -> str:
    """A subject's name without the folders, which depend on where the check runs."""
    if name.endswith(".json") or re.search(r"\.py:[\w.]+$", name) or os.path.exists(name):
        return os.path.basename(os.path.abspath(name))
    return " ".join(map(os.path.basename, name.split()))  # a command, perhaps


def _module_and_class(name: str) -> tuple[str, str]:
    place, colon, kind = name.rpartition(":")
    if not colon:
        place, kind = (name, "") if name.endswith(".py") else ("", name)
    return place.removesuffix(".py").rpartition(".")[2], kind


def _same_subject(one: str, other: str) -> bool:
    """`model.py:Mine` is also `package.model:Mine`, `model.py` and, from Python, `Mine`."""
    parts = zip(_module_and_class(one), _module_and_class(other), strict=True)
    agreements = [a == b for a, b in parts if a and b]
    return bool(agreements) and all(agreements)


def _file_and_class(*names: str) -> bool:
    """`model.py` and `Mine` share no part, but with nothing else on either side they are one subject."""
    return sorted(name.endswith(".py") for name in names if name.endswith(".py") or name.isidentifier()) == [
        False,
        True,
    ]


def match(report: Report, baseline: Baseline) -> tuple[list[KnownSubject | None], list[KnownSubject]]:
    """The entry of each of the report's subjects, and the entries left over."""
    left = list(baseline.subjects)
    entries: list[KnownSubject | None] = []
    for subject in report.subjects:
        name = portable(subject.name)
        fitting = [each for each in left if each.name == name]
        fitting = fitting or [each for each in left if _same_subject(each.name, name)]
        entries.append(left.pop(left.index(fitting[0])) if fitting else None)
    if (
        entries == [None]
        and len(left) == 1
        and _file_and_class(left[0].name, portable(report.subjects[0].name))
    ):
        return [left[0]], []
    return entries, left


def record(report: Report, previous: Baseline | None = None) -> Baseline:
    """The baseline that `report` matches. It keeps the reasons of `previous`."""
    if report.exit_status == 2:
        raise CannotRun("the baseline was not written, since a subject could not be checked")
    previous = previous or Baseline(format=1, subjects=[])
    entries, left = match(report, previous)
    subjects = []
    for subject, entry in zip(report.subjects, entries, strict=True):
        # A subject with no entry may have been renamed, and then its reasons are among those left over.
        reasons = {f.id: f.reason for each in ([entry] if entry else left) for f in each.findings if f.reason}
        findings = [
            KnownFault(
                id=each.id,
                reason=reasons.get(each.id, each.reason),
                message=each.message,
                sites=sorted(each.sites, key=lambda site: site.key),
            )
            for each in sorted(subject.findings, key=lambda finding: finding.id)
        ]
        subjects.append(
            KnownSubject(name=portable(subject.name), findings=findings, coverage=_coverage(subject))
        )
    kept = {each.reason for subject in subjects for each in subject.findings}
    if lost := [each.name for each in left if {fault.reason for fault in each.findings} - kept - {""}]:
        raise CannotRun(
            f"the baseline was not written, since it holds reasons for {lost[0]}, which this run did not "
            "check. Check that too, write to another file, or delete its entry"
        )
    return Baseline(format=1, edition=EDITION, subjects=subjects)
