"""The oracle's values, reached by other routes."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
import sympy
from scipy import integrate, stats

from alphabar.conformance.conventions import DEFAULTS
from alphabar.conformance.oracle import stream
from alphabar.conformance.oracle.schedules import named
from alphabar.conformance.plan.inputs import make_case


def want(op, schedule, t, s=None, eta=None, conventions=None, **inputs):
    """The oracle's outputs for one row of inputs."""
    size = len(next(iter(inputs.values()), [0]))
    case = make_case(op, named(schedule), "test", [t], None if s is None else [s], eta=eta)
    case = replace(case, inputs={name: np.array([x], float) for name, x in inputs.items()}, shape=(size,))
    outputs = {name: each.want[0] for name, each in case.golden(DEFAULTS | (conventions or {})).items()}
    return outputs.get("value", outputs)


@pytest.mark.parametrize(
    ("t", "alpha_bar", "of_x0", "of_x_t", "variance"),
    [
        (1, 0.9999, 1, 0, 0),
        (2, 0.99978009207207207, 0.54529149951027148, 0.45470849899056467, 5.4531876613026054e-5),
        (500, 0.078587242881778237, 0.0030700711142649769, 0.99410667021016659, 0.010031355414613688),
        (1000, 4.0358297653756833e-5, 0.00012835148717224694, 0.98994867826751726, 0.019999983526560607),
    ],
)
def test_values_computed_elsewhere_at_50_digits(t, alpha_bar, of_x0, of_x_t, variance):
    posterior = want("q_posterior", "linear", t, x0=[1, 0], x_t=[0, 1])
    got = [*want("alpha_bars", "linear", t), *posterior["mean"], *posterior["variance"]]
    np.testing.assert_allclose(got, [alpha_bar, of_x0, of_x_t, variance], rtol=2e-15)


@pytest.mark.parametrize(
    ("schedule", "t"), [("uneven", 2), ("uneven", 12), ("cosine", 1000), ("zero-snr", 1000)]
)
def test_posterior_by_completing_the_square(schedule, t):
    with mpmath.workdps(50):
        betas = [mpmath.mpf(beta) for beta in named(schedule).betas[:t]]
        before, beta = mpmath.fprod(1 - each for each in betas[:-1]), betas[-1]
        a = (1 - beta) / beta + 1 / (1 - before)
        b = mpmath.sqrt(1 - beta) * -1.25 / beta + mpmath.sqrt(before) * 0.75 / (1 - before)
        got = want("q_posterior", schedule, t, x0=[0.75], x_t=[-1.25])
        assert (got["mean"][0], got["variance"][0]) == (float(b / a), float(1 / a))


@pytest.mark.parametrize("t", [2, 5, 12])
def test_posterior_by_integrating_bayes_rule(t):
    beta, before = named("uneven").betas[t - 1], np.prod(1 - named("uneven").betas[: t - 1])

    def moment(power):
        def density(y):
            step = stats.norm.pdf(-0.5, np.sqrt(1 - beta) * y, np.sqrt(beta))
            return y**power * step * stats.norm.pdf(y, np.sqrt(before) * 0.75, np.sqrt(1 - before))

        return integrate.quad(density, -10, 10, epsabs=0, epsrel=1e-11, points=[0])[0]

    mean = moment(1) / moment(0)
    got = want("q_posterior", "uneven", t, x0=[0.75], x_t=[-0.5])
    np.testing.assert_allclose(
        [*got["mean"], *got["variance"]], [mean, moment(2) / moment(0) - mean**2], rtol=1e-9
    )


def test_eq_4_by_composing_eq_2():
    signal, variance = 1.0, 0.0
    for t in range(1, 13):
        keep, add = want("forward_transition", "uneven", t, x_s=[1, 0], noise=[0, 1])
        signal, variance = keep * signal, keep**2 * variance + add**2
        np.testing.assert_allclose(
            want("q_sample", "uneven", t, x0=[1, 0], noise=[0, 1]), [signal, variance**0.5], rtol=1e-14
        )


@pytest.mark.parametrize("total", [1, 2, 3, 4])
def test_eq_53_is_eq_54_and_the_joint(total):
    q = [None, *sympy.symbols(f"q1:{total + 1}", positive=True)]  # q(x_t | x_0)
    p = [None, *sympy.symbols(f"p1:{total + 1}", positive=True)]  # p(x_{t−1} | x_t)
    back = [None, None, *sympy.symbols(f"b2:{total + 1}", positive=True)]  # q(x_{t−1} | x_t, x_0)
    prior, later = sympy.Symbol("prior", positive=True), range(2, total + 1)
    forward = [q[1], *(back[t] * q[t] / q[t - 1] for t in later)]  # Bayes' rule
    joint = sympy.log(prior * sympy.prod(p[1:]) / sympy.prod(forward))
    ends = sympy.log(prior * p[1] / q[1])
    eq53 = ends + sum(sympy.log(p[t] / (back[t] * q[t] / q[t - 1])) for t in later)
    cancelled = ends + sum(sympy.log(p[t] / back[t]) for t in later)
    assert sympy.expand_log(eq53 - (cancelled + sympy.log(q[1] / q[total]))) == 0
    assert sympy.expand_log(eq53 - joint) == 0
    assert (sympy.expand_log(eq53 - cancelled) == 0) == (total == 1)


@pytest.mark.parametrize("schedule", ["one-step", "two-steps", "three-steps", "uneven-zero-snr", "linear"])
def test_path_weight_agrees_in_every_form_and_in_the_exact_case(schedule):
    case = make_case("path_terms", named(schedule), "test", [1, 1], shape=(3,))
    betas, path = named(schedule).betas[:, None, None], case.inputs["path"]
    case = case.given(means=np.sqrt(1 - betas) * path[1:], variances=betas)
    got = {name: each.want[:, 0] for name, each in case.golden(DEFAULTS).items()}
    np.testing.assert_array_equal(got["joint"], got["eq53"])
    np.testing.assert_array_equal(got["joint"], got["eq54"])
    np.testing.assert_array_equal(got["remainder"], got["remainder_sum"])
    np.testing.assert_allclose(got["joint"], stats.norm.logpdf(path[0]).sum(-1), rtol=1e-11)


def test_prior_term_is_the_papers():
    bits = want("prior_term", "linear", 1000, conventions={"units": "bits"}, x0=[3**-0.5])
    assert bits[0] == pytest.approx(9.7047068e-6, rel=1e-7)


def test_step_terms_add_up_to_the_drop_in_snr():
    terms = [
        want("vlb_term", "uneven", t, conventions={"prediction": "x0"}, x0=[0.5], x_t=[1], output=[0.75])
        for t in range(2, 13)
    ]
    alpha_bar = np.cumprod(1 - named("uneven").betas)[[0, -1]]
    assert np.sum(terms) == pytest.approx(-(0.25**2) / 2 * np.diff(alpha_bar / (1 - alpha_bar))[0], rel=1e-14)


def test_decoder_is_a_distribution_and_its_approximation_costs_what_is_known():
    conventions = {"prediction": "x0", "decoder_variance": "beta_1"}

    def nats(x0, mean, schedule="linear", **more):
        return want("vlb_term", schedule, 1, conventions=conventions | more, x0=[x0], x_t=[0], output=[mean])[
            0
        ]

    assert sum(np.exp(-nats((2 * k - 255) / 255, 0.7, "uneven")) for k in range(256)) == pytest.approx(
        1, rel=1e-13
    )
    assert nats(1 / 255, 1 / 255 + 0.06) == pytest.approx(18.4, abs=0.05)
    assert nats(1 / 255, 1 / 255 + 0.06, cdf="tanh") > 21
    assert nats(1 / 255, 1 / 255 + 0.07, cdf="tanh", bin_floor=1e-12) == pytest.approx(27.63, abs=0.005)


def test_threefry_gives_its_published_values():
    assert stream.threefry((0, 0), (0, 0)) == (0x6B200159, 0x99BA4EFE)
    assert stream.threefry((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3)) == (0xC4923A9C, 0x483DF7A0)
