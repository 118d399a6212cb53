"""Subjects as people really write them: each is read as it is meant, or refused with the reason."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from subjects import edited, samplers
from subjects.styles import Textbook

import alphabar
from alphabar.conformance.conventions import parse
from alphabar.conformance.reproductions import scripts
from alphabar.conformance.subjects import targets


def check(subject, **options):
    return alphabar.check(subject, **options).subjects[0]


def test_an_annotation_may_name_what_only_a_type_checker_imports():
    class Annotated(edited(Textbook, only="q_sample")):
        def q_sample(self, x0: Tensor, t: Tensor, noise: Tensor) -> Tensor:  # noqa: F821
            return super().q_sample(x0, t, noise)

    assert check(Annotated).verdict == "conforms"


@pytest.mark.parametrize("name", ["qsample", "q_samples", "Q_sample"])
def test_a_misspelt_method_is_refused_and_not_left_unchecked(name):
    class Misspelt:
        betas = np.linspace(1e-4, 0.02, 1000)

    setattr(Misspelt, name, Textbook.q_sample)
    assert f"`{name}` looks like `q_sample`" in check(Misspelt).error


def test_a_declaration_overrides_the_subjects_own():
    subject = edited(samplers.Flow, conventions={"prediction": "x0"}, step_counts=(7,))
    assert check(subject).verdict == "fails"
    assert check(subject, declare=dict([parse("prediction=velocity")])).verdict == "conforms"


@pytest.mark.parametrize(("text", "words"), [("prediction", "KEY=VALUE"), ("predicton=v", "did you mean")])
def test_a_bad_declaration_is_refused(text, words):
    with pytest.raises(alphabar.CannotRun, match=words):
        alphabar.check(Textbook, declare=dict([parse(text)]))


def test_the_step_after_pure_noise_is_judged():
    def on_flow(first_weight):
        class Flow2M(samplers.Flow):
            conventions, step_counts = {"prediction": "velocity", "sampler": "dpmpp_2m"}, (10,)

            def sample(self, model, shape, steps):
                x, sigmas, past = np.random.randn(*shape), np.linspace(1, 0, steps + 1), None
                clock = np.log((1 - sigmas) / sigmas)
                for i, (now, then) in enumerate(pairwise(sigmas)):
                    data = blend = x - now * model(x, now)
                    if i and then:
                        weight = (clock[i + 1] - clock[i]) / (clock[i] - clock[i - 1]) / 2
                        blend = data + (first_weight if i == 1 else weight) * (data - past)
                    x, past = (1 - then) * blend + then / now * (x - (1 - now) * blend), data
                return x

        return Flow2M

    assert [check(on_flow(weight)).verdict for weight in (0, 0.3)] == ["conforms", "fails"]


def test_a_weight_of_zero_may_be_the_cosine_of_a_right_angle():
    class Angular:
        def __init__(self, alpha_bars):
            self.angles = np.arccos(np.sqrt(alpha_bars))

        def v_target(self, x0, t, noise):
            angle = self.angles[t].reshape(-1, *[1] * (x0.ndim - 1))
            return np.cos(angle) * noise - np.sin(angle) * x0

    assert check(Angular).verdict == "conforms"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_loop_in_16_bits_on_a_steep_schedule_conforms(dtype):
    class Half:
        betas, dtypes, step_counts = alphabar.schedules.cosine(60), (dtype,), (13, 7, 1)

        def sample(self, model, shape, steps, eta, start_noise, step_noise):
            process = alphabar.Diffusion(self.betas, dtype=dtype)
            return process.sample(model, shape, steps, eta, x_T=start_noise, noise=step_noise)

    report = check(Half)
    assert report.verdict == "conforms", [each.message for each in report.findings]


def test_one_rounded_label_may_be_very_near_its_level():
    subject = samplers.on_table(samplers.Euler, samplers.ROUNDED, levels=lambda self, n: np.array([5.0]))
    assert check(subject, steps=1).verdict == "conforms"


def test_history_that_only_a_run_of_the_same_shape_picks_up_is_found():
    subject = edited(
        samplers.Multistep,
        "past = []",
        "past = self.__dict__.setdefault(str(y.shape), []); del past[:-1]",
        step_counts=(13,),
    )
    assert [each.diagnosis for each in check(subject).findings] == ["mutates-state"]


def test_the_backends_that_are_checked_on_a_gpu_leave_numpy_out(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name in ("numpy", "torch"))
    assert targets.installed_backends("gpu") == ["torch"]
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "numpy")
    with pytest.raises(alphabar.CannotRun, match="NumPy has no GPU"):
        targets.installed_backends("gpu")


def test_a_reproduction_keeps_the_device():
    on_gpu = SimpleNamespace(framework="torch", device="cuda")
    assert "device='cuda'" in scripts.array(on_gpu, "[1.0]", "float32")
