"""The JavaScript and C++ ports conform, and copies of them with a planted fault do not."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import alphabar

ROOT = Path(__file__).parents[2]
JAVASCRIPT = ROOT / "examples" / "javascript"
VECTORS = ROOT / "spec" / "vectors"

CORE = {"q_sample", "q_posterior", "v_target", "ddpm_step", "ddim_step", "timesteps"}
OTHER_STEPS = {"forward_transition", "noiseless_ddpm_step", "ddim_inversion_step", "sample"}
ELBO = {"prior_term", "vlb_term", "loss_weight", "path_terms"}

# Each is a file of the JavaScript port, a piece of its text, and what replaces that.
VARIANCE_FOR_STD = (
    "diffusion.mjs",
    "Math.sqrt(this.variance(move, fraction[j]))",
    "this.variance(move, fraction[j])",
)
FIXED_STRIDE = (
    "diffusion.mjs",
    "levels[i + 1] ?? 0",
    "Math.max(t - Math.floor(this.total / levels.length), 0)",
)
SHARED_NOISE = ("noise.mjs", "(_, row) => normals(seed, draw, row, n)", "() => normals(seed, draw, 0, n)")
WRONG_ROTATION = ("noise.mjs", "[13, 15, 26,", "[13, 15, 25,")
TRUNCATED_SPACING = ("schedules.mjs", "trailing: (i) => Math.round", "trailing: (i) => Math.floor")
NAN_TARGET = ("diffusion.mjs", "mix(p, noise, -q, x0)", "mix(p, noise, NaN, x0)")
DOUBLED_CORRECTION = ("flow.mjs", "h / (2 * before.h)", "h / before.h")
INVERTED_SHIFT = ("flow.mjs", "(shift * u) / (1 + (shift - 1) * u)", "u / (shift + (1 - shift) * u)")

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")


def edited_port(tmp_path, file, old, new):
    folder = shutil.copytree(JAVASCRIPT, tmp_path / "edited port")
    text = (folder / file).read_text(encoding="utf-8")
    assert text.count(old) == 1
    (folder / file).write_text(text.replace(old, new), encoding="utf-8")
    return folder


def check(*command):
    report = alphabar.check(command=shlex.join(map(str, command)))
    (subject,) = report.subjects
    assert report.ok == (subject.verdict == "conforms")
    return subject


def passed(subject):
    return {row.op for row in subject.coverage if row.status in ("accurate", "conformant") and row.checked}


def check_vectors(port, vectors=VECTORS):
    """The exit status, and for each file the counts of values that matched and that did not."""
    done = subprocess.run(["node", port / "check_vectors.mjs", vectors], capture_output=True, text=True)
    rows = re.findall(r"^(\w+): (\d+) matched, \d+ not judged, (\d+) mismatched$", done.stdout, re.MULTILINE)
    return done.returncode, {name: (int(good), int(bad)) for name, good, bad in rows}


@needs_node
def test_the_javascript_port_is_accurate():
    subject = check("node", JAVASCRIPT / "subject.mjs")
    assert (subject.verdict, subject.grade, list(subject.findings)) == ("conforms", "accurate", [])
    assert passed(subject) >= CORE | OTHER_STEPS | ELBO
    detected = {
        "variance": "beta_tilde",
        "clip": None,
        "final_alpha_bar": "one",
        "spacing": "trailing",
        "sampler": "ddim",
        "units": "nats",
        "cdf": "exact",
        "decoder_variance": "beta_tilde_2",
        "weighting": "elbo",
    }
    assert subject.conventions.items() >= detected.items()


@needs_node
@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m"])
def test_the_javascript_flow_sampler_conforms_and_is_identified(sampler):
    subject = check("node", JAVASCRIPT / "flow_subject.mjs", sampler)
    assert (subject.verdict, list(subject.findings)) == ("conforms", [])
    assert "sample" in passed(subject)
    assert subject.conventions.items() >= {"sampler": sampler, "spacing": "shifted", "shift": 3}.items()


@pytest.mark.slow
@needs_node
def test_a_wrong_weight_in_the_flow_sampler_is_diagnosed(tmp_path):
    script = edited_port(tmp_path, *DOUBLED_CORRECTION) / "flow_subject.mjs"
    subject = check("node", script, "dpmpp_2m")
    assert subject.verdict == "fails"
    assert [finding.diagnosis for finding in subject.findings] == ["wrong-solver-weight"]


def compiled(name, folder):
    source = ROOT / "examples" / "cpp" / f"{name}.cpp"
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", "-o", folder / name, source], check=True)
    return folder / name


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return compiled("record_run", tmp_path_factory.mktemp("cpp"))


def check_recorded(recorder, folder, *arguments):
    subprocess.run([recorder, folder, *arguments], check=True)
    (subject,) = alphabar.check(folder, declare={"prediction": "velocity"}).subjects
    return subject


@needs_gxx
@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m"])
def test_a_run_recorded_in_cpp_conforms_and_is_identified(recorder, tmp_path, sampler):
    subject = check_recorded(recorder, tmp_path, sampler)
    assert (subject.verdict, list(subject.findings)) == ("conforms", [])
    assert subject.conventions["sampler"] == sampler


@needs_gxx
@pytest.mark.parametrize("sampler", ["euler", "dpmpp_2m"])
def test_a_recorded_step_that_goes_too_far_is_found(recorder, tmp_path, sampler):
    subject = check_recorded(recorder, tmp_path, sampler, "--fault")
    (finding,) = subject.findings
    assert (subject.verdict, finding.diagnosis) == ("fails", "wrong-solver-weight")
    assert "call 7 of 12" in finding.message


@needs_gxx
def test_the_cpp_port_is_conformant(tmp_path):
    subject = check(compiled("subject", tmp_path))
    assert (subject.verdict, subject.grade, list(subject.findings)) == ("conforms", "conformant", [])
    assert passed(subject) >= CORE
    detected = {"prediction": "v", "clip": 1, "clipped_epsilon": "rederived", "spacing": "trailing"}
    assert subject.conventions.items() >= detected.items()


@needs_node
@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [(FIXED_STRIDE, "wrong-landing"), pytest.param(SHARED_NOISE, "wrong-noise", marks=pytest.mark.slow)],
    ids=["fixed stride", "shared noise"],
)
def test_a_fault_in_the_loop_is_diagnosed(tmp_path, fault, diagnosis):
    subject = check("node", edited_port(tmp_path, *fault) / "subject.mjs")
    assert subject.verdict == "fails"
    assert [(finding.op, finding.diagnosis) for finding in subject.findings] == [("sample", diagnosis)]


@needs_node
def test_a_fault_in_a_step_is_diagnosed_and_its_reproduction_shows_the_wrong_value(tmp_path):
    subject = check("node", edited_port(tmp_path, *VARIANCE_FOR_STD) / "subject.mjs")
    (finding,) = subject.findings
    assert (subject.verdict, finding.op, finding.diagnosis) == ("fails", "ddpm_step", "variance-for-std")

    done = subprocess.run(["sh", "-c", finding.reproduction], capture_output=True, text=True, check=True)
    element = int(re.search(r"row 0, element (\d+)", finding.reproduction)[1])
    got = json.loads(done.stdout.splitlines()[-1])["result"]["data"][element]
    assert got == finding.worst.got
    assert abs(got - finding.worst.want) > finding.worst.allowed


@needs_node
def test_the_javascript_maths_matches_every_file_of_vectors():
    status, counts = check_vectors(JAVASCRIPT)
    assert status == 0
    assert set(counts) == {file.stem for file in VECTORS.glob("*.json")}
    assert all(good > 0 and bad == 0 for good, bad in counts.values())


@needs_node
@pytest.mark.parametrize(
    ("fault", "files"),
    [
        (VARIANCE_FOR_STD, {"ddpm_step", "trajectories"}),
        (FIXED_STRIDE, {"trajectories"}),
        (WRONG_ROTATION, {"stream", "trajectories"}),
        (TRUNCATED_SPACING, {"timesteps"}),
        (NAN_TARGET, {"v_target"}),
        (DOUBLED_CORRECTION, {"samplers"}),
        (INVERTED_SHIFT, {"levels"}),
    ],
    ids=["variance for std", "fixed stride", "wrong rotation", "truncated spacing", "NaN", "2M", "shift"],
)
def test_the_vectors_catch_a_fault(tmp_path, fault, files):
    status, counts = check_vectors(edited_port(tmp_path, *fault))
    assert status == 1
    assert {name for name, (_, bad) in counts.items() if bad} == files


@needs_node
def test_vectors_that_match_nothing_are_no_pass(tmp_path):
    vectors = shutil.copytree(VECTORS, tmp_path / "vectors")
    file = vectors / "q_sample.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"cases": []}))
    status, counts = check_vectors(JAVASCRIPT, vectors)
    assert (status, counts["q_sample"]) == (1, (0, 0))


@needs_node
def test_missing_vectors_exit_2(tmp_path):
    assert check_vectors(JAVASCRIPT, tmp_path) == (2, {})
