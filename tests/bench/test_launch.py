"""Whole runs, on arrays so small that they show the plumbing and not the speed."""

import json
import textwrap
from pathlib import Path

import pytest

from alphabar.backends import get_backend
from alphabar.bench import Selection, run

pytest.importorskip("pytest_benchmark")

TINY = {"backend": ["numpy"], "size": ["2x8"], "dtype": ["float16"], "mode": ["eager"], "steps": 10}
SUBJECTS = """
    import numpy as np

    class Right:
        dtypes = ("float16",)
        scale = 1

        def __init__(self, betas):
            self.a = np.append(np.cumprod(1 - betas), 1)

        def ddim_step(self, x_t, output, t, s):
            a, b = (self.a[i].reshape(-1, *[1] * (x_t.ndim - 1)) for i in (t, s))
            x0 = (x_t - np.sqrt(1 - a) * output) / np.sqrt(a)
            return (np.sqrt(b) * x0 + self.scale * np.sqrt(1 - b) * output).astype(x_t.dtype)

    class Wrong(Right):
        scale = 1.5
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --an-option-of-the-users-project\n")


def test_a_run_gives_a_table_json_and_a_saved_benchmark(tmp_path, capfd):
    saved = tmp_path / "out" / "results.json"
    status = run(
        Selection(job=["ddpm"], denoiser=["closed", "network"], **TINY),
        saved,
        pytest_args=["--benchmark-save=one", "--rounds=4"],
    )
    assert status == 0
    assert "alphabar numpy eager" in capfd.readouterr().out
    results = json.loads(saved.read_text())
    assert (results["format"], [row["status"] for row in results["rows"]]) == (1, ["conforms"] * 3)
    assert results["versions"]["numpy"] == get_backend("numpy").version
    (stored,) = tmp_path.glob(".benchmarks/*/0001_one.json")
    items = json.loads(stored.read_text())["benchmarks"]
    assert [item["params"]["workload"] for item in items] == [row["workload"] for row in results["rows"]]
    stats = [item["stats"] for item in items]
    # pytest-benchmark holds the workers' own times, not the round trips.
    assert [s["median"] for s in stats] == pytest.approx([row["median_seconds"] for row in results["rows"]])
    assert {s["rounds"] for s in stats} == {4}


def test_a_subject_is_timed_only_if_it_conforms(tmp_path):
    (tmp_path / "mine.py").write_text(textwrap.dedent(SUBJECTS))
    pytest.importorskip("matplotlib")
    plot = tmp_path / "plot.png"
    selection = Selection(
        job=["ddpm", "ddim"], denoiser=["closed"], subject=["mine.py:Right", "mine.py:Wrong"], **TINY
    )
    assert run(selection, tmp_path / "r.json", plot) == 1
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    found = {(row["workload"]["backend"], row["workload"]["job"]): row for row in rows}
    assert found["mine.py:Right", "ddim"]["median_seconds"] > 0
    assert found["mine.py:Right", "ddpm"]["status"] == "unsupported"
    assert (found["mine.py:Wrong", "ddim"]["status"], found["mine.py:Wrong", "ddim"]["median_seconds"]) == (
        "fails",
        None,
    )
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_accuracy_gives_a_table_a_plot_and_each_samplers_order(tmp_path, capfd):
    pytest.importorskip("matplotlib")
    assert run(Selection(job=["accuracy"]), tmp_path / "r.json", tmp_path / "plot.svg") == 0
    assert "error on a Gaussian mixture" in capfd.readouterr().out
    assert "model calls" in (tmp_path / "plot.svg").read_text()
    curves = json.loads((tmp_path / "r.json").read_text())["accuracy"]
    assert {tuple(curve["calls"]) for curve in curves} == {(5, 9, 19, 39, 79)}
    gains = {c["sampler"]: c["errors"][-2] / c["errors"][-1] for c in curves if c["levels"] == "flow"}
    assert 1.8 < gains["euler"] < 2.2
    assert min(gains["heun"], gains["dpmpp_2m"], gains["unipc"]) > 3


def test_json_on_standard_output_stands_alone(tmp_path, capfd):
    assert run(Selection(job=["q_sample"], **TINY), Path("-")) == 0
    printed = capfd.readouterr()
    assert [row["status"] for row in json.loads(printed.out)["rows"]] == ["conforms"] * 2
    assert "alphabar numpy eager" in printed.err
    assert not (tmp_path / "-").exists()


def test_a_subject_that_cannot_be_loaded_stops_the_run(capfd):
    assert run(Selection(subject=["absent.py:Mine"], job=["ddim"], **TINY)) == 2
    assert "there is no file absent.py" in "".join(capfd.readouterr())


def test_no_gpu_gives_an_error_and_no_figure_jax(tmp_path, capfd):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "cpu":
        pytest.skip("this machine has a GPU")
    assert run(Selection(backend=["jax"], device="gpu", job=["q_sample"]), tmp_path / "r.json") == 2
    assert "sees no GPU" in "".join(capfd.readouterr())
    assert not (tmp_path / "r.json").exists()
