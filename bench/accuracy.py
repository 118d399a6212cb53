"""Each sampler's error against an exact solution, for the number of model calls that it takes.

The data is a mixture of normals on a line, so every level's law and the best model are known. The exact
solution of the sampling ODE maps each quantile of one level to the same quantile of the next.
"""

import math
from collections.abc import Iterator

import numpy as np

from alphabar.backends import Diffusion, Flow, get_backend, schedules
from alphabar.backends.adapters.base import Floats
from alphabar.backends.samplers import SAMPLERS
from alphabar.bench.results import Curve

SHARES, CENTRES, WIDTHS = np.array([[0.3, 0.5, 0.2], [-1.0, 0.2, 1.1], [0.2, 0.3, 0.1]])[..., None]
_CALLS = (5, 9, 19, 39, 79)  # odd, since Heun's N steps take 2N − 1
_POINTS = 2**14


def curves() -> Iterator[Curve]:
    """The mean distance of the sorted samples from the data's quantiles: Wasserstein's distance."""
    processes: dict[str, Diffusion | Flow] = {
        "trailing": Diffusion(schedules.linear(), dtype="float64", prediction="x0"),
        "karras": Diffusion(schedules.linear(), dtype="float64", prediction="x0", spacing="karras"),
        "flow": Flow(dtype="float64", prediction="x0"),
    }
    exact = quantiles(1.0, 0.0)
    for levels, process in processes.items():
        start = quantiles(*map(float, process.noise_level(process.timesteps(1)[0])))
        for sampler in SAMPLERS:
            runs = [_run(process, sampler, start, calls) for calls in _CALLS]
            errors = [float(np.abs(np.sort(x) - exact).mean()) for x, _ in runs]
            yield Curve(levels=levels, sampler=sampler, calls=[calls for _, calls in runs], errors=errors)


def quantiles(alpha: float, sigma: float) -> Floats:
    """Of α x_0 + σ ε, at evenly spaced probabilities."""
    wanted, spreads = (np.arange(_POINTS) + 0.5) / _POINTS, np.hypot(alpha * WIDTHS, sigma)
    grid = np.linspace(-6, 6, 2**16)
    below = SHARES * get_backend("numpy").erfc((alpha * CENTRES - grid) / (spreads * math.sqrt(2))) / 2
    return np.asarray(np.interp(wanted, below.sum(axis=0), grid))


def _run(process: Diffusion | Flow, sampler: str, start: Floats, calls: int) -> tuple[Floats, int]:
    """The samples, and how many calls they really took."""
    made = 0

    def posterior_mean(x: Floats, t: Floats) -> Floats:
        nonlocal made
        made += 1
        alpha, sigma = process.noise_level(t)
        variances, gaps = (alpha * WIDTHS) ** 2 + sigma**2, x - alpha * CENTRES
        logs = np.log(SHARES / np.sqrt(variances)) - gaps**2 / (2 * variances)
        odds, means = np.exp(logs - logs.max(axis=0)), CENTRES + alpha * WIDTHS**2 / variances * gaps
        return np.asarray((odds * means).sum(axis=0, keepdims=True) / odds.sum(axis=0))

    steps = (calls + 1) // 2 if sampler == "heun" else calls
    x = process.sample(posterior_mean, (1, _POINTS), steps, seed=0, sampler=sampler, x_T=start[None])
    return x[0], made
