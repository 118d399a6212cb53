import importlib.util
import itertools
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy import stats
from subjects import slow

from alphabar.backends import BACKENDS, DTYPES
from alphabar.bench import accuracy, jobs, peers, run, table
from alphabar.bench.results import Results, Row
from alphabar.bench.workloads import LOOPS, OPERATIONS, SIZES, TEXTBOOK, TIMED, Selection, Workload
from alphabar.conformance.errors import CannotRun


def workload(**changes):
    usual = {"job": "ddpm", "denoiser": "closed", "size": "2x3x8", "dtype": "float32", "steps": 10}
    return Workload(**usual | {"implementation": "alphabar", "backend": "numpy", "device": "cpu"} | changes)


def error_of(w, spoil=lambda output: output):
    job = jobs.build(w)
    with job.backend.scope(w.dtype):
        return job.error(spoil((job.seeded or job.call)()))


@pytest.mark.parametrize("job", TIMED)
@pytest.mark.parametrize("backend", BACKENDS)
def test_each_job_conforms_and_would_not_if_it_were_slightly_off(backend, job):
    pytest.importorskip(backend)
    w = workload(job=job, backend=backend, denoiser="" if job in OPERATIONS else "network")
    assert error_of(w) <= 1 < error_of(w, lambda output: output * 1.001 + 0.0002)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("job", [*TIMED, "copy"])
def test_each_dtype_conforms_on_numpy(job, dtype):
    assert error_of(workload(job=job, dtype=dtype)) <= 1


@pytest.mark.parametrize("job", TEXTBOOK)
@pytest.mark.parametrize("backend", slow(BACKENDS, "jax"))
def test_the_plain_loops_conform_on_their_own_noise(backend, job):
    pytest.importorskip(backend)
    assert error_of(workload(job=job, backend=backend, implementation="plain")) <= 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # diffusers', from NumPy
@pytest.mark.parametrize("job", LOOPS)
def test_diffusers_computes_the_same_thing_torch(job):
    pytest.importorskip("diffusers")
    assert error_of(workload(job=job, backend="torch", implementation="diffusers")) <= 1


def test_a_loop_that_ignores_the_model_at_one_step_does_not_conform(monkeypatch):
    job = jobs.build(workload(implementation="plain"))
    skipping = jobs.build(workload(implementation="plain"))
    step, calls = peers.textbook_step, iter(range(100))
    with monkeypatch.context() as patch:
        patch.setattr(
            peers, "textbook_step", lambda xp, row, x, e, z: step(xp, row, x, e * (next(calls) != 8), z)
        )
        output = skipping.call()
    assert job.error(output) > 1


def test_the_default_run_has_both_calls_of_the_main_samplers_and_a_copy():
    rows = Selection().workloads()
    ours = {(w.job, w.size, w.mode) for w in rows if w.implementation == "alphabar"}
    modes = ["eager", "compiled"] if importlib.util.find_spec("numba") else ["eager"]
    assert ours >= set(
        itertools.product(["ddpm", "ddim", "dpmpp_2m", "unipc", "flow_euler"], SIZES[:2], modes)
    )
    assert {w.size for w in rows if w.job == "copy"} == {w.size for w in rows}
    assert len({w.id for w in rows}) == len(rows)
    assert set(rows) < set(Selection(full=True).workloads())


def test_what_is_asked_for_by_name_is_taken():
    selection = Selection(backend=["numpy"], job=["vlb_term"], size=["4x5"], dtype=["float16"])
    assert [w.id for w in selection.workloads()] == [
        "copy-4x5-float16-cpu-plain-numpy-eager",
        "vlb_term-4x5-float16-cpu-alphabar-numpy-eager",
    ]


def test_ratios_come_only_from_rows_that_conform():
    def row(seconds, **changes):
        found = Row(workload=workload(**changes), status="conforms")
        found.set_times([seconds, seconds, 9 * seconds], first_call=seconds + 2, steps=found.workload.steps)
        return found

    rows = [
        row(0.01, job="copy", denoiser="", steps=1, implementation="plain"),
        row(8, implementation="diffusers", backend="torch"),
        row(6, implementation="plain"),
        row(4, implementation="plain", backend="jax"),
        Row(workload=workload(implementation="plain", backend="torch"), status="fails", message="it is off"),
        row(2),
    ]
    results = Results(format=1, versions={}, hardware={}, notes=[], rows=rows)
    results.compare()
    ours = msgspec.json.decode(msgspec.json.encode(results), type=Results).rows[-1]
    assert (ours.speedup_over_diffusers, ours.speedup_over_plain, ours.compile_seconds) == (4, 2, 2)
    assert ours.times_a_copy == pytest.approx(20)
    assert ours.ns_per_element_step == pytest.approx(2e9 / (10 * 48))
    assert results.exit_status == 1
    assert "plain torch eager does not conform: it is off" in table.render(results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": ["mxnet"]}, "backend must be one of"),
        ({"backend": ["numpy"], "device": "gpu"}, "NumPy cannot use a GPU"),
        ({"size": ["3x0"]}, "size must look like"),
        ({"size": ["99999x99999"]}, "at most 2^28"),
        ({"steps": 7}, "steps must divide"),
        ({"job": ["elbo"], "mode": ["compiled"]}, "nothing to time"),
        ({}, "must end in"),
    ],
)
def test_a_run_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(CannotRun, match=re.escape(message)):
        run(Selection(**options), plot=Path("plot.txt"))


def test_a_file_of_format_1_opens_whole():
    saved = (Path(__file__).parent / "data" / "results-format-1.json").read_bytes()
    results = msgspec.json.decode(saved, type=Results)
    assert msgspec.to_builtins(results) == msgspec.json.decode(saved) | {"accuracy": []}
    assert "alphabar numpy eager" in table.render(results)


def test_the_exact_solution_has_the_mixtures_quantiles():
    x = accuracy.quantiles(0.8, 0.1)
    laws = stats.norm(0.8 * accuracy.CENTRES, np.sqrt(0.64 * accuracy.WIDTHS**2 + 0.01))
    np.testing.assert_allclose(
        (accuracy.SHARES * laws.cdf(x)).sum(0) * len(x), np.arange(len(x)) + 0.5, atol=0.01
    )
