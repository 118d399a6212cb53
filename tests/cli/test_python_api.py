"""`alphabar.check`, with baselines of subjects that really change."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import alphabar

TINY = runpy.run_path(str(Path(__file__).with_name("tiny.py")))
Right, Wrong = TINY["Right"], TINY["Wrong"]


def test_a_report_reads_well_in_an_assertion():
    report = alphabar.check(Wrong)
    assert not report.ok
    assert not report
    assert report.subjects[0].findings[0].message in " ".join(str(report).split())
    assert report.subjects[0].findings[0].id in repr(report)
    assert len(repr(report)) < 240


def test_it_writes_the_files_of_the_command(project):
    names = {"json": "a.json", "junit": project / "a.xml", "html": "a.html", "write_baseline": "known.json"}
    assert alphabar.check(Right, **names).ok
    assert all(Path(name).stat().st_size for name in names.values())


def test_an_empty_list_of_subjects_is_no_pass():
    with pytest.raises(alphabar.CannotRun, match="nothing to check"):
        alphabar.check([])


def test_a_bad_option_raises():
    with pytest.raises(alphabar.CannotRun, match="float8"):
        alphabar.check(Right, dtype="float8")


def v_without_its_sign(self, x0, t, noise):
    signal, scale = Right().weights(t, x0)
    return signal * noise + scale * x0


def in_another_order(self, x0, t, noise):
    signal, scale = self.weights(t, x0)
    return scale * (noise + signal / scale * x0)


def only_some_shapes(self, x0, t, noise):
    if x0.ndim == 5:
        raise NotImplementedError
    return Wrong.q_sample(self, x0, t, noise)


@pytest.mark.parametrize(
    ("members", "kinds"),
    [
        ({}, set()),
        ({"q_sample": in_another_order}, set()),
        ({"wrong_at": (7, 8, 30)}, {"spread"}),
        ({"wrong_at": (7,)}, {"fixed"}),
        ({"wrong_at": ()}, {"fixed"}),
        ({"error": 0.0105}, {"changed"}),
        ({"v_target": v_without_its_sign}, {"new"}),
        ({"dtypes": ("float32",)}, {"fixed", "lost coverage"}),
        ({"q_sample": only_some_shapes}, {"lost coverage"}),
        ({"q_sample": lambda self, x0, t, noise: np.nan * x0}, {"new", "fixed"}),
    ],
    ids=["same", "rounding", "spread", "part", "fixed", "changed", "new", "dtype", "shape", "other"],
)
def test_a_baseline_passes_only_the_fault_that_it_records(members, kinds):
    alphabar.check(Wrong, write_baseline="known.json")
    report = alphabar.check(type("Wrong", (Wrong,), members), baseline="known.json")
    assert {each.kind for each in report.differences} == kinds
    assert report.exit_status == bool(kinds)
