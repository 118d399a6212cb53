"""Released libraries: their faults are found and named, their right paths pass, and reproductions run."""

import functools
import importlib.util
import json
import os
import time
from contextlib import closing
from importlib import metadata

import numpy as np
import pytest
from subjects import STUBS, slow

import alphabar
from alphabar.conformance import runner
from alphabar.conformance.helper import helped
from alphabar.conformance.libraries import LIBRARIES
from alphabar.conformance.subjects import targets

# By library: the version, and each finding with words from its sentence.
KNOWN = {
    "diffusers": (
        "0.44.0",
        {
            "DDIMScheduler/wrong-landing": "with N = 30, step 999 lands on 966, but the next timestep is 965",
            "DDIMScheduler/bad-timesteps": "62 steps",
            "DDPMScheduler/bad-timesteps": "62 steps",
            "DDPMScheduler/log-variance-misused": "nan",
            "DDIMScheduler/not-finite": "in the step from 999",
            "DDPMScheduler/low-precision-table": "the weight of the noise is 0,",
            "DDIMScheduler/low-precision-table": "the weight of the noise is 0,",
            "DDPMScheduler/last-step-noise": "0.0148",
            "DDIMInverseScheduler/bad-timesteps": "62 steps",
            "DDIMInverseScheduler/wrong-landing": "starts from 933",
            "DDPMParallelScheduler/wrong-landing": "lands on 966",
            "DDIMParallelScheduler/wrong-landing": "lands on 966",
            "PNDMScheduler/sample-exception": "at N = 1",
            "PNDMScheduler/wrong-solver-weight": "blended before they become ε",
            "PNDMScheduler/wrong-landing": "step 999 lands on 899, but the next timestep is 888",
            "DPMSolverMultistepScheduler/sample-exception": "IndexError",
            "DPMSolverMultistepScheduler/not-finite": "nan",
            "DPMSolverMultistepScheduler/wrong-solver-weight": "third-order term has the wrong sign",
            "UniPCMultistepScheduler/sample-exception": "AssertionError",
            "UniPCMultistepScheduler/not-finite": "nan",
            "DEISMultistepScheduler/sample-exception": "IndexError",
            "DEISMultistepScheduler/not-finite": "nan",
            "DEISMultistepScheduler/stops-short": "0.80",
            "SASolverScheduler/stops-short": "0.80",
            "EulerDiscreteScheduler/wrong-noise-level": (
                "14.458 for each unit of signal, but should have 7.8399"
            ),
            "FlowMatchEulerDiscreteScheduler/not-finite": "with N = 1",
        },
    ),
    "monai": (
        "1.6.2",
        {
            "DDPMScheduler/wrong-landing": "step 999 lands on 998",
            "DDIMScheduler/wrong-landing": "with N = 30",
            "DDPMScheduler/mutates-state": "gives nan",
            "DDIMScheduler/mutates-state": "gives nan",
            "DDPMScheduler/low-precision-table": "rounded",
            "DDIMScheduler/low-precision-table": "rounded",
            "DDPMScheduler/linear-variance-mix": "linearly",
        },
    ),
    "denoising-diffusion-pytorch": ("2.3.4", {"GaussianDiffusion/not-finite": "from 999"}),
    "azula": ("0.11.1", {"REABSampler/wrong-solver-weight": "x_0"}),
}


@functools.cache
def checked(library):
    try:
        version = metadata.version(library)
    except metadata.PackageNotFoundError:
        pytest.skip(f"{library} is not installed")
    assert version == KNOWN[library][0], "these findings are those of one version"
    with pytest.MonkeyPatch.context() as patch:
        if library != "diffusers":
            patch.setenv("PYTHONPATH", str(STUBS), prepend=os.pathsep)
        return alphabar.check(library).subjects[0]


@pytest.mark.parametrize("library", slow(KNOWN, "denoising-diffusion-pytorch", "azula"))
def test_findings_of(library, run_script):
    report, known = checked(library), KNOWN[library][1]
    assert (report.verdict, {finding.id for finding in report.findings}) == (
        "fails" if known else "conforms",
        set(known),
    )
    for finding in report.findings:
        assert known[finding.id] in finding.message
        assert "alphabar" not in finding.reproduction
    raised = run_script(*(finding.reproduction for finding in report.findings))
    for finding, error in zip(report.findings, raised, strict=True):
        assert error == "AssertionError" or f"raises {error}" in finding.message, finding.id
    verdicts = {each.label: each.verdict for each in report.configurations}
    assert sum(verdict == "conforms" for verdict in verdicts.values()) > len(verdicts) / 2
    if library == "diffusers":
        assert verdicts["DDPMScheduler()"] == verdicts["DDIMScheduler()"] == "conforms"
        assert verdicts["DDIMScheduler(timestep_spacing='trailing')"] == "fails"


STABLE_DIFFUSION = {
    "_class_name": "DDIMScheduler",
    "_diffusers_version": "0.8.0",
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "clip_sample": False,
    "set_alpha_to_one": False,
    "skip_prk_steps": True,
    "steps_offset": 1,
    "trained_betas": None,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_diffusers_model_folder_at_the_users_step_count(tmp_path):
    pytest.importorskip("diffusers")
    (tmp_path / "scheduler").mkdir()
    path = tmp_path / "scheduler" / "scheduler_config.json"
    path.write_text(json.dumps(STABLE_DIFFUSION, indent=2), encoding="utf-8-sig", newline="\r\n")
    (report,) = alphabar.check(tmp_path, steps=50).subjects
    assert (report.verdict, report.conventions["offset"], report.conventions["final_alpha_bar"]) == (
        "conforms",
        1,
        "first",
    )
    (report,) = alphabar.check([targets.resolve(path).subjects]).subjects
    assert [finding.diagnosis for finding in report.findings] == ["bad-timesteps"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (STABLE_DIFFUSION | {"_class_name": "AmusedScheduler"}, "its data is not continuous"),
        (STABLE_DIFFUSION | {"_class_name": "EulerScheduler"}, "did you mean"),
        (STABLE_DIFFUSION | {"num_train_timesteps": 10**9}, "1 to 1,000,000"),
        (STABLE_DIFFUSION | {"beta_end": None}, "diffusers refuses the settings"),
        (STABLE_DIFFUSION | {"clip_sample": "false"}, "clip_sample is 'false'"),
        ({"beta_start": 0.1}, "no _class_name"),
        ([1, 2], "is not a scheduler's configuration"),
    ],
)
def test_a_configuration_that_cannot_be_checked(tmp_path, content, words):
    pytest.importorskip("diffusers")
    (tmp_path / "scheduler_config.json").write_text(json.dumps(content))
    with pytest.raises(alphabar.CannotRun, match=words):
        targets.resolve(tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_live_diffusers_scheduler_is_checked_as_it_is_and_left_alone():
    diffusers = pytest.importorskip("diffusers")
    scheduler = diffusers.DDIMScheduler(timestep_spacing="trailing")
    scheduler.set_timesteps(50)
    assert alphabar.check(scheduler).ok
    assert [each.diagnosis for each in alphabar.check(scheduler, steps=30).subjects[0].findings] == [
        "wrong-landing"
    ]
    assert len(scheduler.timesteps) == 50
    scheduler.alphas_cumprod[499] *= 1.01
    assert alphabar.check(scheduler).subjects[0].findings[0].op == "alpha_bars"


def test_a_library_can_register_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plugin.py").write_text(
        "from subjects.styles import Epsilon\ndef subjects():\n    return [Epsilon]\n"
    )
    (tmp_path / "plugin-1.2.dist-info").mkdir()
    (tmp_path / "plugin-1.2.dist-info" / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: plugin\nVersion: 1.2\n"
    )
    (tmp_path / "plugin-1.2.dist-info" / "entry_points.txt").write_text(
        "[alphabar.subjects]\nours = plugin:subjects\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(STUBS.parent)]))
    (report,) = alphabar.check("ours").subjects
    assert (report.verdict, report.versions["plugin"]) == ("conforms", "1.2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "table"),
    [
        ("denoising-diffusion-pytorch", "subjects()[0]('meta').alpha_bars"),
        ("azula", "subjects()[0]([0.5], 'meta').subject.alpha_bars"),
    ],
)
def test_a_librarys_table_goes_to_the_device(library, table, run_script):
    adapter, package = LIBRARIES[library]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{library} is not installed")
    script = f"from alphabar.conformance.libraries.{adapter} import subjects\nassert {table}.is_meta"
    assert run_script(script) == [None]


def test_the_helper_finds_what_the_runner_finds():
    alone, options = checked("monai"), runner.Options([], "cpu", False, None, runner.TIMEOUT)
    with helped("monai", options) as done:
        deadline = time.monotonic() + 300
        while 1 not in done and time.monotonic() < deadline:
            time.sleep(0.1)
    assert sorted(done) == list(range(1, len(alone.configurations)))  # the first is left to the runner
    with closing(runner._driver("monai", None, options, apart=False)) as driver, np.errstate(all="ignore"):
        sent = runner._check_one(driver, None, options, lambda *_: None, done)
    assert (sent.findings, sent.coverage) == (alone.findings, alone.coverage)
