"""Faults that ordinary inputs or a subject's own noise hide, and right code that resembles them."""

import numpy as np
import pytest
from subjects import edited, slow
from subjects.right import OWN_NOISE
from subjects.styles import Ancestral, Loop, Textbook
from subjects.wrong import on_linear, own_noise

import alphabar

STEP_NOISE = "np.random.normal(size=shape)"
# A loop of 1000 steps, whose noise cannot be replaced.
HIDDEN = (STEP_NOISE, "box_muller(shape)", "200, dtype=np.float32) * 5", "1000, dtype=np.float32)")
CLIPPED = "np.clip((x - math.sqrt(1 - a) * eps) / math.sqrt(a), -1, 1)"


def thresholded(over_rows):
    x0 = "raw = (x - math.sqrt(1 - a) * eps) / math.sqrt(a)"
    size = f"np.quantile(abs(raw), 0.995, axis=(1, 2, 3), keepdims=True).clip(1){over_rows}"
    return edited(Loop, f"x0 = {CLIPPED}", f"{x0}; r = {size}; x0 = raw.clip(-r, r) / r")


class Listed(Textbook):
    """A scheduler's step, which is told N."""

    scalar_t, floor = True, 0.0

    def ddim_step(self, x_t, output, t, steps):
        s = t - len(self.betas) // steps
        a, b = self.ab[t], self.ab[s] if s >= 0 else 1.0
        return b**0.5 * (x_t - (1 - a) ** 0.5 * output) / max(a, self.floor) ** 0.5 + (1 - b) ** 0.5 * output


def torch_step(draw):
    noise = f"np.sqrt(var) * (lambda torch: {draw})(__import__('torch')).numpy()"
    return edited(Textbook, *OWN_NOISE, noise, only="ddpm_step")


RIGHT = {
    "hidden": edited(Ancestral, *HIDDEN),
    "hidden-and-clipped-wide": edited(Loop, "-1, 1)", "-20, 20)", "self.rng.standard_normal", "box_muller"),
    "channels-last": edited(Ancestral, STEP_NOISE, "np.random.normal(size=shape[::-1]).T"),
    "rows-flipped": edited(Ancestral, STEP_NOISE, STEP_NOISE + "[::-1]"),
    "mixed-by-a-rotation": edited(
        Ancestral,
        STEP_NOISE,
        f"((1 - 1j) * np.fft.fft({STEP_NOISE}, norm='ortho')).real",
    ),
    "threshold": thresholded(""),
    "listed": edited(Listed, only="ddim_step timesteps"),
}
# With the id that each should get.
WRONG = {
    "shifted": (edited(Ancestral, *HIDDEN, "self.hat[i]", "self.hat[max(i - 1, 0)]"), "shifted-table"),
    "wide-start": (
        edited(Ancestral, *HIDDEN, "x = np.random.randn", "x = 1.1 * np.random.randn"),
        "wrong-start-scale",
    ),
    "clipped-steps": (edited(Ancestral, STEP_NOISE, STEP_NOISE + ".clip(-3, 3)"), "wrong-noise"),
    "one-number-a-step": (edited(Ancestral, STEP_NOISE, "np.random.normal(size=1)"), "wrong-noise"),
    "clipped-state": (edited(Ancestral, "* z", "* z; x = x.clip(-10, 10)"), "wrong-clipping"),
    "lands-too-high": (
        on_linear(edited(Loop, "a, b = float", "s += 2 * (0 <= s < t - 2); a, b = float")),
        "wrong-landing",
    ),
    "mask-of-the-first-row": (
        own_noise("(s[0] >= 0) * np.sqrt(var) * np.random.randn(*x_t.shape)"),
        "wrong-broadcast",
    ),
    "floor-at-the-cosines-end": (edited(Listed, only="ddim_step timesteps", floor=1e-5), "guard-epsilon"),
}


@pytest.mark.parametrize("name", slow(RIGHT, "hidden-and-clipped-wide"))
def test_right_code_conforms(name):
    report = alphabar.check(RIGHT[name]).subjects[0]
    assert (report.verdict, [finding.message for finding in report.findings]) == ("conforms", [])


@pytest.mark.parametrize("name", slow(WRONG, "shifted", "one-number-a-step"))
def test_the_fault_is_found(name):
    subject, fault = WRONG[name]
    assert [finding.diagnosis for finding in alphabar.check(subject).subjects[0].findings] == [fault]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "faults"),
    [
        ("torch.randn(x_t.shape, dtype=torch.complex64).real * 2**0.5", []),
        ("torch.nn.init.trunc_normal_(torch.empty(x_t.shape))", ["wrong-noise"]),
    ],
    ids=["complex", "truncated"],
)
def test_torch_draws_that_cannot_be_replaced_one_for_one(draw, faults):
    pytest.importorskip("torch")
    report = alphabar.check(torch_step(draw)).subjects[0]
    assert (report.error, [finding.diagnosis for finding in report.findings]) == ("", faults)


def test_a_threshold_over_the_whole_batch_fails():
    assert alphabar.check(thresholded(".max()")).subjects[0].verdict == "fails"


def test_a_loop_without_noise_is_told_that_its_noise_is_off_and_not_its_mean():
    (finding,) = alphabar.check(edited(Ancestral, "* z", "* 0")).subjects[0].findings
    assert "the weight of the noise is 0," in finding.message


@pytest.mark.slow
def test_a_slight_bias_is_stated_as_an_average():
    subject = edited(Ancestral, *HIDDEN, "box_muller(shape)", "(box_muller(shape) + 0.06)")
    (finding,) = alphabar.check(subject).subjects[0].findings
    assert "on average" in finding.message
    assert float(finding.message.split("off by ")[1].split()[0]) == pytest.approx(0.06, abs=0.03)


def loop(*edits):
    return edited(Ancestral, STEP_NOISE, "box_muller(shape)", *edits)


SHARED, UNIFORM = "np.sqrt(var) * box_muller(x_t.shape[1:])", "np.sqrt(var) * np.random.rand(*x_t.shape)"
# A recorded fault, and the same with a second slip or in another size.
BASELINES = {
    "uniform-noise": (own_noise(UNIFORM), own_noise(f"{UNIFORM} + 0.1 * var * x_t")),
    "shared-noise": (own_noise(SHARED), own_noise(SHARED.replace("np.sqrt(var)", "var"))),
    "shared-in-a-loop": (
        loop("muller(shape)", "muller(shape[1:])"),
        loop("box_muller(shape)", "3 * box_muller(shape[1:])"),
    ),
    "one-number-a-channel": (
        loop("muller(shape)", "muller((*shape[:2], 1, 1))"),
        loop("muller(shape)", "muller((*shape[:2], 1, 1))", " if i > 0 else 0", ""),
    ),
    "weight": (loop("* eps", "* eps * 1.05"), loop("* eps", "* eps * 1.1")),
    "last-step": (loop("* eps", "* eps * 1.05"), loop("* eps", "* eps * 1.05", " if i > 0 else 0", "")),
    "start": (loop("x = np.random", "x = 1.5 * np.random"), loop("x = np.random", "x = 3 * np.random")),
}


@pytest.mark.parametrize(
    "name", slow(BASELINES, "uniform-noise", "shared-noise", "weight", "last-step", "one-number-a-channel")
)
def test_a_known_fault_under_noise_hides_no_other(tmp_path, name):
    known, worse = BASELINES[name]
    assert not alphabar.check(known, write_baseline=tmp_path / "known.json").ok
    assert alphabar.check(known, baseline=tmp_path / "known.json").differences == []
    assert alphabar.check(worse, baseline=tmp_path / "known.json").differences != []


def test_a_step_as_a_rotation_conforms_at_pure_noise():
    class Rotation:
        conventions = {"prediction": "v"}

        def __init__(self, alpha_bars):
            self.angles = np.arccos(np.sqrt(np.append(alpha_bars, 1)))

        def ddim_step(self, x_t, output, t, s):
            turn = (self.angles[t] - self.angles[s]).reshape(-1, *[1] * (x_t.ndim - 1))
            return (np.cos(turn) * x_t - np.sin(turn) * output).astype(x_t.dtype)

    assert alphabar.check(Rotation).ok


def test_a_draw_is_recognised_while_the_state_is_still_close_to_it():
    class Slow(Ancestral):
        def __init__(self):
            self.betas = np.full(40, 2e-4, np.float32)
            self.alpha = 1 - self.betas
            self.hat = np.cumprod(self.alpha)

    report = alphabar.check(Slow).subjects[0]
    assert report.verdict == "conforms"
    assert not any("statistics" in note for note in report.notes)


@pytest.mark.slow
def test_one_wrong_step_in_a_very_long_loop_is_found():
    subject = edited(
        Ancestral, "200, dtype=np.float32) * 5", "20_000) / 20", "* z", "* z * (1 + 0.1 * (i == 5000))"
    )
    (finding,) = alphabar.check(subject).subjects[0].findings
    assert finding.worst.inputs["t"] == 5000
