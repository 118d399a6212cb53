"""Baselines against real runs: those that 0.1.0 wrote, and those of faults seen only by statistics."""

from pathlib import Path

import pytest
from subjects import edited, slow
from subjects.styles import Bound, Loop, Textbook
from subjects.wrong import HIDDEN, on_linear, own_noise

import alphabar

# Written by 0.1.0 for the first edit of each entry, and never again.
RELEASED = Path(__file__).parent / "reports" / "data" / "edition-1"
ONE_CHANNEL = "np.sqrt(var) * np.random.randn(len(x_t), 1, *x_t.shape[2:])"


def guarded(size):
    return on_linear(edited(Textbook, "/ (1 - ab)", f"/ (1 - ab + {size})", only="q_posterior"))


def louder(factor, **members):
    return own_noise(f"np.sqrt(var) * {factor} * box_muller(x_t.shape)", **members)


# How to make the subject, the recorded fault, and another one. A loop's old runs cannot tell two apart.
FAULTS = {
    "more-cases": (lambda x: edited(Textbook, "+ sigma *", f"+ {x} * sigma *", only="ddim_step"), 2, 3),
    "more-step-counts": (lambda x: on_linear(edited(Loop, "+ sigma *", f"+ {x} * sigma *")), 1.001, None),
    "tighter-decoder": (
        lambda x: on_linear(edited(Bound, "1 / 255", x, only="vlb_term")),
        "2 / 255",
        "3 / 255",
    ),
    "newly-named": (guarded, 1e-6, 1e-5),
    "estimates": (lambda x: on_linear(louder(x, conventions={"variance": "beta_tilde"})), 1.5, 1.0),
}


@pytest.mark.parametrize("name", slow(FAULTS, "estimates", "more-step-counts"))
def test_a_released_baseline_passes_its_fault_and_no_other(name):
    make, recorded, other = FAULTS[name]
    report = alphabar.check(make(recorded), baseline=RELEASED / f"{name}.json")
    assert (report.differences, report.ok) == ([], True)
    assert {finding.reason for finding in report.subjects[0].findings} == {"known since 0.1.0"}
    if other:
        assert not alphabar.check(make(other), baseline=RELEASED / f"{name}.json").ok


def test_a_baseline_of_a_later_edition_is_refused(tmp_path):
    (tmp_path / "known.json").write_text('{"format": 1, "edition": 99, "subjects": []}')
    with pytest.raises(alphabar.CannotRun, match="edition 99"):
        alphabar.check(Textbook, baseline=tmp_path / "known.json")


@pytest.mark.slow
def test_statistics_tell_the_size_of_a_known_fault(tmp_path):
    alphabar.check(louder(1.2), write_baseline=tmp_path / "known.json")
    passes = [alphabar.check(louder(x), baseline=tmp_path / "known.json").ok for x in (1.2, 1.4)]
    assert passes == [True, False]


@pytest.mark.slow
def test_a_noise_scale_is_measured_against_the_variance_that_fits_all_steps():
    (finding,) = alphabar.check(louder(1.5)).subjects[0].findings
    assert finding.worst.got / finding.worst.want == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize(
    "subject",
    [
        pytest.param(louder(1.1), marks=pytest.mark.slow),
        pytest.param(own_noise(ONE_CHANNEL), marks=pytest.mark.slow),
        edited(Loop, "a, b = float", "s = t - 1; a, b = float", *HIDDEN),
    ],
    ids=["near-another-variance", "shared-noise", "random-start"],
)
def test_other_draws_do_not_make_a_baseline_stale(tmp_path, subject):
    assert not alphabar.check(subject, write_baseline=tmp_path / "known.json").ok
    assert alphabar.check(subject, baseline=tmp_path / "known.json").differences == []


def test_a_run_that_stops_between_two_steps_does_not_change_the_method():
    """Under unknown noise, chance decides whether such an end is taken for a step of the table."""
    subject = edited(Loop, "else 1.0", "else 0.985", step_counts=(20,))
    report = alphabar.check(subject).subjects[0]
    assert (report.verdict, report.conventions["sampler"]) == ("fails", "ddim")
