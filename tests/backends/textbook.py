"""The papers' formulas as printed, at 120 digits: what the backends' rearranged forms must equal."""

import itertools

import ml_dtypes
import mpmath
import numpy as np

from alphabar.backends import schedules, to_numpy

mp = mpmath.mp.clone()
mp.dps = 120

SCHEDULES = {
    "linear": schedules.linear(),
    "uneven": np.array([0.3, 1e-7, 0.999, 0.9, 1e-9, 2e-9, 3e-9, 0.5, 0.01]),
    "zero_snr": schedules.zero_terminal_snr(schedules.scaled_linear(50)),
    "single": np.array([0.25]),
}


def roundoff(dtype):
    return float(ml_dtypes.finfo(dtype).eps) / 2


def floats(x):
    return to_numpy(x).astype(np.float64)


def levels(betas):
    """ᾱ by step. Index −1 is clean data."""
    return [*itertools.accumulate((1 - mp.mpf(beta) for beta in betas), lambda a, b: a * b), mp.mpf(1)]


def x0_and_epsilon(prediction, a, x, output):
    signal, spread = mp.sqrt(a), mp.sqrt(1 - a)
    if prediction == "epsilon":
        return (x - spread * output) / signal, output
    if prediction == "x0":
        return output, (x - signal * output) / spread
    return signal * x - spread * output, signal * output + spread * x


def posterior(a_t, a_s):
    """The weights of x_0 and x_t, and the variance."""
    beta = 1 - a_t / a_s
    return (
        mp.sqrt(a_s) * beta / (1 - a_t),
        mp.sqrt(1 - beta) * (1 - a_s) / (1 - a_t),
        (1 - a_s) / (1 - a_t) * beta,
    )


def ddpm(prediction, a_t, a_s, x, output, z):
    of_x0, of_x, variance = posterior(a_t, a_s)
    return of_x0 * x0_and_epsilon(prediction, a_t, x, output)[0] + of_x * x + mp.sqrt(variance) * z


def ddim(prediction, a_t, a_s, x, output, z, eta=0.5):
    x0, epsilon = x0_and_epsilon(prediction, a_t, x, output)
    variance = eta**2 * posterior(a_t, a_s)[2]
    return mp.sqrt(a_s) * x0 + mp.sqrt(1 - a_s - variance) * epsilon + mp.sqrt(variance) * z


def pairs(total):
    """(t, s): neighbours, short and long strides, and landings on clean data."""
    starts = {t for t in (*range(9), total // 2, total - 2, total - 1) if 0 <= t < total}
    found = sorted({(t, max(t - stride, -1)) for t in starts for stride in (1, 2, 3, 20, total)})
    return np.array(found).T


def assert_within(got, want, units, dtype):
    """Each value within so many roundoffs of its own size."""
    want = np.array(want, dtype=np.float64)
    tiny = float(ml_dtypes.finfo(dtype).smallest_normal)
    np.testing.assert_allclose(floats(got), want, rtol=units * roundoff(dtype), atol=tiny, equal_nan=False)
