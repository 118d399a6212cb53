"""The gaussian-diffusion template, on a class of that shape."""

import json
from pathlib import Path

import pytest

pytest.importorskip("torch")

# Each slip, by the finding that it must give.
PLANTED = {
    "cosine/wrong-schedule": ("0.008) / 1.008", "0.08) / 1.08"),
    "wrong-target": ("target = noise if", "target = x_start + noise if"),
    "wrong-noise": ("torch.randn_like(x_start) if", "torch.rand_like(x_start) if"),
    "p_sample_loop/wrong-landing": (
        "self.p_sample(model, x, t, clip_denoised),",
        "{'sample': self.p_sample(model, x, t, clip_denoised)['pred_xstart']},",
    ),
    "ddim_sample_loop/missing-noise": ("clip_denoised, eta), shape", "clip_denoised), shape"),
    "wrong-prior": ("[self._prior_bpd(x_start)]", "[]"),
}


def checked(cli, settings=(), slips=()):
    library = Path(__file__).with_name("research_diffusion.py").read_text()
    for old, new in slips:
        assert old in library
        library = library.replace(old, new)
    Path("improved_diffusion").mkdir()
    Path("improved_diffusion/__init__.py").touch()
    Path("improved_diffusion/gaussian_diffusion.py").write_text(library)
    Path("improved_diffusion/respace.py").write_text("from .gaussian_diffusion import *")
    cli("init", "--template", "gaussian-diffusion")
    text = Path("subject.py").read_text()
    for old, new in settings:
        text = text.replace(f'_TYPE = "{old}"', f'_TYPE = "{new}"')
    Path("subject.py").write_text(text)
    (subject,) = json.loads(cli("check", "subject.py:Mine", "--json", "-").stdout)["subjects"]
    return subject


@pytest.mark.slow
def test_a_healthy_class_conforms_in_every_part(cli):
    subject = checked(cli, [("EPSILON", "START_X"), ("FIXED_LARGE", "LEARNED_RANGE")])
    assert (subject["verdict"], subject["findings"]) == ("conforms", [])
    ran = {(row["configuration"], row["op"]) for row in subject["coverage"] if row["checked"]}
    formulas = "q_sample q_posterior ddpm_step ddim_step vlb_term prior_term training_loss bits_per_dim"
    assert ran >= {
        *(("formulas", op) for op in formulas.split()),
        *((name, "schedule") for name in ("linear", "cosine")),
        *((name, "sample") for name in ("p_sample_loop", "ddim_sample_loop")),
    }


def test_six_planted_faults_are_each_named(cli, run_script):
    findings = {each["id"]: each for each in checked(cli, slips=PLANTED.values())["findings"]}
    assert set(findings) == set(PLANTED)
    scripts = [
        findings[name]["reproduction"] for name in ("cosine/wrong-schedule", "ddim_sample_loop/missing-noise")
    ]
    assert run_script(*scripts) == ["AssertionError"] * 2
