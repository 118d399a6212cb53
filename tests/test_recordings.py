"""Runs that were recorded elsewhere, with a model that is not linear."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from subjects import edited, samplers

import alphabar

BETAS = np.linspace(1e-4, 0.02, 1000)
ALPHA_BARS = np.append(np.cumprod(1 - BETAS), 1)
SHAPE = (1, 3, 32, 32)


def denoised(y, s):
    """Of data in two clusters, with a little of each neighbour."""
    centre = 0.9 * np.tanh(0.9 * y / (s**2 + 0.04))
    return centre + (y - centre) * 0.04 / (s**2 + 0.04) + 0.3 * np.sin(np.roll(y, 1) / (1 + s)) * s / (1 + s)


def ddim(steps=20, eta=0.0, clip=False, dtype=np.float32, spoil=lambda i, x: x, seeds=None, shape=SHAPE):
    random, labels = np.random.default_rng(0), np.arange(1000, 0, -1000 // steps) - 1
    x, run = random.normal(size=shape).astype(dtype), {"x": [], "output": [], "noise": []}
    for i, (t, s) in enumerate(zip(labels, [*labels[1:], -1], strict=True)):
        now, then, y = ALPHA_BARS[t], ALPHA_BARS[s], x.astype(float)
        x0 = denoised(y / now**0.5, (1 / now - 1) ** 0.5)
        epsilon = ((y - now**0.5 * x0) / (1 - now) ** 0.5).astype(dtype)
        noise = (np.random.default_rng(seeds) if seeds else random).normal(size=shape).astype(dtype)
        for name, value in zip(run, (x, epsilon, noise), strict=True):
            run[name].append(value)
        x0 = (y - (1 - now) ** 0.5 * epsilon.astype(float)) / now**0.5
        sigma = eta * ((1 - then) / (1 - now) * (1 - now / then)) ** 0.5
        x = then**0.5 * (x0.clip(-1, 1) if clip else x0) + (1 - then - sigma**2) ** 0.5 * epsilon.astype(
            float
        )
        x = spoil(i, x + sigma * noise.astype(float)).astype(dtype)
    return {name: np.array(x) for name, x in run.items()} | {"t": labels, "result": x, "betas": BETAS}


def of_sampler(kind, steps=20):
    run, subject = {"x": [], "output": [], "t": [], "noise": []}, kind()
    random = np.random.default_rng(1)

    def model(y, s):
        for name, value in zip(run, (y, denoised(y, s), np.float32(s)), strict=False):
            run[name].append(value)
        return run["output"][-1]

    def draw(shape):
        run["noise"].append(random.normal(size=shape).astype(np.float32))
        return run["noise"][-1]

    subject.draw = draw
    result = subject.sample(model, SHAPE, steps)
    run = {name: np.array(x) for name, x in run.items()}
    return run | {"result": result, "noise": run["noise"][1:], "alpha": 1 + 0 * run["t"], "sigma": run["t"]}


def without(run, *names):
    return {name: x for name, x in run.items() if name not in names}


@pytest.fixture
def check(tmp_path):
    def checked(run, **declare):
        np.savez(tmp_path / "run.npz", **run)
        return alphabar.check(tmp_path / "run.npz", declare=declare).subjects[0]

    return checked


def said(report):
    return [each.message for each in report.findings] or report.error


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(("eta", "draws"), [(0, False), (0, True), (1, True), (1, False), (0.5, False)])
def test_a_right_run_conforms(check, dtype, clip, eta, draws):
    run = ddim(eta=eta, clip=clip, dtype=dtype)
    report = check(run if draws else without(run, "noise"))
    assert report.verdict == "conforms", said(report)
    assert any("off by" in note for note in report.notes)


@pytest.mark.parametrize("name", ["euler", "ancestral", "heun", "dpm2", "2m", "2m-sde", "3m", "lms"])
@pytest.mark.parametrize("draws", [False, True])
def test_the_method_is_named(check, name, draws):
    kind, conventions = samplers.RIGHT[name]
    run = of_sampler(kind)
    report = check(run if draws else without(run, "noise"), prediction="x0")
    assert report.verdict == "conforms", said(report)
    assert (report.conventions["sampler"], report.conventions["spacing"]) == (
        conventions["sampler"],
        "karras",
    )


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 1e-3), (np.float16, 0.03), (ml_dtypes.bfloat16, 0.2)]
)
def test_the_first_wrong_step_is_named(check, dtype, size):
    report = check(without(ddim(dtype=dtype, spoil=lambda i, x: x * (1 + size * (i >= 11))), "noise"))
    assert report.verdict == "fails"
    assert any(words in report.findings[0].message for words in ("after call 12 ", "input of call 13,")), (
        said(report)
    )


def test_16_bits_saved_as_float32_are_held_to_16_bits(check):
    run = without(ddim(dtype=ml_dtypes.bfloat16), "noise")
    report = check(run | {name: run[name].astype(np.float32) for name in ("x", "output", "result")})
    assert report.verdict == "conforms", said(report)
    assert any("bfloat16" in note for note in report.notes)


@pytest.mark.parametrize("shape", [pytest.param(SHAPE, marks=pytest.mark.slow), (1, 16, 128, 128)])
@pytest.mark.parametrize("eta", [0, 1])
def test_a_fault_in_the_last_element_shows(check, shape, eta):
    def spoil(i, x):
        x.flat[-1] += 0.01
        return x

    run = ddim(10, eta, spoil=spoil, shape=shape)
    assert check(run if eta else without(run, "noise")).verdict == "fails"


@pytest.mark.parametrize("draws", [False, True])
def test_noise_that_is_the_same_in_each_step_shows(check, draws):
    run = ddim(eta=1, seeds=5)
    report = check(run if draws else without(run, "noise"))
    assert report.findings[0].diagnosis in ("wrong-noise", "wrong-noise-level"), said(report)


def test_a_wrong_weight_of_a_declared_method_shows(check):
    run = of_sampler(edited(samplers.Multistep, "y - 0.5 *", "y - 0.52 *"))
    report = check(run, prediction="x0", sampler="dpmpp_2m")
    assert [each.diagnosis for each in report.findings] == ["wrong-solver-weight"], said(report)


def test_part_of_a_run_conforms(check):
    run = without(ddim(), "noise")
    report = check(run | {name: run[name][12:] for name in ("x", "output", "t")})
    assert report.verdict == "conforms", said(report)


def test_each_kind_of_file_reads_the_same(tmp_path, check):
    run = ddim(dtype=ml_dtypes.bfloat16, eta=1)
    safetensors.numpy.save_file(run, tmp_path / "run.safetensors")
    (tmp_path / "run").mkdir()
    for name, x in run.items():
        np.save(tmp_path / "run" / name, x)
    reports = [check(run), *alphabar.check(tmp_path / "run.safetensors", str(tmp_path / "run")).subjects]
    assert {(each.verdict, each.values_checked) for each in reports} == {
        ("conforms", reports[0].values_checked)
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"output": None}, "no array `output`"),
        ({"betas": None}, "no array `betas`"),
        ({"alpha": np.ones(5)}, "no array `sigma`"),
        ({"t": np.arange(4)}, "`t` has shape (4,)"),
        ({"result": np.zeros(3)}, "`result` has shape (3,)"),
        ({"noise": np.zeros((5, 7))}, "`noise` has shape (5, 7)"),
        ({"betas": 2 + BETAS}, "`betas` must lie in"),
        ({"t": np.full(5, np.nan)}, "`t` holds values that are not finite"),
        ({"x": np.array(["a"])}, "`x` holds"),
        ({"x": np.array([print], object)}, "cannot read the array `x`"),
    ],
)
def test_a_bad_array_is_named(check, change, words):
    report = check({name: x for name, x in (ddim(5) | change).items() if x is not None})
    assert report.verdict == "error"
    assert words in report.error


def test_a_file_that_is_cut_off_is_named(tmp_path):
    for name, x in ddim(5).items():
        np.save(tmp_path / name, x)
    np.savez(tmp_path / "run.npz", **ddim(5))
    safetensors.numpy.save_file(ddim(5), tmp_path / "run.safetensors")
    for name in ("output.npy", "run.npz", "run.safetensors"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:9000])
    errors = [
        x.error for x in alphabar.check(tmp_path, tmp_path / "run.npz", tmp_path / "run.safetensors").subjects
    ]
    assert all("cut off" in each for each in errors)
    assert "`output`" in errors[0]
