"""The training step and the whole bound: right ones conform, and wrong ones are named."""

import shlex
import sys

import numpy as np
import pytest
from subjects.training import DOUBTFUL, LINEAR, RIGHT, WRONG, Bits, fixed, train

import alphabar


def report_of(*subjects, **options):
    (report,) = alphabar.check(*subjects, **options).subjects
    return report


@pytest.mark.parametrize("name", RIGHT)
def test_right_code_conforms(name):
    subject, conventions = RIGHT[name]
    report = report_of(subject)
    assert (report.verdict, report.findings) == ("conforms", []), report.error
    assert conventions.items() <= report.conventions.items()


@pytest.mark.parametrize("name", WRONG)
def test_wrong_code_is_named(name):
    subject, diagnosis = WRONG[name]
    assert [each.diagnosis for each in report_of(subject).findings] == [diagnosis]


@pytest.mark.parametrize("name", DOUBTFUL)
def test_code_that_may_be_right_gets_no_verdict(name):
    subject, word = DOUBTFUL[name]
    report = report_of(subject)
    assert (report.verdict, report.findings) == ("error", [])
    assert word in report.error


def test_the_summary_names_the_loss_and_a_note_shows_a_weight_without_a_name():
    assert report_of(RIGHT["huber-per-row"][0]).summary == "Huber loss with uniform weight"
    assert any("no name in the spec" in note for note in report_of(RIGHT["unnamed-weight"][0]).notes)


def test_training_and_sampling_cannot_be_declared_apart():
    class Apart(train("target = noise", "target = x0")):
        conventions = {"training_loss.prediction": "x0"}

        def ddim_step(self, x_t, output, t):
            raise NotImplementedError

    assert [each.diagnosis for each in report_of(Apart).findings] == ["prediction-mixup"]


def test_a_prior_that_cannot_be_seen_is_not_passed_in_silence():
    class Cosine(Bits):
        def __init__(self):
            self.betas = alphabar.schedules.cosine(100)
            super().__init__(self.betas)

    assert any("too little to see" in note for note in report_of(Cosine).notes)
    assert not report_of(fixed(Bits)).notes


def in_torch(slip):
    torch = pytest.importorskip("torch")
    bar, scale = torch.tensor(1 - LINEAR).float().cumprod(0), torch.ones((), requires_grad=True)

    def training_loss(model, x0):
        t, noise = torch.randint(1000, (len(x0),)), torch.randn_like(x0)
        a = bar[t].view(-1, 1, 1, 1)
        output = scale * model(a.sqrt() * x0 + (1 - a).sqrt() * noise, t)
        return torch.nn.functional.smooth_l1_loss(output, torch.randn_like(x0) if slip else noise)

    return {"betas": torch.tensor(LINEAR), "training_loss": training_loss}


def in_jax(slip):
    jax = pytest.importorskip("jax")
    bar, seeds = jax.numpy.cumprod(1 - LINEAR), np.random.default_rng(np.random.randint(2**31))

    def training_loss(model, x0):
        keys = jax.random.split(jax.random.key(seeds.integers(2**31)), 3)
        t = jax.random.randint(keys[0], (len(x0),), 0, 1000)
        noise, a = jax.random.normal(keys[1], x0.shape), bar[t].reshape(-1, 1, 1, 1)
        target = jax.random.normal(keys[2], x0.shape) if slip else noise
        return ((model(a**0.5 * x0 + (1 - a) ** 0.5 * noise, t) - target) ** 2).mean()

    return {"betas": jax.numpy.asarray(LINEAR), "training_loss": training_loss}


def in_tensorflow(slip):
    tf = pytest.importorskip("tensorflow")
    bar = tf.math.cumprod(1 - tf.constant(LINEAR, tf.float32))

    def training_loss(model, x0):
        t, noise = tf.random.uniform([len(x0)], 0, 1000, tf.int32), tf.random.normal(x0.shape)
        a = tf.reshape(tf.gather(bar, t), (-1, 1, 1, 1))
        target = tf.random.normal(x0.shape) if slip else noise
        return tf.reduce_mean(abs(model(a**0.5 * x0 + (1 - a) ** 0.5 * noise, t) - target))

    return {"betas": tf.constant(LINEAR), "training_loss": training_loss}


@pytest.mark.parametrize("script", [in_torch, pytest.param(in_jax, marks=pytest.mark.slow), in_tensorflow])
def test_the_training_step_in_each_framework(script):
    assert report_of(script(False)).verdict == "conforms"
    assert [each.diagnosis for each in report_of(script(True)).findings] == ["wrong-target"]


PROGRAM = """
import json, sys
import numpy as np
from subjects.training import RIGHT, WRONG

def ask(message):
    line = json.dumps(message, default=lambda x: {"shape": np.shape(x), "data": np.ravel(x).tolist()})
    print(line, flush=True)
    return json.loads(sys.stdin.readline() or sys.exit())

def array(x):
    return np.reshape(x["data"], x["shape"])

def model(x_t, t):
    return array(ask({"model": {"x_t": x_t, "t": t}})["output"])

kind, method = (RIGHT | WRONG)[sys.argv[1]][0], sys.argv[2]
sys.stdin.readline()
result = {"protocol": 1, "constructor": ["betas"], "methods": {method: ["model", "x0"]}}
while True:
    request = ask({"result": result})
    arguments = {name: array(x) for name, x in request["arguments"].items()}
    if request["request"] == "create":
        subject, result = kind(**arguments), {}
    else:
        result = np.asarray(getattr(subject, method)(model, **arguments))
"""


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("l2", "training_loss"),
        ("no-first-step", "training_loss"),
        ("bound", "bits_per_dim"),
        ("no-prior", "bits_per_dim"),
    ],
)
def test_over_the_protocol(name, method, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(sys.modules["subjects"].STUBS.parent))
    (tmp_path / "program.py").write_text(PROGRAM)
    report = report_of(command=shlex.join([sys.executable, str(tmp_path / "program.py"), name, method]))
    assert report.verdict == ("fails" if name in WRONG else "conforms"), report.error
    assert [each.diagnosis for each in report.findings] == ([WRONG[name][1]] if name in WRONG else [])
