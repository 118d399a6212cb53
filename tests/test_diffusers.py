"""The ways to hand alphabar one diffusers scheduler: by name, settings, model, live object and recorded
run.
"""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import alphabar

diffusers = pytest.importorskip("diffusers")
torch = pytest.importorskip("torch")
from alphabar.conformance.subjects import targets  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SD = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 5.0}
VIDEO = {"timestep_type": "continuous", "prediction_type": "v_prediction", "use_karras_sigmas": True}
# The settings of public models, with the method of each.
MODELS = [
    ("PNDM", SD | {"skip_prk_steps": True, "steps_offset": 1}, "plms"),
    ("EulerDiscrete", SD | {"timestep_spacing": "leading", "steps_offset": 1}, "euler"),
    ("EulerDiscrete", SD | VIDEO | {"sigma_min": 0.002, "sigma_max": 700.0}, "euler"),
    ("FlowMatchEulerDiscrete", {"use_dynamic_shifting": True, "shift_terminal": 0.02}, "euler"),
    ("FlowMatchEulerDiscrete", {"invert_sigmas": True}, "euler"),
    ("UniPCMultistep", FLOW, "unipc"),
    ("EDMDPMSolverMultistep", {}, "dpmpp_2m"),
    ("DPMSolverMultistep", SD | {"thresholding": True, "sample_max_value": 1.5}, "dpmpp_2m"),
    ("LCM", SD | {"clip_sample": True}, "lcm"),
    ("CogVideoXDDIM", {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True}, "ddim"),
    ("DDIM", SD | {"clip_sample": False, "clip_sample_range": None}, "ddim"),
]


def in_process(target, steps=None, dtypes=()):
    """A target that is text would start a process, and import diffusers again."""
    return alphabar.check([targets.resolve(target, steps, dtypes=dtypes).subjects]).subjects[0]


def said(report):
    return [each.message for each in report.findings] or report.error


@pytest.mark.parametrize(("name", "config", "method"), MODELS)
def test_a_models_settings_get_a_verdict_and_a_name(tmp_path, name, config, method):
    (tmp_path / "scheduler_config.json").write_text(json.dumps(config | {"_class_name": f"{name}Scheduler"}))
    report = in_process(tmp_path, 20)
    assert (report.verdict, report.conventions.get("sampler")) == ("conforms", method), said(report)


@pytest.mark.parametrize(
    "config",
    [
        FLOW | {"flow_shift": 1.0},
        {"prediction_type": "sample", "solver_type": "bh1", "final_sigmas_type": "sigma_min"},
    ],
    ids=["levels-on-whole-labels", "ends-on-the-lowest-level"],
)
def test_levels_that_the_laws_cannot_tell_apart(config):
    report = alphabar.check(diffusers.UniPCMultistepScheduler(**config), steps=9).subjects[0]
    assert report.verdict == "conforms", said(report)


def test_a_dynamic_shift_is_tried_small_and_large():
    report = alphabar.check(diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True), steps=9)
    small, large = (each.conventions["shift"] for each in report.subjects[0].configurations)
    assert small < 2 < 20 < large


def test_the_class_that_a_pipeline_loads_is_the_one_that_is_checked(tmp_path):
    (tmp_path / "scheduler").mkdir()
    (tmp_path / "scheduler" / "scheduler_config.json").write_text(
        json.dumps({"_class_name": "DDIMScheduler"})
    )
    (tmp_path / "model_index.json").write_text(json.dumps({"scheduler": ["diffusers", "FlaxPNDMScheduler"]}))
    assert in_process(tmp_path, 10).conventions["sampler"] == "plms"


def test_of_a_model_on_the_hub_only_the_settings_are_fetched(tmp_path, monkeypatch):
    files = {
        "model_index.json": {},
        "scheduler/scheduler_config.json": {"_class_name": "HeunDiscreteScheduler"},
    }

    def download(model, name):
        assert model == "someone/some-model"
        (tmp_path / name.replace("/", "-")).write_text(json.dumps(files.pop(name)))
        return tmp_path / name.replace("/", "-")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert in_process("someone/some-model", 5).conventions["sampler"] == "heun"
    assert not files


@pytest.mark.parametrize("name", ["UniPCMultistep", "EulerAncestralDiscrete", "DDIM"])
def test_a_scheduler_by_name_in_16_bits(name):
    report = in_process(f"diffusers:{name}Scheduler", 10, ["bfloat16"])
    assert {row.dtype for row in report.coverage if row.checked} - {""} == {"bfloat16"}
    assert [each.diagnosis for each in report.findings] == ["low-precision-table"] * (name == "DDIM"), said(
        report
    )


def test_a_pipeline_is_checked_on_the_list_that_it_built():
    class DiffusionPipeline:
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)

    DiffusionPipeline.scheduler.set_timesteps(sigmas=np.linspace(1, 1 / 8, 8), mu=np.log(4.0))
    report = alphabar.check(DiffusionPipeline()).subjects[0]
    assert (report.verdict, report.conventions["shift"]) == ("conforms", 4.0), said(report)


def test_ddpm_is_checked_on_its_own_list():
    scheduler = diffusers.DDPMScheduler()
    scheduler.set_timesteps(timesteps=[999, 700, 650, 300, 120, 20, 0])
    report = alphabar.check(scheduler).subjects[0]
    assert (report.verdict, report.conventions["spacing"]) == ("conforms", "custom"), said(report)


def recorded(scheduler, steps=13, dtype=torch.float32):
    random = torch.Generator().manual_seed(0)

    def pipeline():
        scheduler.set_timesteps(steps)
        x = torch.randn((2, 3, 16, 16), generator=random).to(dtype) * getattr(
            scheduler, "init_noise_sigma", 1
        )
        for t in scheduler.timesteps:
            given = getattr(scheduler, "scale_model_input", lambda x, t: x)(x, t)
            output = given * float(t / 1000) ** 0.25 + 0.02 * torch.sin(3 * given.roll(1, -1))
            x = scheduler.step(output, t, x).prev_sample
        return x

    with alphabar.record(SimpleNamespace(scheduler=scheduler)) as run:
        pipeline()
        sample = pipeline()
    assert "step" not in vars(scheduler)
    assert (run.arrays["result"] == sample.float().numpy()).all()
    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "config", "method"),
    [
        ("DPMSolverMultistep", SD | {"use_karras_sigmas": True}, "dpmpp_2m"),
        ("EulerAncestralDiscrete", SD, "euler_ancestral"),
        ("DDPM", {}, "ddpm"),
        ("FlowMatchEulerDiscrete", {"shift": 3.0}, "euler"),
        ("UniPCMultistep", FLOW, "unipc"),
    ],
)
def test_a_recorded_pipeline_conforms_live_and_saved(tmp_path, name, config, method, dtype):
    run = recorded(getattr(diffusers, f"{name}Scheduler")(**config), dtype=dtype)
    run.save(tmp_path / "run.npz")
    for report in alphabar.check(run, tmp_path / "run.npz").subjects:
        assert (report.verdict, report.conventions.get("sampler")) == ("conforms", method), said(report)


def test_a_recorded_pipeline_shows_a_fault_of_its_scheduler():
    report = alphabar.check(recorded(diffusers.DDIMScheduler(timestep_spacing="linspace"))).subjects[0]
    assert [each.diagnosis for each in report.findings] == ["wrong-landing"], said(report)


def test_a_block_without_a_run_is_an_error():
    with (
        pytest.raises(alphabar.CannotRun, match="nothing was recorded"),
        alphabar.record(diffusers.DDIMScheduler()),
    ):
        pass
