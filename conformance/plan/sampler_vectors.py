"""Golden runs of every sampling method, and golden lists of levels (spec/vectors.md)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from ..conventions import DEFAULTS, Conventions
from ..dtypes import Array, exact_in_all
from ..methods import METHODS
from ..methods.method import Past
from ..ops import LOOPS
from ..oracle import level_lists, predictions, schedules, stream
from ..oracle.bounds import Bounded
from ..oracle.expect import Golden
from ..oracle.processes import Ladder, Level, Process
from .case import Case
from .vectors import Values

_COLUMNS, _SEED = 4, 2022
_TABLE = "scaled-linear"
# Seven steps reach the fourth order and a tapered end. The gaps are uneven, so that an inverted ratio shows,
# and even numbers, so that a Runge–Kutta step has a middle. Each number is exact in float32.
_STEPS = [981, 801, 681, 461, 321, 141, 61]
_RATIOS = [14.5, 8.0, 3.5, 2.0, 0.75, 0.375, 0.125]
_FLOW = [127 / 128, 0.9375, 0.8125, 0.71875, 0.5, 0.34375, 0.125]
_PREDICTIONS = {"ve": "x0", "table": "epsilon", "flow": "velocity", "edm": "edm"}
# The model takes the data to have these variances in turn. So its estimates bend, and high orders show.
_VARIANCES = [0.375, 1.0, 0.5]

_ALL = "ve table flow"
# The method, its processes, η, and where it departs from the method's first variant.
_RUNS: list[tuple[str, str, float, Conventions]] = [
    ("ddpm", "table", 1, {}),
    ("ddpm", "table", 1, {"variance": "beta"}),
    ("ddim", "table", 0.5, {}),
    ("euler", f"{_ALL} edm", 0, {}),
    ("euler", _ALL, 0, {"prediction": "v"}),
    ("euler", "flow", 0, {"prediction": "negative_velocity"}),
    ("euler", "edm", 0, {"prediction": "negative_edm"}),
    ("euler", "ve table", 0.25, {"renewal": "churn"}),
    *(("euler_ancestral", _ALL, eta, {}) for eta in (1, 0.5)),
    ("euler_ancestral", _ALL, 0.5, {"renewal": "exponential"}),
    *(("euler_ancestral", "flow", eta, {"renewal": "rectified"}) for eta in (1, 0.5)),
    ("lcm", _ALL, 1, {}),
    ("lcm", "table", 1, {"timestep_scaling": 10.0}),
    ("tcd", "table", 0.25, {}),
    ("heun", f"{_ALL} edm", 0, {}),
    ("heun", "ve table", 0.25, {"renewal": "churn"}),
    *((name, _ALL, 0, {}) for name in ("dpm2", "dpmpp_2s", "dpmpp_2m", "dpmpp_3m", "lms", "deis", "plms")),
    *((name, "flow", 0, {"clock": "sigma"}) for name in ("heun", "dpmpp_2m", "lms")),
    ("dpm2", "flow", 0, {"middle": "arithmetic", "clock": "sigma"}),
    *((name, _ALL, 0.5, {"renewal": "ancestral"}) for name in ("dpm2", "dpmpp_2s")),
    *((name, _ALL, 0, {"solver": "taylor"}) for name in ("dpmpp_2s", "dpmpp_2m", "dpmpp_3m")),
    *((name, "table", 0, {"form": "noise"}) for name in ("dpmpp_2m", "dpmpp_3m")),
    *(("dpmpp_3m", "table", 0, {"ending": ending}) for ending in ("last", "taper", "last_two")),
    ("dpmpp_3m", _ALL, 0, {"third_term": "exact"}),
    *(("dpmpp_2m_sde", _ALL, eta, {}) for eta in (1, 0.5)),
    *((name, _ALL, 1, {"solver": "taylor"}) for name in ("dpmpp_2m_sde", "dpmpp_3m_sde")),
    *(("unipc", _ALL, 0, {"solver_order": order, "ending": "taper"}) for order in (1, 2, 3)),
    ("unipc", _ALL, 0, {"solver": "bh1", "ending": "taper"}),
    ("unipc", "table", 0, {"form": "noise", "ending": "taper"}),
    ("unipc", "flow", 0, {"clock": "sigma", "ending": "taper"}),
    ("lms", _ALL, 0, {"solver_order": 2}),
    ("deis", _ALL, 0, {"solver_order": 3}),
    *(("plms", "table", 0, {"opening": opening}) for opening in ("runge_kutta", "euler")),
]


class SamplerRun(Struct, forbid_unknown_fields=True):
    """Call i is given states[i] at the level calls[i], a pair (α, σ), and returns gains[i] times it."""

    id: str
    process: str
    schedule: str | None
    steps: list[int] | None
    levels: list[tuple[float, float]]
    eta: float
    conventions: dict[str, Any]
    calls: list[tuple[float, float]]
    gains: list[float]
    noise: list[list[float]]
    states: Values


class SamplerFile(Struct, forbid_unknown_fields=True):
    """Whole runs of each method, with given draws."""

    spec: str
    runs: list[SamplerRun]


class LevelList(Struct, forbid_unknown_fields=True):
    """To ten digits."""

    id: str
    spacing: str
    count: int
    parameters: dict[str, float]
    levels: list[float]


class LevelFile(Struct, forbid_unknown_fields=True):
    """The named lists of levels."""

    spec: str
    lists: list[LevelList]


@dataclass(frozen=True)
class _Path:
    """The levels of one run. A place is s = σ / α, but σ on flow, and a level's number in a table."""

    process: str
    conventions: Conventions
    eta: float

    @property
    def on_steps(self) -> bool:
        """Whether every call is at an entry of the table."""
        between = (
            self.conventions["sampler"] in ("dpm2", "dpmpp_2s") or self.conventions["renewal"] == "churn"
        )
        return self.process == "table" and not between

    @property
    def steps(self) -> list[int]:
        """Only a run that ends above clean data shows how its order falls there."""
        method = METHODS[self.conventions["sampler"]]
        if self.conventions["timestep_scaling"]:  # it acts on the lowest steps alone
            return [*_STEPS[:-1], 2, 0]
        return [*_STEPS, int(method.depth > 0 or method.name == "tcd")]

    def level(self, place: Array) -> Level:
        if self.on_steps:
            return schedules.named(_TABLE).level(place)
        if self.process == "flow":
            return Level(1 - place, place)
        deviation = {"table": 1.0, "edm": self.conventions["sigma_data"]}.get(self.process)
        size = 1 + 0 * place if deviation is None else np.sqrt(place * place + deviation * deviation)
        return Level(1 / size, place / size)

    def listed(self) -> list[float]:
        """The place at which each step starts, and then the end."""
        if self.on_steps:
            return list(self.steps)
        if self.process == "table":
            signal, noise = schedules.named(_TABLE).level(np.array(self.steps))
            return list(noise / signal)
        if self.process != "flow":
            return [*_RATIOS, 0.0]
        # Code treats λ at pure noise in several ways, so a method that reads λ starts just below it.
        pure = not METHODS[self.conventions["sampler"]].depth or self.conventions["clock"] == "sigma"
        return [1.0 if pure else _FLOW[0], *_FLOW[1:], 0.0]

    def _middle(self, start: float, end: float) -> float:
        if self.conventions["middle"] == "end":
            return end
        if self.conventions["middle"] == "arithmetic":
            return (start + end) / 2
        flow = self.process == "flow"
        start, end = (x / (1 - x) if flow else x for x in (start, end))
        if self.conventions["renewal"] == "ancestral":
            end *= math.sqrt(1 - self.eta * self.eta * (1 - (end * end) / (start * start)))
        middle = math.sqrt(start * end)
        return middle / (1 + middle) if flow else middle

    def visited(self) -> list[float]:
        """The place of each call, and then the end."""
        name, opening, listed = self.conventions["sampler"], self.conventions["opening"], self.listed()
        places = []
        for i, (start, end) in enumerate(pairwise(listed)):
            places.append(start * (1 + self.eta) if i and self.conventions["renewal"] == "churn" else start)
            if METHODS[name].requirement == "STEP-2" and end > 0:
                places.append(self._middle(places[-1], end))
            elif name == "plms" and opening == "heun" and i == 0:
                places.append(end)
            elif name == "plms" and opening == "runge_kutta" and i < 3:
                places += [(start + end) // 2, (start + end) // 2, end]
        return [*places, listed[-1]]

    def indexed(self) -> tuple[Process, Array]:
        """A process that holds the visited levels, and the index of each in it."""
        places = np.array(self.visited())
        if self.on_steps:
            return schedules.named(_TABLE), places
        rising = np.unique([0, *places])
        # Code may go by way of σ / α, or of its logarithm.
        bounded = Level(*(Bounded(x, 0 * x, 4 * x) for x in self.level(rising)))
        return Ladder(self.process, bounded), np.searchsorted(rising, places)


def _draw(number: int) -> Array:
    return exact_in_all(np.array(stream.normals(_SEED, number, 0, _COLUMNS))[:, 0])


def _states(path: _Path, start: Array, gains: Array, noise: Array) -> Golden:
    """Each state from those before it, with the errors that they pass on."""
    (process, index), count = path.indexed(), len(gains)
    depth = METHODS[path.conventions["sampler"]].depth
    want, data, table = np.zeros((3, count + 1, _COLUMNS))
    want[0] = start
    moved = np.eye(count + 1)  # how far each state moves with an error that is made in each
    # Further columns give the step's slope in each earlier state, and in each earlier output.
    basis = np.eye(2 * (depth + 1)).reshape(2, depth + 1, -1)
    for i in range(count):
        calls = np.maximum(i - np.arange(depth + 1), 0)
        gain = gains[calls, None]
        x = np.hstack([want[calls], basis[0]])[:, None]
        output = np.hstack([gain * want[calls], basis[1]])[:, None]
        inputs = {"x_t": x[0], "output": output[0], "earlier_x": x[1:], "earlier_output": output[1:]}
        inputs["noise"] = np.append(noise[i], 0 * basis[0, 0])[None]
        remaining = np.array([count - 1 - i])
        past = Past(np.array([i]), remaining, remaining > 0, index[calls[None, 1:]])
        case = Case("", LOOPS["sample"], process, index[[i]], index[[i + 1]], inputs, path.eta, past=past)
        step = case.golden(path.conventions)["value"]
        of_state, of_output = step.want[0, _COLUMNS:].reshape(2, -1, 1)
        moved[i + 1] += ((of_state + gain * of_output) * moved[calls]).sum(0)
        want[i + 1] = step.want[0, :_COLUMNS]
        data[i + 1] = step.data_scale[0, :_COLUMNS] + 2 * abs(of_output * gain * want[calls]).sum(0)
        table[i + 1] = step.table_scale[0, :_COLUMNS]
    return Golden(want, *((abs(moved)[..., None] * own).sum(1) for own in (data, table)))


def _pairs(signal: Array, noise: Array) -> list[tuple[float, float]]:
    return [(float(a), float(b)) for a, b in zip(signal, noise, strict=True)]


def _run(sampler: str, process: str, eta: float, variant: Conventions) -> SamplerRun:
    method = METHODS[sampler]
    stated: Conventions = {"sampler": sampler, "prediction": _PREDICTIONS[process]}
    stated |= {key: next(iter(values)) for key, values in method.variants.items()}
    stated |= {"ending": "full"} if method.endings else {}
    stated |= {"sigma_data": DEFAULTS["sigma_data"]} if process == "edm" else {}
    stated |= variant
    path = _Path(process, DEFAULTS | stated, eta)
    listed, (signal, noise) = (path.level(np.array(x)) for x in (path.listed(), path.visited()[:-1]))
    # The best output for normal data, rounded so that every dtype holds it.
    of_x0, of_epsilon = predictions.parts(Level(signal, noise), path.conventions)
    carried = signal * np.resize(_VARIANCES, len(signal))
    gains = exact_in_all((of_x0 * carried + of_epsilon * noise) / (signal * carried + noise * noise))
    start, draws = exact_in_all(noise[0] * _draw(0)), np.array([_draw(i + 1) for i in range(len(gains))])
    words = [f"{key}-{value}" for key, value in variant.items()] + [f"eta-{eta:g}"] * bool(eta)
    return SamplerRun(
        id="/".join(["sampler", sampler, process, *words]),
        process=process,
        schedule=_TABLE if path.on_steps else None,
        steps=path.steps if path.on_steps else None,
        levels=_pairs(*listed),
        eta=float(eta),
        conventions=stated,
        calls=_pairs(signal, noise),
        gains=gains.tolist(),
        noise=draws.tolist(),
        states=Values.of(_states(path, start, gains, draws)),
    )


def runs() -> Iterator[SamplerRun]:
    for sampler, processes, eta, variant in _RUNS:
        yield from (_run(sampler, process, eta, variant) for process in processes.split())


def _list(spacing: str, count: int, levels: Array, **parameters: float) -> LevelList:
    """Ten digits hide how a platform rounds a power."""
    name = "/".join(["levels", spacing, *(f"{key}-{x:g}" for key, x in parameters.items()), f"{count}-steps"])
    return LevelList(name, spacing, count, parameters, [float(f"{x:.10g}") for x in levels])


def lists() -> Iterator[LevelList]:
    for count in (1, 2, 7, 20):
        for top, bottom in ((80.0, 0.002), (14.625, 0.03125)):
            ends = {"top": top, "bottom": bottom}
            for rho in (7.0, 3.0):
                yield _list("karras", count, level_lists.karras(top, bottom, count, rho), **ends, rho=rho)
            yield _list("exponential", count, level_lists.exponential(top, bottom, count), **ends)
            yield _list("beta", count, level_lists.beta(top, bottom, count), **ends)
        for shift in (1.0, 3.0, 16.0):
            grid = level_lists.grids(count, shift)[0]
            yield _list("shifted", count, level_lists.shifted(grid, shift), shift=shift)
            if count > 1:
                stretched = level_lists.shifted(grid, shift, 0.02)
                yield _list("shifted", count, stretched, shift=shift, shift_terminal=0.02)
