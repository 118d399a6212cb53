"""The backends as subjects, and users' code that draws its own noise in each framework."""

import numpy as np
import pytest
from subjects import slow

import alphabar
from alphabar.backends import BACKENDS, to_numpy
from alphabar.conformance.conventions import DEFAULTS
from alphabar.conformance.plan import vectors
from alphabar.conformance.plan.inputs import make_case


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_framework_is_accurate_in_float32(backend):
    pytest.importorskip(backend)
    (report,) = alphabar.check(backend, dtype="float32", steps=7).subjects
    assert (report.verdict, report.grade) == ("conforms", "accurate")


@pytest.mark.parametrize("backend", slow(BACKENDS, *BACKENDS[1:]))
def test_backend_is_accurate_in_every_dtype(backend):
    pytest.importorskip(backend)
    (report,) = alphabar.check(backend).subjects
    assert (report.verdict, report.grade) == ("conforms", "accurate")
    assert {row.dtype for row in report.coverage if row.checked} == {
        "",
        "float64",
        "float32",
        "float16",
        "bfloat16",
    }
    assert {row.op for row in report.coverage if row.status == "not tested"} == {
        "training_loss",
        "bits_per_dim",
    }


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_backend_is_accurate_when_compiled(backend):
    pytest.importorskip(backend)
    assert alphabar.check(backend, compile=True).subjects[0].grade == "accurate"


@pytest.mark.parametrize("backend", BACKENDS)
def test_eq_7_in_float32_at_every_step(backend):
    pytest.importorskip(backend)
    for name in ("linear", "scaled-linear", "cosine", "sigmoid", "zero-snr"):
        schedule = vectors.schedules()[name]
        case = make_case("q_posterior", schedule, "weights", np.arange(1, 1001))
        case = case.given(x0=np.tile([1.0, 0.0], (1000, 1)), x_t=np.tile([0.0, 1.0], (1000, 1)))
        diffusion = alphabar.Diffusion(schedule.betas, backend)
        arrays = {key: diffusion.backend.asarray(x, "float32") for key, x in case.inputs.items()}
        got = diffusion.q_posterior(**arrays, t=diffusion.backend.asarray(case.t - 1, "int"))
        for values, golden in zip(got, case.golden(DEFAULTS).values(), strict=True):
            np.testing.assert_allclose(to_numpy(values).reshape(1000, -1), golden.want, rtol=2.4e-7, atol=0)


def tables(betas):
    ab = np.cumprod(1 - betas)
    return np.array(
        [(1 - betas) ** -0.5, betas / np.sqrt(1 - ab), np.sqrt(betas) * (np.arange(len(ab)) > 0)], np.float32
    )


def torch_style(draw_name):
    import torch
    from torch import randn

    generator = torch.Generator()
    draws = {
        "randn_like": lambda x: torch.randn_like(x),
        "generator": lambda x: torch.randn(x.shape, generator=generator),
        "in-place": lambda x: torch.empty_like(x).normal_(),
        "distribution": lambda x: torch.distributions.Normal(torch.zeros_like(x), 1).sample(),
        "hidden": lambda x: randn(x.shape),
    }
    return torch.from_numpy, lambda: draws[draw_name], lambda f: f


def jax_style(draw_name):
    import jax

    def stream():
        keys = [jax.random.key(0)]

        def draw(x):
            keys[0], key = jax.random.split(keys[0])
            return normal(key, x)

        return draw

    normal = lambda key, x: jax.random.normal(key, x.shape)  # noqa: E731
    normal = jax.jit(normal) if draw_name == "jit" else normal
    return jax.numpy.asarray, stream, lambda f: f


def tensorflow_style(draw_name):
    import keras
    import tensorflow as tf

    generator, seeds = tf.random.Generator.from_seed(1), keras.random.SeedGenerator(1)
    draws = {
        "function": lambda x: tf.random.normal(tf.shape(x)),
        "generator": lambda x: generator.normal(tf.shape(x)),
        "keras": lambda x: keras.random.normal(x.shape, seed=seeds),
    }
    return tf.constant, lambda: draws[draw_name], tf.function if draw_name == "function" else lambda f: f


STYLES = {"torch": torch_style, "jax": jax_style, "tensorflow": tensorflow_style}
SLOW_DRAWS = (
    *("torch distribution", "torch hidden", "jax plain", "jax jit"),
    *("tensorflow generator", "tensorflow keras"),
)
DRAWS = slow(
    ["torch randn_like", "torch generator", "torch in-place", "tensorflow function", *SLOW_DRAWS], *SLOW_DRAWS
)


def own_noise(name, draw_name, scale):
    array, stream, wrap = STYLES[name](draw_name)

    class Subject:
        framework = name

        def __init__(self):
            self.betas = np.linspace(0.01, 0.4, 24)
            self.tables, self.draw = tables(self.betas), stream()
            self.step = wrap(lambda x, output, a, b, c: a * (x - b * output) + scale * c * self.draw(x))

        def ddpm_step(self, x_t, output, t):
            weights = self.tables[:, to_numpy(t)].reshape(3, -1, *[1] * (len(x_t.shape) - 1))
            return self.step(x_t, output, *map(array, weights))

        def sample(self, model, shape):
            x = self.draw(array(np.zeros(shape, np.float32)))
            for t in reversed(range(24)):
                x = self.ddpm_step(x, model(x, t), np.full(shape[0], t))
            return x

    return Subject


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", DRAWS)
def test_own_noise_is_checked_with_no_patching(name):
    framework, draw = name.split()
    pytest.importorskip(framework)
    right, wrong = (alphabar.check(own_noise(framework, draw, scale)).subjects[0] for scale in (1, 1.002))
    assert (right.verdict, right.conventions["variance"]) == ("conforms", "beta")
    assert any("statistics" in note for note in right.notes) == (draw == "hidden")
    assert "the weight of the noise" in wrong.findings[0].message


@pytest.mark.parametrize(
    ("split", "diagnoses"),
    [pytest.param(True, [], marks=pytest.mark.slow), (False, ["wrong-noise"])],
    ids=["jax-split", "jax-same-key"],
)
def test_a_compiled_scan_is_followed_step_by_step(split, diagnoses):
    jax = pytest.importorskip("jax")

    class Scan:
        framework = "jax"
        betas = np.linspace(0.01, 0.4, 24)

        def sample(self, model, shape):
            def step(carry, row):
                (x, key), (t, (a, b, c)) = carry, row
                key, now = jax.random.split(key) if split else (key, key)
                return (a * (x - b * model(x, t)) + c * jax.random.normal(now, shape), key), None

            key, first = jax.random.split(jax.random.key(0)) if split else [jax.random.key(0)] * 2
            rows = jax.numpy.arange(24), jax.numpy.asarray(tables(self.betas).T)
            return jax.jit(lambda x: jax.lax.scan(step, (x, key), rows, reverse=True)[0][0])(
                jax.random.normal(first, shape)
            )

    assert [finding.diagnosis for finding in alphabar.check(Scan).subjects[0].findings] == diagnoses


def test_torch_generators_are_put_back():
    torch = pytest.importorskip("torch")
    before = torch.randn, torch.randn_like, np.random.default_rng, dict(vars(torch.Tensor))
    alphabar.check(own_noise("torch", "randn_like", 1))
    assert (torch.randn, torch.randn_like, np.random.default_rng, dict(vars(torch.Tensor))) == before
