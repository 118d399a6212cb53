"""What a caller who sets nothing may rely on: present weights, fresh noise, and data left where it is."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from alphabar import Diffusion, Flow, schedules
from alphabar.backends import progress, to_numpy

from .textbook import floats

BETAS, SHAPE = schedules.linear(), (3, 5, 7)
PIXELS = np.arange(105).reshape(SHAPE) / 127.5 - 1


def on_numpy(weight, scale):
    return Diffusion(BETAS, clip=1.0).sample(lambda x, t: x * weight * scale, SHAPE, 5, seed=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_changed_model_gives_the_changed_sample(compiling_backend, compiled):
    d, now = Diffusion(BETAS, compiling_backend.name, clip=1.0), {}

    def model(x, t):
        return x * now["weight"] * now["scale"]

    for weight, scale in [(0.9, 1.0), (0.5, None), (None, 1.9)]:
        now["weight"] = d.backend.asarray(np.full(SHAPE, weight), "float32") if weight else now["weight"]
        now["scale"] = scale or now["scale"]
        got = d.sample(model, SHAPE, 5, seed=0, compile=compiled)
        np.testing.assert_allclose(floats(got), on_numpy(floats(now["weight"]), now["scale"]), atol=1e-5)


def test_new_values_seeds_and_step_counts_compile_nothing_on_jax(caplog):
    jax = pytest.importorskip("jax")
    d = Diffusion(BETAS, "jax", clip=1.0)

    def compilations(value, steps):
        weight = d.backend.asarray(np.full(SHAPE, value), "float32")

        def model(x, t):
            inner = jax.lax.cond(t[0] > 5, lambda: jax.nn.relu(x) * weight, lambda: x)
            return inner * value + np.full(SHAPE, value, "float32")

        caplog.clear()
        with jax.log_compiles():
            d.sample(model, SHAPE, steps, compile=True)
        return sum("Compiling" in record.message for record in caplog.records)

    assert compilations(0.5, 5) > 0
    assert compilations(0.25, 9) == 0


@pytest.mark.parametrize("inside", ["cond", "jit"])
def test_values_deep_in_a_jax_model_are_not_stale(inside):
    jax = pytest.importorskip("jax")
    d = Diffusion(BETAS, "jax", clip=1.0)
    for weight, scale in [(0.9, 1.0), (0.5, 1.0), (0.5, 1.9)]:

        def model(x, t, weight=np.full(SHAPE, weight, "float32"), scale=scale):  # noqa: B008
            return jax.lax.cond(t[0] >= 0, lambda: x * weight * scale, lambda: x)

        got = d.sample(jax.jit(model) if inside == "jit" else model, SHAPE, 5, seed=0, compile=True)
        np.testing.assert_allclose(got, on_numpy(weight, scale), atol=1e-5)


def test_a_tensorflow_variable_is_read_on_each_call():
    tf = pytest.importorskip("tensorflow")
    d, weight = Diffusion(BETAS, "tensorflow", clip=1.0), tf.Variable(0.0)
    for value in (0.9, 0.5):
        weight.assign(value)
        got = d.sample(lambda x, t: x * weight, SHAPE, 5, seed=0, compile=True)
        np.testing.assert_allclose(got, on_numpy(value, 1), atol=1e-5)


def test_the_default_call_takes_a_model_that_cannot_be_traced(backend):
    d = Diffusion(BETAS, backend.name, clip=1.0)
    got = d.sample(lambda x, t: to_numpy(x) * 0.9 if int(t[0]) else None, SHAPE, 5, seed=0)
    np.testing.assert_allclose(floats(got), on_numpy(0.9, 1), atol=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_without_a_seed_each_call_draws_afresh(compiling_backend, compiled):
    d = Diffusion(BETAS, compiling_backend.name, clip=1.0)
    for start in (None, np.ones(SHAPE)):
        one, other = (floats(d.sample(lambda x, t: x, SHAPE, 5, compile=compiled, x_T=start)) for _ in "ab")
        assert (one != other).mean() > 0.8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fresh_draws_are_independent_normals(backend, dtype):
    f = Flow(backend=backend.name, dtype=dtype, prediction="x0")
    states = f.sample(lambda x, t: 0 * x, (3, 33_333), 3, sampler="lcm", trajectory=True)
    draws = floats(states)[:3].reshape(3, -1) / np.array(f.timesteps(3))[:, None]
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-7
    for power in (1, 2):  # at any distance in a draw, and between draws
        z = stats.zscore(draws.ravel() ** power)
        assert abs(np.fft.irfft(abs(np.fft.rfft(z, 2 * z.size)) ** 2)[1 : z.size]).max() < 8 * z.size**0.5


@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_the_frameworks_global_seed_repeats_a_sample(name):
    module, d = pytest.importorskip(name), Diffusion(BETAS, name, clip=1.0)

    def run():
        (module.manual_seed if name == "torch" else module.random.set_seed)(4)
        return d.sample(lambda x, t: x, SHAPE, 5)

    np.testing.assert_array_equal(run(), run())


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_fresh_noise_is_not_frozen_into_a_trace(name):
    pytest.importorskip(name)
    d = Diffusion(BETAS, name)
    with pytest.raises(ValueError, match="give a seed"):
        d.backend.compile(lambda: d.sample(lambda x, t: x, SHAPE, 5))()


def test_an_evaluation_loop_takes_other_steps_and_noise_for_each_batch():
    one, other = (Diffusion(BETAS).elbo(lambda x, t: x, PIXELS, steps=20) for _ in "ab")
    assert list(one.timesteps) != list(other.timesteps)
    assert (one.decoder != other.decoder).all()


@pytest.mark.parametrize("name", ["numpy", "torch"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_model_may_write_to_its_arguments(name, compiled):
    pytest.importorskip("numba" if (name, compiled) == ("numpy", True) else name)
    d = Diffusion(BETAS, name, clip=1.0)

    def writing(x, t):
        x *= 0.9
        t *= 0
        return x

    for _ in range(2):
        got = d.sample(writing, SHAPE, 5, seed=0, compile=compiled)
        np.testing.assert_allclose(got, on_numpy(0.9, 1), atol=1e-5)
    got, want = (d.elbo(model, PIXELS, 0, steps=9) for model in (writing, lambda x, t: x * 0.9))
    np.testing.assert_array_equal(got.terms, want.terms)


@pytest.mark.parametrize("fraction", [-0.01, 1.01])
def test_a_fraction_outside_its_range_is_refused(backend, fraction):
    d, x = Diffusion(BETAS, backend.name, variance="learned_range"), PIXELS
    for call in (
        lambda: d.ddpm_step(x, x, 3, noise=x, fraction=fraction),
        lambda: d.vlb_term(x, x, x, 3, [0, 1, fraction]),
        lambda: d.sample(lambda x, t: (x, 0 * x + fraction), SHAPE, 3),
        lambda: d.elbo(lambda x, t: (x, 0 * x + fraction), x, steps=3),
    ):
        with pytest.raises(ValueError, match=r"fraction must be in \[0, 1\]"):
            call()


def test_a_traced_fraction_outside_its_range_gives_nan(framework):
    d, x = Diffusion(BETAS, framework.name, variance="learned_range"), framework.asarray(PIXELS, "float32")
    step = framework.compile(lambda t, fraction: d.ddpm_step(x, x, t, noise=x, fraction=fraction))
    got = step(framework.asarray(3, "int"), framework.asarray([-0.1, 1, 1.1], "float32"))
    assert np.isnan(floats(got)).all((1, 2)).tolist() == [True, False, True]


@pytest.mark.parametrize("spacing", ["trailing", "linspace", "karras"])
def test_an_offset_that_would_do_nothing_is_refused(spacing):
    with pytest.raises(ValueError, match="offset=1 is for leading or quadratic"):
        Diffusion(BETAS, spacing=spacing, offset=1)


@pytest.mark.parametrize("name", ["clip", "dtype", "shift"])
def test_a_setting_cannot_be_assigned(name):
    for process in (Diffusion(BETAS), Flow()):
        with pytest.raises(AttributeError, match=f"cannot set {name}"):
            setattr(process, name, 1.0)


SHARDED = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from alphabar import Diffusion, schedules

d, host = Diffusion(schedules.linear(20), "jax", clip=1.0), np.float32(np.arange(8).reshape(4, 2) / 127.5 - 1)
model = lambda x, t: 0.5 * x
calls = [
    lambda x: d.q_sample(x, [1, 2, 3, 4], x),
    jax.jit(lambda x: d.ddpm_step(x, x, jax.numpy.arange(4), noise=x)),
    lambda x: d.sample(model, x.shape, 3, seed=0, x_T=x, sampler="dpmpp_2m_sde"),
    lambda x: d.sample(model, x.shape, 3, seed=0, x_T=x, sampler="dpmpp_2m_sde", compile=True),
]
for kind in (AxisType.Auto, AxisType.Explicit):
    x = jax.device_put(host, NamedSharding(jax.make_mesh((2,), ("rows",), (kind,)), PartitionSpec("rows")))
    for call in calls:
        assert len(call(x).devices()) == 2
        np.testing.assert_allclose(call(x), call(host), atol=1e-6)
    np.testing.assert_allclose(*[d.elbo(model, each, 0, steps=3).terms for each in (x, host)], rtol=1e-5)
"""


@pytest.mark.slow
def test_sharded_data_stays_sharded_on_jax():
    pytest.importorskip("jax")
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_a_tensor_on_another_device_is_refused_by_torch():
    torch = pytest.importorskip("torch")
    d, x = Diffusion(BETAS, "torch"), torch.ones(SHAPE, device="meta")
    for call in (lambda: d.q_sample(x, 3, x), lambda: d.sample(lambda *_: x, SHAPE, 2)):
        with pytest.raises(ValueError, match="tensor on meta, but device='cpu'"):
            call()


def test_threads_may_share_a_diffusion():
    d, interval = Diffusion(BETAS[:60]), sys.getswitchinterval()

    def run(i):
        return d.sample(lambda x, t: x, (1, 2), 1 + i % 40, seed=i, sampler="dpmpp_2m")

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            got = list(pool.map(run, range(400)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(got, [run(i) for i in range(400)])


def test_a_long_run_writes_nothing_to_a_log(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Diffusion(BETAS).sample(lambda x, t: x, SHAPE, 10)
    assert tuple(capsys.readouterr()) == ("", "")


def test_a_mac_is_told_which_gpus_are_supported(backend, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "only NVIDIA" in str(backend.no_gpu())


def test_the_framework_accepts_its_native_device(framework):
    module, x, device = (
        sys.modules[framework.name],
        framework.asarray([1], "float32"),
        framework.native_device,
    )
    if framework.name == "tensorflow":
        with module.device(device):
            moved = module.identity(x)
    else:
        moved = x.to(device) if framework.name == "torch" else module.device_put(x, device)
    assert moved.device == x.device


@pytest.mark.slow
def test_tensorflow_loads_where_numpy_s_functions_take_no_attributes():
    pytest.importorskip("tensorflow")
    script = (
        "import numpy as np\n"
        "np.issubdtype = built_in = np.issubdtype.__call__\n"
        "from alphabar.backends import get_backend\n"
        "print(get_backend('tensorflow').name, np.issubdtype is built_in)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["tensorflow", "True"]
