import pickle

import numpy as np
import pytest

from alphabar.backends import Diffusion, schedules

from .textbook import assert_within, levels, mp


def from_curve(curve, total):
    return [min(1 - curve(mp.mpf(t + 1) / total) / curve(mp.mpf(t) / total), 0.999) for t in range(total)]


@pytest.mark.parametrize("total", [1, 2, 1000])
def test_schedules_defined_by_alpha_bar_equal_their_formulas(total):
    shift = mp.mpf(0.008)
    cosine = from_curve(lambda x: mp.cos((x + shift) / (1 + shift) * mp.pi / 2) ** 2, total)
    assert_within(schedules.cosine(total), cosine, 16, "float64")
    sigmoid = from_curve(lambda x: mp.sigmoid(3) - mp.sigmoid(6 * x - 3), total)
    assert_within(schedules.sigmoid_alpha_bar(total), sigmoid, 16, "float64")


def test_schedules_defined_by_beta_equal_their_formulas():
    assert schedules.linear(3, 0.1, 0.3) == pytest.approx([0.1, 0.2, 0.3])
    assert schedules.scaled_linear(3, 0.01, 0.09) == pytest.approx([0.01, 0.04, 0.09])
    assert schedules.sigmoid(3, 0.1, 0.3) == pytest.approx([0.1 + 0.2 * mp.sigmoid(x) for x in (-6, 0, 6)])


def test_zero_terminal_snr_shifts_and_scales_the_signal():
    betas = schedules.scaled_linear()
    signal = [mp.sqrt(a) for a in levels(betas)[:-1]]
    want = [((x - signal[-1]) * signal[0] / (signal[0] - signal[-1])) ** 2 for x in signal]
    got = schedules.zero_terminal_snr(betas)
    assert got[-1] == 1
    assert_within(got, [1 - a / b for a, b in zip(want, [1, *want], strict=False)], 64, "float64")


def test_alpha_bars_map_to_betas_and_back():
    d = Diffusion(schedules.cosine())
    assert_within(d.alpha_bars, levels(d.betas)[:-1], 64, "float64")
    again = Diffusion.from_alpha_bars(d.alpha_bars, dtype="float64")
    np.testing.assert_array_equal(again.alpha_bars, d.alpha_bars)
    np.testing.assert_allclose(again.betas, d.betas, atol=1e-15, rtol=0)


def test_alpha_bars_keep_the_digits_that_a_beta_near_one_has_lost():
    d = Diffusion.from_alpha_bars([0.5, 1e-30], dtype="float64")
    assert d.q_sample(np.ones((1, 1)), 1, np.zeros((1, 1))) == pytest.approx(1e-15, rel=1e-13, abs=0)


def test_a_pickled_copy_is_the_same_process(backend):
    d = Diffusion.from_alpha_bars([0.5, 1e-30], backend.name, "float64", clip=1.0, prediction="v")
    again, x = pickle.loads(pickle.dumps(d)), np.ones((1, 1))
    assert repr(again) == repr(d)
    assert repr(d).endswith("device='cpu', clip=(-1.0, 1.0), prediction='v')")
    np.testing.assert_array_equal(again.q_sample(x, 1, 0 * x), d.q_sample(x, 1, 0 * x))


def test_the_schedule_cannot_be_changed_from_outside():
    betas = schedules.linear(10)
    d = Diffusion(betas)
    betas[0] = d.betas[0] = 0.5
    assert d.betas[0] == 1e-4


@pytest.mark.parametrize(
    ("spacing", "offset", "steps", "want"),
    [
        ("trailing", 0, 4, [9, 7, 4, 2]),
        ("trailing", 0, 1, [9]),
        ("leading", 0, 3, [6, 3, 0]),
        ("leading", 1, 3, [7, 4, 1]),
        ("linspace", 0, 3, [9, 5, 0]),
        ("linspace", 0, 1, [9]),
        ("quadratic", 0, 3, [8, 2, 0]),
        ("quadratic", 1, None, list(range(9, -1, -1))),
    ],
)
def test_timesteps(spacing, offset, steps, want):
    assert Diffusion(schedules.linear(10), spacing=spacing, offset=offset).timesteps(steps) == want


@pytest.mark.parametrize(
    ("spacing", "steps", "message"),
    [("quadratic", 8, "repeats"), ("leading", 10, "leaves the range"), ("trailing", 11, r"1\.\.10")],
)
def test_a_bad_list_of_timesteps_is_refused(spacing, steps, message):
    with pytest.raises(ValueError, match=message):
        Diffusion(schedules.linear(10), spacing=spacing, offset=int(spacing != "trailing")).timesteps(steps)
