"""Right subjects pass with their conventions named; wrong ones fail with their fault named."""

import functools
import inspect
import re
from collections import Counter

import numpy as np
import pytest
from subjects import edited, partial, samplers, slow, training
from subjects.right import RIGHT, fixed
from subjects.styles import Epsilon, LogSpace, Loop, Textbook
from subjects.wrong import WRONG

import alphabar
from alphabar.conformance.diagnosis.faults import FAULTS

FAULTY = {
    f"{fault}-{i}": (fault, subject)
    for fault, subjects in WRONG.items()
    for i, subject in enumerate(subjects)
}

SLOW_RIGHT = (
    *("loop-hidden-noise", "loop-final-unit-interval", "loop-two-ranges"),
    *("elbo-float32-at-a-tiny-beta", "elbo-float32-at-4000-steps", "elbo-clipped-wide"),
)
SLOW_FAULTY = ("wrong-noise-1", *(name for name in FAULTY if int(name.rpartition("-")[2]) > 1))


def check(subject, **options):
    return alphabar.check(subject, **options).subjects[0]


@functools.cache
def report_of(name):
    return check(RIGHT[name][0] if name in RIGHT else FAULTY[name][1])


@pytest.mark.parametrize("name", slow(RIGHT, *SLOW_RIGHT))
def test_right_subject_conforms(name):
    report, conventions = report_of(name), RIGHT[name][1]
    assert (report.verdict, [finding.message for finding in report.findings]) == ("conforms", [])
    assert {key: report.conventions[key] for key in conventions} == conventions


@pytest.mark.parametrize(
    "name",
    [
        "clip-kept",
        "clip-dynamic-capped",
        "loop-ancestral",
        "elbo-cancelling",
        "spacing-offset",
        "schedule-linear-in-root",
    ],
)
def test_printed_conventions_can_be_pasted(name):
    subject = RIGHT[name][0]
    printed = report_of(name).conventions
    again = check(edited(subject, conventions=printed))
    assert (again.verdict, again.conventions) == ("conforms", printed)


@pytest.mark.parametrize("name", slow(FAULTY, *SLOW_FAULTY))
def test_wrong_subject_gets_one_finding_with_its_id(name):
    fault, report = FAULTY[name][0], report_of(name)
    assert (report.verdict, report.grade) == ("fails", None)
    assert [finding.diagnosis for finding in report.findings] == [fault]


def test_every_id_has_two_faulty_subjects():
    others = [fault for module in (samplers, partial, training) for _, fault in module.WRONG.values()]
    counts = Counter([*others, *(fault for fault, _ in FAULTY.values() if fault)])
    assert {fault for fault, count in counts.items() if count >= 2} == set(FAULTS)


def test_grade_tells_table_precisions_apart():
    assert check(edited(Textbook, only="q_posterior")).grade == "conformant"
    assert check(edited(LogSpace, only="q_posterior")).grade == "accurate"


def test_an_unnamed_fault_says_which_weight_is_off():
    (finding,) = check(WRONG[None][0]).findings
    assert "the weight of the noise" in finding.message
    assert "0.1% too large" in finding.message


def test_one_wrong_table_entry_is_one_finding_with_its_consequences():
    (finding,) = check(WRONG[None][4]).findings
    assert (finding.op, finding.worst.inputs["t"]) == ("q_sample", 737)
    assert {text.split()[0] for text in finding.consequences} >= {"q_posterior", "ddpm_step", "ddim_step"}


def test_a_wrong_formula_also_breaks_bayes_rule():
    report = check(
        edited(Textbook, "np.sqrt(alpha) * (1 - prev)", "alpha * (1 - prev)", only="q_sample q_posterior")
    )
    assert any("Bayes' rule" in text for text in report.findings[0].consequences)
    right = check(edited(Textbook, only="q_sample q_posterior"))
    assert next(row for row in right.coverage if row.op == "bayes").checked > 4000


def test_two_faults_are_two_findings():
    subject = edited(
        Textbook, "np.sqrt(1 - ab) * noise", "(1 - ab) * noise", "sigma = eta *", "sigma = eta**2 *"
    )
    assert [finding.diagnosis for finding in check(subject).findings] == ["variance-for-std", "eta-power"]


def test_an_odd_schedule_does_not_fail_the_formulas():
    report = check(fixed(np.linspace(1e-3, 0.1, 100), "linear", only=None))
    assert (report.schedule_verdict, report.formula_verdict) == ("fails", "conforms")


def test_methods_may_differ_when_that_is_declared():
    subject = WRONG[None][7]
    assert "{'ddim_step.clip': None}" in check(subject).findings[0].message
    assert check(edited(subject, conventions={"ddim_step.clip": None})).verdict == "conforms"


def test_code_for_one_rank_can_declare_it():
    subject = edited(Textbook, "col(self.ab[t], x0)", "self.ab[t][:, None]", only="q_sample")
    assert "data_rank = 2" in str(check(subject).findings[0])
    assert check(edited(subject, data_rank=2)).verdict == "conforms"


def test_statistics_say_how_much_they_could_see():
    assert "statistics" in report_of("own-noise-hidden").notes[0]
    assert not report_of("own-noise").notes


def test_unsupported_is_counted_and_is_no_pass():
    partly = check(edited(Epsilon, "here, there =", "raise NotImplementedError('later'); here, there ="))
    row = next(row for row in partly.coverage if row.op == "ddim_step")
    assert (partly.verdict, row.status, "later" in row.note) == ("conforms", "not tested", True)
    wholly = edited(Textbook, "ab = col", "raise NotImplementedError; ab = col", only="q_sample")
    assert check(wholly).verdict == "error"


def test_a_long_schedule():
    betas = np.linspace(1e-6, 2e-4, 100_000)
    subject = edited(fixed(betas, {"name": "linear", "start": 1e-6, "end": 2e-4}), table_dtype=np.float64)
    assert check(subject).values_checked > 800_000
    wrong = edited(Textbook, "    self.padded =", "    self.ab[77_777:77_778] *= 1.1\n    self.padded =")
    assert (
        check(fixed(betas, {"name": "linear", "start": 1e-6, "end": 2e-4}, wrong))
        .findings[0]
        .worst.inputs["t"]
        == 77_777
    )


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"framework": "mlx"}, "framework is 'mlx'"),
        ({"dtypes": "float32"}, "dtypes"),
        ({"dtypes": ("float8",)}, "float8"),
        ({"first_step": "1"}, "first_step"),
        ({"conventions": {"predicton": "v"}}, "did you mean 'prediction'"),
        ({"conventions": {"variance": "huge"}}, "beta_tilde"),
        ({"conventions": {"clip": -1}}, "positive bound"),
        ({"q_sample": lambda self, x_start, t: 0}, "`x_start`"),
        ({"q_sample": lambda self, x0: 0}, "must name `t`"),
        ({"__init__": lambda self: None}, "self.betas"),
        ({"__init__": lambda self: setattr(self, "betas", np.full(1_000_001, 1e-6))}, "1 to 1,000,000"),
    ],
)
def test_a_subject_that_breaks_the_contract_is_refused(members, words):
    report = check(edited(Textbook, **members))
    assert report.verdict == "error"
    assert words in report.error


def reproduction_of(name):
    """With the line that builds the subject filled in, since a class made by `edited` cannot be imported."""
    (finding,) = report_of(name).findings
    build = (
        f"from test_verdicts import FAULTY\nkind = FAULTY[{name!r}][1]\n"
        "given = {'betas': lambda: betas, 'alpha_bars': lambda: np.cumprod(1 - betas)}\n"
        "names = kind.__init__.__code__.co_varnames\n"
        "subject = kind(**{name: make() for name, make in given.items() if name in names})"
    )
    return re.sub(r"(?m)^subject = .*$", lambda _: build, finding.reproduction)


def test_reproductions_fail_on_the_fault(run_script):
    names = [name for name in FAULTY if name.endswith("-0") or name.startswith("variance-for-std")]
    scripts = [script for script in map(reproduction_of, names) if "alphabar.check" not in script]
    assert len(scripts) >= 30
    assert run_script(*scripts) == ["AssertionError"] * len(scripts)


@pytest.mark.parametrize(
    "fault",
    ["sigma**2 * self.draw(shape)", pytest.param("sigma * self.draw(shape[1:])", marks=pytest.mark.slow)],
)
def test_a_reproduction_runs_as_it_is_and_passes_once_the_fault_is_mended(tmp_path, run_script, fault):
    path = tmp_path / "mine.py"
    source = "import math\nimport numpy as np\n" + inspect.getsource(Loop)
    path.write_text(source.replace("sigma * self.draw(shape)", fault))
    script = check(f"{path}:Loop").findings[0].reproduction
    assert run_script(script) == ["AssertionError"]
    path.write_text(source)
    assert run_script(script) == [None]


def test_a_bad_list_does_not_hide_the_steps_of_a_loop():
    subject = edited(
        Loop, "for i in range(steps)]", "for i in range(1, steps)]", "eta * math.sqrt(", "eta * ("
    )
    assert {finding.diagnosis for finding in check(subject).findings} == {"bad-timesteps", "variance-for-std"}


def test_the_cost_of_an_approximate_decoder_is_reported():
    (note,) = report_of("elbo-cancelling").notes
    assert "the tanh CDF and a floor" in note
    assert "moves L_0 by up to 0.0027 bits" in note
