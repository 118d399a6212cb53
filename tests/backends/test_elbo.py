import math

import numpy as np
import pytest

from alphabar.backends import Diffusion, schedules

from . import textbook
from .textbook import SCHEDULES, assert_within, floats, levels, mp

BETAS = SCHEDULES["linear"]


def forward_path(betas, x0, random):
    path = [x0]
    for beta in betas:
        path.append(np.sqrt(1 - beta) * path[-1] + np.sqrt(beta) * random.normal(size=x0.shape))
    return np.array(path)


@pytest.mark.parametrize("total", [1, 2, 3, 1000])
def test_joint_eq53_and_eq54_agree(backend, random, total):
    betas = BETAS[:total]
    path = forward_path(betas, random.normal(size=(3, 4)), random)
    means = 0.99 * path[1:] + 0.01 * random.normal(size=path[1:].shape)
    terms = Diffusion(betas, backend.name, "float64").path_terms(path, means, 1.3 * betas)
    w = {name: floats(value) for name, value in terms.items()}
    model = w["log_prior"] + w["log_decoder"] + w["log_reverse"]
    for other in (
        w["eq53"],
        w["eq54"],
        model - w["log_forward"],
        model - w["log_posterior"] - w["log_q_last"],
    ):
        np.testing.assert_allclose(other, w["joint"], rtol=1e-9)
    for other in (w["remainder_sum"], w["log_q_first"] - w["log_q_last"]):
        np.testing.assert_allclose(other, w["remainder"], rtol=1e-9)
    assert (w["remainder"] != 0).all() == (total > 1)


def test_the_stationary_model_gives_the_normal_density_on_every_path(backend, random):
    path = forward_path(BETAS, random.normal(size=(3, 4)), random)
    means = np.sqrt(1 - BETAS)[:, None, None] * path[1:]
    terms = Diffusion(BETAS, backend.name, "float64").path_terms(path, means, BETAS)
    for form in ("joint", "eq53", "eq54"):
        np.testing.assert_allclose(
            floats(terms[form]), -0.5 * (path[0] ** 2 + math.log(math.tau)).sum(1), rtol=1e-9
        )


def test_the_mean_path_weight_is_the_elbo(random):
    betas, count = schedules.linear(20, 0.02, 0.4), 20_000
    d = Diffusion(betas, dtype="float64", variance="beta", decoder="gaussian")
    x0 = np.tile([0.7, -0.2], (count, 1))
    path = forward_path(betas, x0, random)
    means = [d.ddpm_step(x, 0.6 * x, t, noise=0 * x) for t, x in enumerate(path[1:])]
    weights = d.path_terms(path, np.array(means), betas)["joint"]
    bounds = d.elbo(lambda x, t: 0.6 * x, x0, 0).bits_per_dim * 2 * math.log(2)
    error = np.sqrt((weights.var() + bounds.var()) / count)
    assert abs(weights.mean() + bounds.mean()) < 3 * error
    assert error < 0.01 * bounds.mean()


def test_the_prior_term_is_the_papers_and_is_accurate(backend):
    d, a = Diffusion(BETAS, backend.name), levels(BETAS)[999]
    got = d.prior_term(np.array([[1.0, 0, 0], [0, 0, 0]]))
    assert_within(got, [(a * square - a - mp.log(1 - a)) / 2 for square in (mp.mpf(1) / 3, 0)], 4, "float32")
    assert floats(got)[0] / math.log(2) == pytest.approx(9.7047068e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("variance", "fraction"), [("beta_tilde", None), ("beta", None), ("learned_range", 0.125)]
)
@pytest.mark.parametrize("miss", [0.0, 0.25])
def test_every_kl_term_is_accurate_in_float32(backend, variance, fraction, miss):
    d, a = Diffusion(BETAS, backend.name, prediction="x0", variance=variance), levels(BETAS)
    share, zero, want = {"beta_tilde": 0, "beta": 1}.get(variance, fraction), np.zeros((999, 1)), []
    for t in range(1, 1000):
        weight, _, small = textbook.posterior(a[t], a[t - 1])
        used = mp.mpf(BETAS[t]) ** share * small ** (1 - share)
        want.append((small / used - 1 - mp.log(small / used) + (weight * miss) ** 2 / used) / 2)
    got = d.vlb_term(zero, zero + 1, zero + miss, np.arange(1, 1000), fraction)
    assert (floats(got) >= 0).all()
    assert_within(got, want, 8, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("beta", [1e-12, 2e-6, 6e-5, 1e-4, 0.5])
def test_the_decoder_is_accurate_from_the_centre_to_the_far_tails(backend, beta, dtype):
    d, sigma = Diffusion([beta], backend.name, dtype, prediction="x0"), mp.sqrt(beta)
    cases = [
        (x0, sign * gap)
        for x0 in (-1, 0, 1)
        for sign in (-1, 1)
        for gap in (0, 2**-10, 2**-6, 2**-4, 2**-3, 2)
    ]
    x0, gap = np.array(cases).T[..., None]

    def loss(x0, gap, stretch=1):
        low, high = ((gap + edge * stretch / mp.mpf(255)) / sigma for edge in (-1, 1))
        low, high = -mp.inf if x0 == -1 else low, mp.inf if x0 == 1 else high
        return -mp.log(mp.ncdf(-low) - mp.ncdf(-high) if low > 0 else mp.ncdf(high) - mp.ncdf(low))

    want = np.array([loss(*case) for case in cases], dtype=np.float64)
    # A tail e^(−z²/2) moves by z² roundoffs when z moves by one, and −log of a mass near 1 is such a tail.
    squares = -2 * np.log(np.clip(want, 1e-300, 1))
    allowed = (16 + 4 * squares) * textbook.roundoff(dtype) * want + 1e-37
    assert (abs(floats(d.vlb_term(x0, x0, x0 - gap, 0)) - want) <= allowed).all()


@pytest.mark.parametrize("name", ["jax", "tensorflow", pytest.param("torch", marks=pytest.mark.slow)])
def test_the_terms_are_the_same_when_compiled(name, random):
    pytest.importorskip(name)
    betas, options = SCHEDULES["uneven"][[0, 3, 7, 8]], {"variance": "learned_range", "weighting": "min_snr"}

    def terms(d, path, t):
        w = d.path_terms(path, 0.5 * path[1:], abs(path[1:, 0, 0]))
        return (
            w["eq53"],
            d.prior_term(path[0]),
            d.vlb_term(path[0], path[2], path[1], t, 0.25),
            d.loss_weight(t),
        )

    d, path, t = Diffusion(betas, name, **options), np.float32(random.normal(size=(5, 3, 2))), [0, 1, 3]
    compiled = d.backend.compile(lambda path, t: terms(d, path, t))
    got = compiled(d.backend.asarray(path, "float32"), d.backend.asarray(t, "int"))
    want = terms(Diffusion(betas, dtype="float64", **options), path, t)
    np.testing.assert_allclose([floats(part) for part in got], want, rtol=1e-5)


def test_the_decoder_at_six_sigma_is_not_the_tanh_approximations():
    d, x0 = Diffusion(BETAS, prediction="x0"), np.zeros((1, 1))
    assert d.vlb_term(x0, x0, x0 + 0.06, 0) == pytest.approx(18.4, abs=0.05)


@pytest.mark.parametrize(("choice", "variance"), [("beta_1", 1e-4), ("beta_tilde_2", 5.4531876613026054e-5)])
def test_the_gaussian_decoder_uses_the_chosen_variance(choice, variance):
    d, x0 = Diffusion(BETAS, prediction="x0", decoder="gaussian", decoder_variance=choice), np.zeros((1, 1))
    assert d.vlb_term(x0, x0, x0 + 0.5, 0) == pytest.approx(
        0.5 * (0.25 / variance + math.log(math.tau * variance))
    )


@pytest.mark.parametrize("prediction", ["epsilon", "x0", "v"])
def test_loss_weights(backend, prediction):
    t, zero = np.array([1, 2, 500, 999]), np.zeros((4, 1))
    d = Diffusion(BETAS, backend.name, "float64", prediction=prediction)
    np.testing.assert_allclose(floats(d.loss_weight(t)) * 9, floats(d.vlb_term(zero, zero, zero + 3, t)))
    snr = d.alpha_bars[t] / (1 - d.alpha_bars[t])
    got = Diffusion(BETAS, backend.name, "float64", prediction=prediction, weighting="min_snr").loss_weight(t)
    np.testing.assert_allclose(
        floats(got), np.minimum(snr, 5) / {"epsilon": snr, "x0": 1, "v": snr + 1}[prediction]
    )


def test_a_constant_error_sums_to_the_change_in_snr(backend):
    d, x0 = Diffusion(BETAS, backend.name, "float64", prediction="x0"), np.ones((2, 3))
    snr, found = d.alpha_bars / (1 - d.alpha_bars), d.elbo(lambda x, t: 0 * x + 0.75, x0)
    np.testing.assert_allclose(found.diffusion * math.log(2), 0.25**2 / 2 * (snr[0] - snr[-1]))
    np.testing.assert_allclose(found.bits_per_dim, found.prior + found.terms.sum(0))
    assert not found.standard_error.any()


@pytest.fixture
def pixels(random):
    return random.integers(0, 256, (5, 2, 3)) / 127.5 - 1


def gaussian_model(d):
    spread = np.sqrt(1 - d.alpha_bars)
    return lambda x, t: x * d.backend.asarray(spread[floats(t).astype(int), None, None], d.dtype)


def test_the_bound_is_the_same_on_every_backend_and_in_any_batching(backend, pixels):
    betas, sizes = schedules.cosine(12), []
    reference, d = Diffusion(betas, dtype="float64"), Diffusion(betas, backend.name)

    def model(x, t):
        sizes.append(math.prod(x.shape))
        return gaussian_model(d)(x, t)

    want = reference.elbo(gaussian_model(reference), pixels, seed=4, max_elements=18)
    np.testing.assert_allclose(d.elbo(model, pixels, seed=4, max_elements=120).terms, want.terms, rtol=1e-4)
    assert sizes == [120] * 3


def test_the_defaults_give_a_sensible_bound(random):
    d = Diffusion(BETAS)
    x0 = random.integers(0, 256, (2, 16, 16)) / 127.5 - 1
    bits = d.elbo(gaussian_model(d), x0, 0).bits_per_dim
    # Uniform pixels hold 8 bits, and a standard normal model spends 8.56 on them.
    assert ((bits > 8.2) & (bits < 9.5)).all()


def test_a_subset_of_steps_is_unbiased_and_its_standard_error_is_true():
    d, x0 = Diffusion(schedules.cosine(200), dtype="float64", prediction="x0"), np.ones((1, 1))

    def model(x, t):  # the terms do not depend on the noise, so only the choice of steps varies
        return 1 - 0.002 * (t[:, None] + 1.0) * (1.5 + np.sin(t[:, None]))

    exact, runs = d.elbo(model, x0).diffusion[0], [d.elbo(model, x0, seed, steps=21) for seed in range(300)]
    estimates, errors = np.array([(run.diffusion[0], run.standard_error[0]) for run in runs]).T
    assert abs(estimates.mean() - exact) < 3 * estimates.std() / np.sqrt(len(runs))
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(estimates.std(), rel=0.15)


@pytest.mark.parametrize("total", [3, 4, 9, 10])
def test_a_subset_takes_exactly_the_steps_asked_for(total):
    d = Diffusion(schedules.linear(total))
    for steps in range(3, total + 1):
        taken = d.elbo(lambda x, t: x, np.ones((1, 1)), steps=steps).timesteps
        assert (len(set(taken)), taken[0], taken[-1] < total) == (steps, 0, True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pixels_rounded_to_half_precision_count_as_8_bit(dtype):
    x0 = (np.arange(256)[None] / 127.5 - 1).astype(dtype)
    assert np.isfinite(
        Diffusion(schedules.cosine(5), dtype=dtype).elbo(lambda x, t: x, x0).bits_per_dim
    ).all()
