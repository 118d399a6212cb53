"""What a newcomer reads: its order, its length, and figures that must not mislead."""

import pytest
from msgspec.structs import replace

from alphabar.conformance.baselines import baseline, comparison
from alphabar.conformance.reports import html, terminal
from alphabar.conformance.reports.matrix import matrix
from alphabar.conformance.reports.report import Configuration, Coverage, Finding, Report, SubjectReport


def row(op, dtype="float32", status="accurate", configuration="", note=""):
    checked = 0 if status == "not tested" else 100
    return Coverage(
        configuration=configuration,
        op=op,
        requirement="NEW-1",
        dtype=dtype,
        status=status,
        checked=checked,
        note=note,
    )


def one(verdict="conforms", **fields):
    fields.setdefault(
        "coverage", [row("sample"), row("a_new_check", "", "not tested", note="no such method")]
    )
    return Report(format=1, subjects=[SubjectReport(name="mine.py:Mine", verdict=verdict, **fields)])


def fault(name, diagnosis="wrong-landing", **fields):
    return Finding(id=name, op="sample", diagnosis=diagnosis, message=f"{name} is wrong", **fields)


def verbose(report):
    return terminal.render(report, verbose=True).plain


def test_a_right_subject_takes_five_lines():
    report = one(summary="DDIM, η = 0", grade="conformant", order=1.02, conventions={"clip": 1.0})
    assert str(report).splitlines() == [
        "mine.py:Mine: conforms",
        "  what it is   DDIM, η = 0",
        "  passed       sample (float32)",
        "  not checked  a_new_check (no such method)",
        "",
        "Conforms. Ran sample; did not run a_new_check.",
    ]
    assert all(text in verbose(report) for text in ("1.02", "rounding of float32 tables", "{'clip': 1.0}"))


def test_a_wrong_subject_starts_with_its_findings_in_their_order():
    worst = fault("z", effect="the sample keeps 20% noise", when="at N = 30", remedy="land on the next step")
    assert str(one("fails", findings=[worst, fault("a", None)])).splitlines()[:10] == [
        "mine.py:Mine: fails, with 2 findings",
        "",
        "  FAULT z",
        "    z is wrong",
        "    effect   the sample keeps 20% noise",
        "    when     at N = 30",
        "    to mend  land on the next step",
        "",
        "  FAULT a",
        "    a is wrong",
    ]


def test_details_come_only_with_verbose(report):
    report.subjects[1].findings[0].settings = [f"setting {n}" for n in range(70)]
    details = ["import runpy", "setting 69", "conventions =", "grade", "values", "POST-1", "allowed ±"]
    assert [text for text in details if text in str(report)] == []
    assert [text for text in details if text not in verbose(report)] == []
    assert "setting 0 and 69 more" in str(report)


def test_text_fits_80_columns_and_code_is_never_wrapped(everything):
    long = "a few words, with N = 30 among them, " * 9
    right, wrong, broken = everything.subjects
    right.summary, right.notes, right.left_out, broken.error = long, [long], [long], long
    right.coverage += [row("noiseless_ddpm_step", dtype) for dtype in ("float16", "bfloat16")]
    code = f"x = [{'0.123456789, ' * 20}]"
    wrong.findings = [replace(wrong.findings[0], effect=long, when=long, remedy=long, reproduction=code)]
    assert max(map(len, str(everything).splitlines())) <= 80
    assert not any(line.endswith((" N", " =")) for line in str(everything).splitlines())
    wide = [line.strip() for line in verbose(everything).splitlines() if len(line) > 80]
    assert [line for line in wide if not line.startswith("conventions = ")] == [code]


def test_the_same_diagnosis_in_several_classes_is_one_entry():
    findings = [
        fault("A/wrong-landing", reproduction="first()"),
        fault("A/sample-wrong-value", None),
        fault("B/wrong-landing", reproduction="second()"),
        fault("B/sample-wrong-value", None),
        fault("C/wrong-landing", known=True),
    ]
    report = one("fails", findings=findings)
    assert [line.strip() for line in str(report).splitlines() if "FAULT" in line] == [
        "FAULT wrong-landing in A, B",
        "FAULT A/sample-wrong-value",
        "FAULT B/sample-wrong-value",
        "KNOWN FAULT C/wrong-landing",
    ]
    assert "5 findings of 4 kinds (1 known)" in str(report)
    for text in (verbose(report), html.render(report)):
        assert all(each.message in text and each.reproduction in text for each in findings)


def test_a_formula_stands_only_under_a_wrong_value(report):
    (finding,) = report.subjects[1].findings
    assert "DDPM eq 7" in html.render(report)
    finding.worst, finding.message = None, "q_posterior raised IndexError"
    assert "DDPM eq 7" not in html.render(report) + verbose(report)


def test_a_wrong_list_is_not_called_a_wrong_formula():
    coverage = [row("timesteps", "", "fails"), row("sample")]
    text = verbose(
        one("fails", findings=[fault("bad-timesteps")], coverage=coverage, formula_verdict="fails")
    )
    assert "failed  timesteps\n  passed  sample (float32)" in text
    assert [word for word in ("formula", "any dtype", "budget") if word in text] == []


def test_a_dtype_in_which_the_failing_configuration_never_ran_is_no_pass():
    coverage = [
        row("sample", "float64", configuration="bad"),
        row("sample", "float32", "fails", "bad"),
        row("sample", "bfloat16", "not tested", "bad"),
        *(
            row("sample", dtype, configuration="good")
            for dtype in ("float64", "float32", "float16", "bfloat16")
        ),
    ]
    report = one("fails", findings=[fault("x")], coverage=coverage)
    (cells,) = matrix(report.subjects[0]).rows.values()
    words = {dtype: each.word for dtype, each in cells.items()}
    assert words == {"float64": "passes", "float32": "fails", "float16": "partial", "bfloat16": "partial"}
    assert "passes  fails   partial partial" in verbose(report)
    assert "a configuration that fails did not run" in verbose(report)
    assert html.render(report).count(">partial</td>") == 2


@pytest.mark.parametrize(
    ("fields", "last"),
    [
        ({"coverage": [row("sample")]}, "Conforms. Ran sample; skipped nothing."),
        (
            {"coverage": [row("sample", note="N refused")]},
            "Conforms. Ran sample; did not run part of sample.",
        ),
        ({"left_out": ["A: why", "B: why"]}, "Conforms. Ran sample; did not run 2 classes, a_new_check."),
        (
            {
                "coverage": [
                    row(f"check_{n}", status="accurate" if n < 9 else "not tested") for n in range(20)
                ]
            },
            "Conforms. Ran check_0 and 8 more; did not run check_9 and 10 more.",
        ),
    ],
)
def test_the_last_line_of_a_pass_says_what_ran_and_what_did_not(fields, last):
    report = one(**fields)
    assert str(report).splitlines()[-1] == verbose(report).splitlines()[-1] == last


def test_so_does_that_of_a_pass_by_baseline(report):
    comparison.apply(report, baseline.record(report), "known.json")
    *_, conclusion, last = str(report).splitlines()
    assert conclusion.startswith("Passes only by its baseline")
    assert last.startswith("Ran q_sample")
    assert "did not run" in last


def test_a_configuration_without_a_verdict_is_named():
    verdicts = {"A()": "conforms", "B()": "error"}
    report = one(
        configurations=[Configuration(label=k, verdict=x, conventions={}) for k, x in verdicts.items()]
    )
    assert "cannot tell  B()" in str(report)
    assert "did not run 1 configuration" in str(report).splitlines()[-1]


def test_without_a_verdict_it_says_what_to_declare():
    lines = str(one("error", error="no known method fits; declare sampler='custom'")).splitlines()
    assert lines[:2] == ["mine.py:Mine: cannot tell", "  no known method fits; declare sampler='custom'"]
    assert lines[-1] == "Cannot tell whether it conforms."


def test_a_note_on_several_methods_is_said_once():
    report = one(notes=["q_sample returns float64", "it clips to ±2", "sample returns float64"])
    assert "q_sample returns float64 (sample too)\n  note         it clips to ±2\n\n" in str(report)
