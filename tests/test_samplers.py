"""Samplers, partial runs and inversion: each right one is named, and each fault gets its id."""

import pytest
from subjects import edited, partial, samplers, slow

import alphabar

SLOW = (
    *("too-much-noise", "starts-on-a-second-stage", "heun-told-the-old-level", "no-step-down"),
    *("even-steps-on-a-shifted-list", "inversion-with-an-even-stride"),
)


@pytest.mark.parametrize("name", samplers.RIGHT)
def test_a_right_sampler_is_named(name):
    subject, conventions = samplers.RIGHT[name]
    report = alphabar.check(subject).subjects[0]
    assert report.verdict == "conforms", [each.message for each in report.findings] or report.error
    assert {key: report.conventions.get(key) for key in conventions} == conventions


@pytest.mark.parametrize("name", partial.RIGHT)
def test_a_right_partial_run_or_inversion_conforms(name):
    report = alphabar.check(partial.RIGHT[name]).subjects[0]
    assert report.verdict == "conforms", [each.message for each in report.findings] or report.error


@pytest.mark.parametrize("name", slow(samplers.WRONG | partial.WRONG, *SLOW))
def test_a_fault_gets_its_id_and_no_other(name):
    subject, diagnosis = (samplers.WRONG | partial.WRONG)[name]
    findings = alphabar.check(subject).subjects[0].findings
    assert [each.diagnosis for each in findings] == [diagnosis], [each.message for each in findings]


def test_a_lawful_sampler_that_nobody_has_named_gets_no_verdict_until_it_is_declared():
    report = alphabar.check(samplers.Invented)
    assert report.subjects[0].verdict == "error"
    assert "The nearest is" in report.subjects[0].error
    assert "the weight of" in report.subjects[0].error


@pytest.mark.parametrize(
    ("subject", "order"), [(samplers.Euler, 1), (samplers.Heun, 2), (samplers.Multistep, 2)]
)
def test_the_order_is_measured(subject, order):
    report = alphabar.check(edited(subject, step_counts=(20, 64))).subjects[0]
    assert report.order == pytest.approx(order, abs=0.35)


def test_a_solver_that_keeps_its_levels_only_in_the_limit_gets_no_verdict():
    report = alphabar.check(samplers.EulerMaruyama).subjects[0]
    assert (report.verdict, report.findings) == ("error", [])
    assert "Euler–Maruyama" in report.error


def test_a_run_that_stops_short_says_what_that_costs():
    finding = alphabar.check(samplers.WRONG["ends-on-noise"][0]).subjects[0].findings[0]
    assert "25% noise" in finding.effect


@pytest.mark.parametrize("base", [samplers.Euler, samplers.Ancestral, samplers.Multistep])
def test_a_custom_sampler_with_few_rounded_labels_conforms(base):
    members = {"conventions": {"sampler": "custom"}, "step_counts": (2, 1)}
    report = alphabar.check(samplers.on_table(base, samplers.ROUNDED, **members)).subjects[0]
    assert report.verdict == "conforms", [each.message for each in report.findings] or report.error
