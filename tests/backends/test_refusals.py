import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from alphabar.backends import DTYPES, Diffusion, Flow, get_backend, schedules, to_numpy
from alphabar.backends.adapters import require

from .textbook import SCHEDULES, floats

BETAS = schedules.linear(10)


@pytest.mark.parametrize("betas", [[], [[0.1]], [0.0], [-0.1], [1.5], [1.0, 0.5], [np.nan], [0.1, np.inf]])
def test_invalid_betas(betas):
    with pytest.raises(ValueError, match="betas must"):
        Diffusion(betas)


@pytest.mark.parametrize(
    "alpha_bars", [[1.0, 0.5], [0.5, 0.5], [0.5, 0.6], [0.5, -0.1], [0.0, 0.0], [np.nan]]
)
def test_invalid_alpha_bars(alpha_bars):
    with pytest.raises(ValueError, match="alpha_bars must fall strictly"):
        Diffusion.from_alpha_bars(alpha_bars)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("backend", "mxnet"),
        ("dtype", "int8"),
        ("device", "cuda"),
        ("prediction", "noise"),
        ("variance", "large"),
        ("clip", 0),
        ("clip", True),
        ("clip", (1, -1)),
        ("clip", "static"),
        ("offset", 2),
        ("dynamic_quantile", 99.5),
        ("dynamic_max", 0.5),
        ("snr_gamma", 0),
    ],
)
def test_invalid_options_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        Diffusion(BETAS, **{name: value})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d, x: d.q_sample(x, 10, x), ValueError, r"t must be in 0\.\.9.*got 10"),
        (lambda d, x: d.q_sample(x, [0, -1], x), ValueError, "got -1"),
        (lambda d, x: d.q_sample(x, np.uint64(2**64 - 1), x), ValueError, "t must be in"),
        (lambda d, x: d.q_sample(x, 1.0, x), TypeError, "t must hold integers"),
        (lambda d, x: d.q_sample(x, [1, 2, 3], x), ValueError, "one for each row"),
        (lambda d, x: d.q_sample(x, 1, x[:1]), ValueError, r"noise has shape \(1, 3\)"),
        (lambda d, x: d.q_sample(np.ones((2, 3), np.uint8), 1, x), TypeError, "x0 must.*floating-point"),
        (lambda d, x: d.q_sample(x, 1, None), TypeError, "noise must"),
        (lambda d, x: d.ddpm_step(x, x, [3, 4], [2, 4], x), ValueError, "s must be below t; got s = 4"),
        (lambda d, x: d.ddpm_step(x, x, 3, -2, x), ValueError, r"s must be in -1\.\.9"),
        (lambda d, x: d.ddpm_step(x, x, 3), ValueError, "needs noise"),
        (lambda d, x: d.ddpm_step(x, x, 3, noise=x, fraction=0.5), ValueError, "for a learned variance"),
        (lambda d, x: d.ddim_step(x, x, 3, eta=0.5), ValueError, "needs noise"),
        (lambda d, x: d.ddim_step(x, x, 3, eta=-1, noise=x), ValueError, "eta must be"),
        (lambda d, x: d.ddim_step(x, x, 3, eta=9, noise=x), ValueError, "more noise than"),
        (lambda d, x: d.ddim_inverse_step(x, x, 3, 3), ValueError, "t must be below s"),
        (lambda d, x: d.path_terms(x, x, x), ValueError, "path must hold"),
        (lambda d, x: d.sample(None, (2, 3)), TypeError, "model must be callable"),
        (lambda d, x: d.sample(lambda x, t: x, 3), TypeError, "shape must be"),
        (lambda d, x: d.sample(lambda x, t: x, (2**16, 2**15)), ValueError, "split the batch"),
        (lambda d, x: d.sample(lambda x, t: x, (2, 3), steps=0), ValueError, "steps must be"),
        (lambda d, x: d.sample(lambda x, t: x, (2, 3), seed=-1), ValueError, "seed must be"),
        (lambda d, x: d.sample(lambda x, t: x, (3, 2), x_T=x), ValueError, "x_T must have shape"),
        (lambda d, x: d.sample(lambda x, t: x, (2, 3), noise=x), ValueError, r"shape \(10, 2, 3\)"),
        (lambda d, x: d.sample(lambda x, t: x[:1], (2, 3), x_T=x), ValueError, "model's output has shape"),
        (lambda d, x: d.sample(lambda x, t: {}, (2, 3), x_T=x), TypeError, "must return an array"),
        (lambda d, x: d.normals((2, 3), 0, 2**32), ValueError, "draw must be"),
        (lambda d, x: d.normals((2, 3), 0, 0, 2**32 - 1), ValueError, "first_row must be"),
        (lambda d, x: d.elbo(lambda x, t: x, x * 0.5), ValueError, "8-bit decoder needs"),
        (lambda d, x: d.elbo(lambda x, t: x, x * 255), ValueError, "8-bit decoder needs"),
        (lambda d, x: d.elbo(lambda x, t: x, x * np.nan), ValueError, "NaN"),
    ],
)
def test_bad_arguments_are_named(backend, call, error, message):
    with pytest.raises(error, match=message):
        call(Diffusion(BETAS, backend.name), backend.asarray(np.ones((2, 3)), "float32"))


@pytest.mark.parametrize(
    ("process", "options", "error", "message"),
    [
        (Diffusion(BETAS), {"sampler": "dpm++"}, ValueError, "sampler must be one of 'ddpm'"),
        (Diffusion(BETAS), {"sampler": "unipc", "eta": 0}, ValueError, "'unipc' takes no eta"),
        (Diffusion(BETAS), {"sampler": "ddpm", "eta": 0.5}, ValueError, "'ddpm' takes no eta"),
        (Diffusion(BETAS), {"steps": 2, "timesteps": [5, 1]}, ValueError, "not both"),
        (Diffusion(BETAS), {"timesteps": [1, 5]}, ValueError, "must fall strictly"),
        (Diffusion(BETAS), {"timesteps": [10, 5]}, ValueError, r"lie in \[0, 9\]; got 10"),
        (Diffusion(BETAS), {"timesteps": [np.nan]}, ValueError, "got nan"),
        (Diffusion(BETAS), {"timesteps": 5}, TypeError, "a sequence of numbers"),
        (Diffusion(np.full(200, 0.9)), {"steps": 2, "sampler": "unipc"}, ValueError, "overflow float32"),
        (Diffusion(SCHEDULES["zero_snr"], spacing="karras"), {"steps": 5}, ValueError, "infinite at zero"),
        (Diffusion(SCHEDULES["zero_snr"]), {"sampler": "euler"}, ValueError, "says nothing about x_0"),
        (Diffusion(BETAS), {"first_row": -1}, ValueError, "first_row must be"),
        (Flow(), {}, TypeError, "give their number"),
        (Flow(), {"steps": 2, "sampler": "ddpm"}, ValueError, "sampler must be one of 'euler'"),
        (Flow(), {"timesteps": [1000, 500]}, ValueError, r"lie in \[0, 1\]"),
        (Flow(), {"timesteps": [1, 0.5, 0]}, ValueError, "leave 0 out"),
    ],
)
def test_a_run_that_cannot_be_made_is_refused(process, options, error, message):
    with pytest.raises(error, match=message):
        process.sample(lambda x, t: x, (2, 3), **options)


@pytest.mark.parametrize("shift", [0, -1, np.inf, np.nan, BETAS])
def test_invalid_shift(shift):
    with pytest.raises(ValueError, match="shift must be"):
        Flow(shift)


def test_undefined_values_are_refused():
    x = np.ones((1, 2))
    with pytest.raises(ValueError, match="zero terminal SNR"):
        Diffusion(SCHEDULES["zero_snr"]).sample(lambda x, t: x, x.shape)
    with pytest.raises(ValueError, match="says nothing about ε"):
        Diffusion(BETAS, prediction="x0").ddim_inverse_step(x, x, -1, 3)
    with pytest.raises(ValueError, match="needs the model's fraction"):
        Diffusion(BETAS, variance="learned").ddpm_step(x, x, 3, noise=x)
    with pytest.raises(ValueError, match="the variance itself"):
        Diffusion(BETAS, variance="learned").ddpm_step(x, x, 3, noise=x, fraction=np.log(0.5))
    with pytest.raises(TypeError, match=r"must return \(output, fraction\)"):
        Diffusion(BETAS, variance="learned_range").sample(lambda x, t: x, x.shape)


def test_a_traced_step_out_of_range_gives_nan(framework):
    d, x = Diffusion(BETAS, framework.name, clip=1.0), framework.asarray(np.ones((6, 2)), "float32")
    t, s = (
        framework.asarray([9, -1, 10, 2**31 - 1, 5, 5], "int"),
        framework.asarray([-1, -2, 3, 3, 5, -2], "int"),
    )
    forward, step = framework.compile(lambda t, s: (d.q_sample(x, t, x), d.ddim_step(x, x, t, s)))(t, s)
    assert np.isnan(floats(forward)).all(1).tolist() == [False, True, True, True, False, False]
    assert np.isnan(floats(step)).all(1).tolist() == [False, True, True, True, True, True]


def test_a_missing_gpu_is_an_error(backend):
    try:
        on_gpu = get_backend(backend.name, "gpu")
    except RuntimeError as error:
        message = str(error)
    else:
        x = Diffusion(BETAS, on_gpu.name, device="gpu").sample(lambda x, t: x, (2, 3))
        assert any(name in str(x.device).lower() for name in ("gpu", "cuda"))
        return
    assert "device 'gpu' was asked for" in message


def test_a_missing_framework_gets_its_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r'pip install "\.\[jax\]"'):
        require("jax", "the jax backend")


def test_importing_and_using_numpy_imports_no_framework():
    script = (
        "import sys; from alphabar.backends import Diffusion;"
        "Diffusion([0.5]).sample(lambda x, t: x, (1, 1));"
        "sys.exit(bool({'torch', 'jax', 'tensorflow', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_float64_leaves_jax_in_32_bits():
    jax = pytest.importorskip("jax")
    assert Diffusion(BETAS, "jax", "float64").sample(lambda x, t: x, (2, 3)).dtype == "float64"
    assert jax.numpy.ones(1).dtype == "float32"


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_go_to_a_backend_as_copies_and_come_back(backend, dtype):
    host = np.array([1.5, -2], dtype)
    array = backend.asarray(host, dtype)
    host[0] = 0
    assert to_numpy(array).dtype.name == dtype
    assert to_numpy(array).tolist() == [1.5, -2]


def test_torch_keeps_every_array_on_its_device(monkeypatch):
    """The meta device stands in for a GPU: mixing it with host tensors raises, as CUDA's does."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(get_backend("torch"), "target", torch.device("meta"))
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda _: False)  # it has no values for a check to read
    d, x = Diffusion(BETAS, "torch", clip="dynamic", variance="learned_range"), np.ones((2, 3))

    def model(x, t):
        assert x.is_meta
        assert t.is_meta
        return x, x

    results = [
        d.ddpm_step(x, x, [3, 0], None, x, 0.5),
        d.vlb_term(x, x, x, [3, 0], x),
        d.sample(model, (2, 3)),
    ]
    assert all(result.is_meta for result in results)
