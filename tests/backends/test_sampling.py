import tracemalloc

import numpy as np
import pytest
from scipy import stats

from alphabar.backends import Diffusion, get_backend, progress, schedules, to_numpy, xla_loop

from .textbook import SCHEDULES, floats

BETAS, SHAPE = SCHEDULES["linear"], (3, 5, 7)
SETTINGS = {
    "ddpm": ({"clip": 1.0}, 1.0),
    "ddim": ({"clip": 1.0, "clipped_epsilon": "kept", "spacing": "leading", "offset": 1}, 0.0),
    "eta": ({"prediction": "v", "final_alpha_bar": "first", "spacing": "quadratic"}, 0.5),
    "learned": ({"prediction": "x0", "variance": "learned_range", "clip": "dynamic"}, 1.0),
}


def model_for(d):
    """E[ε | x_t] for standard normal data, so it depends on the step that it is told."""
    spread = d.backend.asarray(np.sqrt(1 - d.alpha_bars), d.dtype)

    def model(x, t):
        output = x * d.backend.xp.reshape(d.backend.xp.take(spread, t), (-1, 1, 1))
        return (output, 1 / (1 + x * x)) if d.conventions.learned else output

    return model


def by_single_steps(options, eta, steps, seed):
    d = Diffusion(BETAS, dtype="float64", **options)
    states, labels = [d.normals(SHAPE, seed, 0)], d.timesteps(steps)
    for t, s in zip(labels, [*labels[1:], -1], strict=True):
        x, z = states[-1], d.normals(SHAPE, seed, t + 1)
        output = model_for(d)(x, [t])
        output, fraction = output if d.conventions.learned else (output, None)
        states.append(
            d.ddpm_step(x, output, t, s, z, fraction) if eta == 1 else d.ddim_step(x, output, t, s, eta, z)
        )
    return np.array(states)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_loop_takes_the_single_steps(backend, name):
    options, eta = SETTINGS[name]
    d = Diffusion(BETAS, backend.name, "float64", **options)
    got = d.sample(model_for(d), SHAPE, 7, eta, seed=5, trajectory=True)
    np.testing.assert_allclose(floats(got), by_single_steps(options, eta, 7, 5), atol=1e-12, rtol=0)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_compiled_loop_takes_the_single_steps(compiling_backend, name):
    options, eta = SETTINGS[name]
    d = Diffusion(BETAS, compiling_backend.name, **options)
    got = d.sample(model_for(d), SHAPE, 7, eta, seed=5, compile=True, trajectory=True)
    np.testing.assert_allclose(floats(got), by_single_steps(options, eta, 7, 5), atol=1e-5, rtol=0)


@pytest.mark.parametrize("eta", [1.0, 0.0])
def test_numba_gives_the_same_sample_on_several_threads_numpy(eta):
    pytest.importorskip("numba")
    d = Diffusion(BETAS, clip=1.0)
    got, want = (d.sample(model_for(d), (7, 3, 50_001), 2, eta, 0, compile=mode) for mode in (True, False))
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.fixture(scope="module")
def thousand_steps():
    return by_single_steps({"clip": 1.0}, 1.0, None, 11)[-1]


@pytest.mark.parametrize("compiled", [False, True])
def test_one_seed_gives_one_sample_after_1000_steps(compiling_backend, compiled, thousand_steps):
    d = Diffusion(BETAS, compiling_backend.name, clip=1.0)
    got = d.sample(model_for(d), SHAPE, seed=11, compile=compiled)
    # Half of 1e-4 from the float64 sample, so that any two backends are within 1e-4 of each other.
    np.testing.assert_allclose(floats(got), thousand_steps, atol=5e-5, rtol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_given_noise_and_a_split_batch_give_the_same_sample(compiling_backend, compiled):
    d, stream = Diffusion(BETAS, compiling_backend.name, clip=1.0), Diffusion(BETAS).normals
    want, model = by_single_steps({"clip": 1.0}, 1.0, 4, 2)[-1], model_for(d)
    start = d.backend.asarray(stream(SHAPE, 2, 0), "float32")
    noise = np.array([stream(SHAPE, 2, t + 1) for t in d.timesteps(4)])
    given = d.sample(model, SHAPE, 4, compile=compiled, x_T=start, noise=noise)
    np.testing.assert_allclose(floats(given), want, atol=1e-5)
    np.testing.assert_array_equal(to_numpy(start), stream(SHAPE, 2, 0))
    half_given = d.sample(model, SHAPE, 4, seed=2, compile=compiled, noise=noise)
    np.testing.assert_allclose(floats(half_given), want, atol=1e-5)
    later = d.sample(model, SHAPE, 4, seed=2, compile=compiled, first_row=1)
    np.testing.assert_allclose(floats(later)[:2], want[1:], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_model_sees_half_precision_but_the_state_keeps_float32(backend, dtype):
    seen = set()

    def model(x, t):
        seen.add(to_numpy(x).dtype.name)
        return 0 * x

    # Each step moves x by less than half a unit of half precision, so a rounded state would never move.
    d = Diffusion(np.full(200, 2e-4), backend.name, dtype)
    got = d.sample(model, SHAPE, eta=0.0, x_T=np.ones(SHAPE))
    assert seen == {dtype, to_numpy(got).dtype.name}
    np.testing.assert_allclose(floats(got), d.alpha_bars[-1] ** -0.5, rtol=2**-8)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_model_is_called_once_a_step_and_its_arrays_are_left_alone(compiling_backend, compiled):
    if compiled and compiling_backend.uses_xla:
        pytest.skip("XLA traces the model, and its arrays are immutable")
    d, calls = Diffusion(BETAS, compiling_backend.name, clip=1.0), []

    def model(x, t):
        output = 0.5 * x
        calls.append((x[:], floats(x), output, t))  # a view must keep the array from being reused too
        return output

    d.sample(model, SHAPE, 4, compile=compiled)
    assert [to_numpy(t).tolist() for *_, t in calls] == [[t] * 3 for t in (999, 749, 499, 249)]
    for x, copy, output, _ in calls:
        np.testing.assert_array_equal(floats(x), copy)
        np.testing.assert_array_equal(floats(output), 0.5 * copy)


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_xla_keeps_one_loop_for_every_seed_and_step_count(name):
    pytest.importorskip(name)
    xla_loop._loop.cache_clear()
    for seed, steps in [(0, 5), (1, 9)]:
        got, want = (
            Diffusion(BETAS, each, clip=1.0).sample(lambda x, t: 0.5 * x, SHAPE, steps, 1, seed, each == name)
            for each in (name, "numpy")
        )
        np.testing.assert_allclose(floats(got), want, atol=1e-5)
    assert xla_loop._loop.cache_info().misses == 1


def test_jax_can_jit_a_whole_sample_over_its_parameters():
    jax = pytest.importorskip("jax")
    d = Diffusion(BETAS, "jax", clip=1.0)
    sample = jax.jit(lambda weight: d.sample(lambda x, t: weight * x, SHAPE, 5, seed=0, compile=True))
    for weight in (0.5, 0.9):
        want = Diffusion(BETAS, clip=1.0).sample(lambda x, t, weight=weight: weight * x, SHAPE, 5, seed=0)
        np.testing.assert_allclose(floats(sample(weight)), want, atol=1e-5)


def test_torch_takes_a_module_with_gradients_and_strided_output():
    torch = pytest.importorskip("torch")
    d, layer = Diffusion(BETAS, "torch", clip=1.0), torch.nn.Linear(5, 5)

    def model(x, t):
        return layer(x.transpose(1, 2)).transpose(1, 2)

    got = d.sample(model, SHAPE, 4, seed=0, compile=True)
    assert not got.requires_grad
    torch.testing.assert_close(got, d.sample(model, SHAPE, 4, seed=0))


@pytest.mark.parametrize("eta", [1.0, 0.0])
def test_it_samples_a_gaussian_mixture(eta):
    shares, centres, width = np.array([0.3, 0.7]), np.array([-1.0, 0.5]), 0.25
    d = Diffusion(schedules.cosine(400), dtype="float64", prediction="x0")

    def posterior_mean(x, t):
        a = d.alpha_bars[t[0]]
        variance, gaps = a * width**2 + 1 - a, x - np.sqrt(a) * centres
        odds = shares * np.exp(-(gaps**2) / (2 * variance))
        means = centres + np.sqrt(a) * width**2 / variance * gaps
        return (odds * means).sum(1, keepdims=True) / odds.sum(1, keepdims=True)

    x = d.sample(posterior_mean, (8000, 1), eta=eta, seed=0)[:, 0]
    assert stats.kstest(x, lambda x: stats.norm.cdf(x[:, None], centres, width) @ shares).pvalue > 0.01


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        tracemalloc.start()
        Diffusion(BETAS).sample(lambda x, t: x, (8, 4096), steps)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(200) < 1.1 * peak(20)


@pytest.mark.parametrize("wanted", [True, False])
def test_a_long_run_shows_progress_on_a_terminal(monkeypatch, capsys, wanted):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    Diffusion(BETAS).sample(lambda x, t: x, SHAPE, 10, progress=wanted)
    captured = capsys.readouterr()
    assert (captured.out, "sampling" in captured.err) == ("", wanted)


@pytest.mark.parametrize(("sampler", "variance"), [("ddpm", "learned_range"), ("dpmpp_2m_sde", "beta")])
def test_the_gpu_form_of_the_loop_is_the_same_on_torch(sampler, variance, monkeypatch):
    pytest.importorskip("torch")

    def sample(backend):
        d = Diffusion(np.linspace(0.01, 0.3, 50), backend, "float64", variance=variance, clip=1.0)
        model = (lambda x, t: (0.9 * x, 0 * x + 0.3)) if d.conventions.learned else lambda x, t: 0.9 * x
        return to_numpy(d.sample(model, (3, 5), 37, seed=2, sampler=sampler))

    monkeypatch.setattr(get_backend("torch"), "device", "gpu")  # the arrays stay on the host
    np.testing.assert_allclose(sample("torch"), sample("numpy"), atol=1e-12)
