"""What a model's output means at any level (PRED-4)."""

from ..conventions import Conventions
from .arithmetic import Number, sqrt
from .processes import Level


def parts(level: Level, conventions: Conventions) -> tuple[Number, Number]:
    """The weights of x_0 and of ε in the output."""
    signal, noise = level
    kind = conventions["prediction"]
    if kind == "v":
        size = sqrt(signal * signal + noise * noise)
        return -noise / size, signal / size
    if kind in ("edm", "negative_edm"):
        sign, deviation = (1 if kind == "edm" else -1), conventions["sigma_data"]
        return sign * noise / deviation, -sign * signal * deviation
    slope = 1 - (conventions["sigma_min"] or 0)  # of the path's noise
    return {"epsilon": (0, 1), "x0": (1, 0), "velocity": (-1, slope), "negative_velocity": (1, -slope)}[kind]


def estimates(level: Level, x: Number, output: Number, conventions: Conventions) -> tuple[Number, Number]:
    """x̂_0 and ε̂."""
    signal, noise = level
    if conventions["prediction"] == "epsilon":
        return (x - noise * output) / signal, output
    if conventions["prediction"] == "x0":
        return output, (x - signal * output) / noise
    of_x0, of_epsilon = parts(level, conventions)
    determinant = of_epsilon * signal - of_x0 * noise
    return (of_epsilon * x - noise * output) / determinant, (signal * output - of_x0 * x) / determinant


def output_for(level: Level, x: Number, x0: Number, conventions: Conventions) -> Number:
    """What a model outputs to predict `x0`."""
    of_x0, of_epsilon = parts(level, conventions)
    if conventions["prediction"] == "x0":
        return x0 + 0 * level.signal
    return of_x0 * x0 + of_epsilon * (x - level.signal * x0) / level.noise
