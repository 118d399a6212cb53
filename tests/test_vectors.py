"""The committed vectors: fresh, valid, portable, and met by every backend."""

import json
import re
from itertools import permutations

import jsonschema
import numpy as np
import pytest
from ports.plain_samplers import Sampler
from scipy import stats

from alphabar import Diffusion, Flow, schedules, spec
from alphabar.backends import BACKENDS, to_numpy
from alphabar.conformance import generate
from alphabar.conformance.dtypes import ACCURATE, DTYPES, ROUNDOFF, TINY, exact_in_all
from alphabar.conformance.methods import METHODS
from alphabar.conformance.ops import OPS, OTHER_CHECKS, requirement_of
from alphabar.conformance.plan import cases, vectors

FILES = sorted(spec.VECTORS.glob("*.json"))


def load(name):
    return json.loads((spec.VECTORS / f"{name}.json").read_text())


def assert_accurate(got, values, dtype="float64"):
    want, data, table = (np.array(values[name], float) for name in ("want", "data_scale", "table_scale"))
    error = abs(to_numpy(got).astype(float).reshape(want.shape) - want)
    assert (error <= ROUNDOFF[dtype] * data + ACCURATE * table + TINY[dtype]).all()


def test_generated_files_are_fresh():
    fresh = generate.files()
    stored = {
        path.relative_to(spec.ROOT).as_posix(): path.read_bytes() for path in spec.ROOT.glob("*/*.json")
    }
    stale = sorted(name for name in fresh | stored if fresh.get(name) != stored.get(name))
    assert not stale, "run: python -m alphabar.conformance.generate"


def test_an_input_beside_a_tie_is_rounded_through_float32():
    ties = np.array([1 + 2**-8, 1 + 3 * 2**-8])
    for nudge in (-(2**-40), 0, 2**-40):
        assert exact_in_all(ties + nudge).tolist() == [1, 1 + 2**-6]


@pytest.mark.parametrize("factor", [1 - 2**-50, 1 + 2**-50])
def test_no_input_depends_on_the_last_bits_of_a_logarithm(monkeypatch, factor):
    """A normal draw is the one step of making an input that IEEE 754 does not fix."""

    class Nudged(np.random.RandomState):
        def standard_normal(self, size):
            return super().standard_normal(size) * factor

    def made():
        ops = [op for name, op in OPS.items() if (spec.VECTORS / f"{name}.json").exists() and op.arrays]
        return [x.tolist() for op in ops for case in cases.golden_cases(op) for x in case.inputs.values()]

    plain = made()
    monkeypatch.setattr(np.random, "RandomState", Nudged)
    assert len(plain) > 100
    assert made() == plain


@pytest.mark.parametrize("path", sorted(spec.SCHEMAS.glob("*.json")), ids=lambda path: path.stem)
def test_each_schema_declares_its_dialect(path):
    schema = json.loads(path.read_bytes())
    assert jsonschema.validators.validator_for(schema, default=None) is jsonschema.Draft202012Validator
    jsonschema.Draft202012Validator.check_schema(schema)


def test_vectors_are_small():
    assert sum(path.stat().st_size for path in FILES) < 10_000_000


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_stock_parser_reads_each_file_and_it_fits_its_schema(path):
    def integer(text):
        assert abs(int(text)) <= 2**53
        return int(text)

    content = json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail, parse_int=integer)
    assert content["spec"] == spec.VERSION
    if "cases" in content:
        assert len({case["id"] for case in content["cases"]}) == len(content["cases"])
        content["cases"] = content["cases"][::8]  # the validator is slow, and the cases are alike
    schema = spec.SCHEMAS / f"{'operation' if 'cases' in content else path.stem}.schema.json"
    jsonschema.validate(content, json.loads(schema.read_text()))


@pytest.mark.parametrize("op", ["q_sample", "q_posterior", "ddpm_step", "ddim_step", "path_terms"])
def test_inputs_are_exact_in_every_dtype(op):
    for case in vectors.golden_cases(op):
        for values in case.inputs.values():
            np.testing.assert_array_equal(exact_in_all(values), values)
            for kind in DTYPES.values():
                np.testing.assert_array_equal(values.astype(kind).astype(float), values)


def test_every_requirement_that_is_cited_is_in_the_text():
    text = "".join(path.read_text(encoding="utf-8") for path in spec.ROOT.glob("*.md"))
    defined = re.findall(r"^#+ ([A-Z]+-\d+):", text, re.MULTILINE)
    cited = set(re.findall(r"\b(?!UTF)[A-Z]{3,5}-\d+\b", text)) | {
        requirement_of(name)[0] for name in (*OPS, *OTHER_CHECKS)
    }
    assert len(defined) == len(set(defined))
    assert cited <= set(defined)


def test_the_backends_schedules_are_the_named_ones():
    made = {
        "linear": schedules.linear(1000),
        "scaled-linear": schedules.scaled_linear(1000),
        "cosine": schedules.cosine(1000),
        "sigmoid": schedules.sigmoid(1000),
        "sigmoid-alpha-bar": schedules.sigmoid_alpha_bar(1000),
        "zero-snr": schedules.zero_terminal_snr(schedules.scaled_linear(1000)),
    }
    for each in load("schedules")["schedules"]:
        if each["recipe"]:
            assert_accurate(made.pop(each["id"]), each["betas"])
    assert not made


def test_the_backends_lists_are_the_golden_ones():
    for each in load("timesteps")["lists"]:
        diffusion = Diffusion(np.full(each["total"], 0.01), spacing=each["spacing"], offset=each["offset"])
        if each["levels"] is None:
            with pytest.raises(ValueError, match=each["spacing"]):
                diffusion.timesteps(each["count"])
        else:
            assert [step + 1 for step in diffusion.timesteps(each["count"])] == each["levels"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_stream_on(backend, dtype):
    pytest.importorskip(backend)
    diffusion = Diffusion([0.5], backend, dtype)
    for each in load("stream")["draws"]:
        got = diffusion.normals(
            (1, len(each["words"])), int(each["seed"]), each["draw"], first_row=each["row"]
        )
        assert_accurate(got, each["normals"], dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_trajectories_on(backend, dtype):
    pytest.importorskip(backend)
    for each in load("trajectories")["trajectories"]:
        betas = vectors.schedules()[each["schedule"]].betas
        diffusion = Diffusion(
            betas, backend, dtype, variance=each["conventions"]["variance"], spacing="trailing"
        )
        gains = dict(zip(each["levels"], each["gains"], strict=True))

        def model(x_t, t, gains=gains):
            return gains[int(t[0]) + 1] * x_t

        states = diffusion.sample(model, (2, 5), len(gains), each["eta"], int(each["seed"]), trajectory=True)
        for got, values in zip(to_numpy(states), each["states"], strict=True):
            assert_accurate(got, values, dtype)


RUNS = load("samplers")["runs"]


def replayed(run):
    """The states of a run by the plain port, which must call the model at the run's own levels."""
    conventions, states = run["conventions"], []
    on_sigma = conventions.get("clock") == "sigma"

    def ratio(alpha, sigma):
        return sigma if on_sigma else sigma / max(alpha, 1e-150)

    def denoise(y, s):
        (alpha, sigma), gain = run["calls"][len(states)], run["gains"][len(states)]
        assert s == pytest.approx(ratio(alpha, sigma), rel=1e-12)
        states.append(x := y * sigma / s)
        size, deviation = np.hypot(alpha, sigma), conventions.get("sigma_data", 1)
        of_x, of_output = {
            "x0": (0, 1),
            "epsilon": (ratio(alpha, 1), -s),
            "v": (alpha / size**2, -sigma / size),
            "velocity": (1, -sigma),
            "negative_velocity": (1, sigma),
            "edm": (alpha * deviation**2, sigma * deviation),
            "negative_edm": (alpha * deviation**2, -sigma * deviation),
        }[conventions["prediction"]]
        return of_x * x + of_output * gain * x

    table = run["schedule"] and np.sqrt(1 / vectors.schedules()[run["schedule"]].alpha_bar - 1)
    sampler = Sampler(
        conventions, run["eta"], denoise, lambda: np.array(run["noise"][len(states) - 1]), table
    )
    levels = [ratio(*level) for level in run["levels"]]
    y = sampler.run(np.array(run["states"]["want"][0]) * levels[0] / run["levels"][0][1], levels)
    return np.array([*states, y * run["levels"][-1][0]])


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["id"])
def test_a_plain_port_of_the_text_meets_each_run(run):
    assert_accurate(replayed(run), run["states"])


def test_the_runs_cover_every_method_and_are_small():
    assert {run["conventions"]["sampler"] for run in RUNS} == set(METHODS)
    assert len({run["id"] for run in RUNS}) == len(RUNS)
    assert (spec.VECTORS / "samplers.json").stat().st_size < 1_500_000


def test_float32_budgets_tell_the_runs_apart():
    """Each sample is judged, and a port of one method does not pass for another."""
    alike = set()
    for one, other in permutations(RUNS, 2):
        want, data, table = (np.array(values) for values in one["states"].values())
        budget = ROUNDOFF["float32"] * (data + table)
        assert (budget[-1] < abs(want[-1]) / 2).all(), one["id"]
        got = np.array(other["states"]["want"])
        if got.shape == want.shape and (abs(got - want) <= budget).all():
            alike.add(frozenset([one["id"], other["id"]]))
    same = [
        ("ddpm/table/eta-1", "euler_ancestral/table/eta-1"),
        ("ddim/table/eta-0.5", "euler_ancestral/table/eta-0.5"),
        ("euler/flow", "euler/flow/prediction-negative_velocity"),
        ("euler/edm", "euler/edm/prediction-negative_edm"),
    ]
    assert alike == {frozenset(f"sampler/{name}" for name in pair) for pair in same}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "name",
    [
        *(f"{each}/{process}" for each in ("euler", "dpmpp_2m") for process in ("table", "flow")),
        *(f"{each}/table/eta-1" for each in ("ddpm", "lcm")),
        *(f"{each}/{x}/eta-0.5" for each in ("euler_ancestral", "dpmpp_2m_sde") for x in ("table", "flow")),
        *(f"unipc/{process}/solver_order-2/ending-taper" for process in ("table", "flow")),
        *("heun/table", "heun/flow/clock-sigma"),
    ],
)
def test_the_numpy_backend_meets_the_run(name, dtype):
    (run,) = (each for each in RUNS if each["id"] == f"sampler/{name}")
    sampler, states, gains = run["conventions"]["sampler"], [], iter(run["gains"])
    if run["schedule"]:
        betas, end = vectors.schedules()[run["schedule"]].betas, ("one", "first")[run["steps"][-1]]
        process = Diffusion(betas, dtype=dtype, final_alpha_bar=end)
        labels = [step - 1 for step in run["steps"][:-1]]
    else:
        process, labels = Flow(dtype=dtype), [sigma for _, sigma in run["levels"][:-1]]

    def model(x, t):
        states.append(x.copy())
        return next(gains) * x

    start, noise = np.array(run["states"]["want"][:1]), np.array(run["noise"][: len(labels)])[:, None]
    eta = None if sampler == "lcm" else run["eta"] or None
    last = process.sample(
        model, start.shape, eta=eta, sampler=sampler, timesteps=labels, x_T=start, noise=noise
    )
    assert_accurate(np.array([*states, last]), run["states"], dtype)


def test_the_golden_levels_by_other_formulas():
    for each in load("levels")["lists"]:
        count, given = each["count"], each["parameters"]
        top, bottom, rho = (given.get(key, 1.0) for key in ("top", "bottom", "rho"))
        snr = np.arange(count) / np.arange(count, 0, -1) / given.get("shift", 1)  # α / σ
        want = {
            "karras": np.linspace(top ** (1 / rho), bottom ** (1 / rho), count) ** rho,
            "exponential": np.geomspace(top, bottom, count),
            "beta": bottom + (top - bottom) * stats.beta.ppf(np.linspace(1, 0, count), 0.6, 0.6),
            "shifted": 1 / (1 + snr),
        }[each["spacing"]]
        if "shift_terminal" in given:
            want = np.interp(want, [want[-1], 1], [given["shift_terminal"], 1])
        np.testing.assert_allclose(each["levels"], want, rtol=1e-9, err_msg=each["id"])
