"""The readers of reports and baselines: old files, files as people save them, and damaged ones."""

import json
from xml.etree import ElementTree as ET

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alphabar.conformance.baselines import baseline, comparison
from alphabar.conformance.entry import reopen
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.reports import html, json_text, junit, terminal

READERS = {"report": reopen, "baseline": baseline.read}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=250)


def test_a_format_1_report_opens(everything):
    assert [each.verdict for each in everything.subjects] == ["conforms", "fails", "error"]
    assert everything.subjects[1].findings[0].diagnosis == "shifted-table"
    assert everything.exit_status == 2


def test_a_format_1_baseline_opens_and_fits(report, data):
    assert not report.ok
    comparison.apply(report, baseline.read(data / "baseline-format-1.json"), "known.json")
    assert report.ok
    assert report.subjects[1].findings[0].reason == "ᾱ_prev is mended in the next release"


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_reads_the_same(data, tmp_path, kind, encoding):
    clean = data / f"{kind}-format-1.json"
    (tmp_path / "saved").write_text(clean.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert READERS[kind](tmp_path / "saved") == READERS[kind](clean)


@pytest.mark.parametrize(
    ("kind", "old", "new", "said"),
    [
        ("report", '"format": 1', '"format": 2', r"\$\.format"),
        ("baseline", '"format": 1', '"format": 2', r"\$\.format"),
        ("baseline", '"reason"', '"reasons"', "unknown field `reasons`"),
        ("baseline", '"subjects"', '<<<<<<< HEAD\n"subjects"', "line 3"),
    ],
)
def test_a_slip_is_named(data, tmp_path, kind, old, new, said):
    text = (data / f"{kind}-format-1.json").read_text(encoding="utf-8")
    (tmp_path / "saved").write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(CannotRun, match=said):
        READERS[kind](tmp_path / "saved")


@pytest.mark.parametrize(("kind", "other"), [("report", "baseline"), ("baseline", "report")])
def test_one_is_not_taken_for_the_other(data, kind, other):
    with pytest.raises(CannotRun, match=f"is not .*{kind}"):
        READERS[kind](data / f"{other}-format-1.json")


TEXT = st.text(st.characters() | st.sampled_from("\x00\x1b\n\udc80/:<&"), max_size=8)
INTEGERS = st.integers() | st.sampled_from([10**400, -(10**400)])
SCALARS = st.none() | st.booleans() | INTEGERS | st.floats() | TEXT
ANY = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=4)
ALIKE = {str: TEXT | st.sampled_from(["fails", "error", "not tested"]), int: INTEGERS, float: st.floats()}


def damage(draw, document):
    """Replace, drop or empty one member, at any depth."""
    parent, key = document, "subjects"
    while isinstance(parent[key], dict | list) and parent[key] and draw(st.integers(0, 9)) < 9:
        parent = parent[key]
        key = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
    action = draw(st.sampled_from(["alike", "alike", "alike", "any", "drop", "empty"]))
    if action == "drop" and parent is not document:
        del parent[key]
    elif action == "empty":
        parent[key] = type(parent[key])()
    else:
        parent[key] = draw(ALIKE.get(type(parent[key]), ANY) if action == "alike" else ANY)


@pytest.mark.parametrize("kind", READERS)
def test_a_damaged_file_is_refused_or_fully_usable(data, tmp_path, kind):
    opened = []

    @SEEDED
    @given(st.data())
    def attempt(source):
        document = json.loads((data / f"{kind}-format-1.json").read_bytes())
        damage(source.draw, document)
        (tmp_path / "damaged").write_text(json.dumps(document))
        try:
            opened.append(READERS[kind](tmp_path / "damaged"))
        except CannotRun:
            return
        report = opened[-1] if kind == "report" else reopen(data / "report-format-1.json")
        if kind == "baseline":
            report.subjects.pop()
            comparison.apply(report, opened[-1], "damaged")
            assert json.loads(json_text.render(baseline.record(report, opened[-1])))["format"] == 1
        assert "\x1b" not in terminal.render(report, verbose=True).plain
        assert html.render(report).encode().endswith(b"</html>")
        totals = ET.fromstring(junit.render(report).encode()).attrib
        assert report.ok or (totals["failures"], totals["errors"]) != ("0", "0")

    attempt()
    assert 50 < len(opened) < SEEDED.max_examples


@pytest.mark.parametrize("kind", READERS)
def test_other_bytes_are_refused(data, tmp_path, kind):
    whole = (data / f"{kind}-format-1.json").read_bytes().rstrip()
    cut = st.integers(0, len(whole) - 1).map(lambda length: whole[:length])

    @SEEDED
    @given(st.binary() | cut | st.just(b"[" * 100_000))
    def attempt(content):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(CannotRun, match="other is not"):
            READERS[kind](tmp_path / "other")

    attempt()
