"""Turns a workload into a call to time, and a way to tell whether that call's output is right."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from alphabar.backends import Backend, Diffusion, Flow, get_backend, to_numpy
from alphabar.backends.adapters.base import Array, Floats, Function
from alphabar.bench import peers
from alphabar.bench.denoisers import denoiser
from alphabar.bench.peers import BETAS, Loop
from alphabar.bench.workloads import FLOW, LOOPS, TEXTBOOK, TOTAL_STEPS, Workload
from alphabar.conformance.dtypes import ROUNDOFF

# diffusers' defaults, so that every row of a cell computes the same thing.
_CONVENTIONS: dict[str, Any] = {
    "clip": 1.0,
    "clipped_epsilon": "kept",
    "spacing": "trailing",
    "decoder": "gaussian",
}
_STOCHASTIC = ("euler_ancestral", "dpmpp_2m_sde", "lcm")
_LINES_COMPARED = 128


class Job(NamedTuple):
    backend: Backend
    call: Callable[[], Array]
    error: Callable[[Array], float]
    """The worst error in the call's output, over what rounding allows. Above 1 does not conform."""
    steps: int
    seeded: Callable[[], Array] | None = None
    """Gives the output to judge, where the timed call draws fresh noise."""


def build(w: Workload) -> Job:
    backend = get_backend(w.backend, w.device)
    if w.job == "copy":
        return _copy(w, backend)
    return _loop(w, backend) if w.job in LOOPS else _operation(w, backend)


def _copy(w: Workload, backend: Backend) -> Job:
    x = backend.asarray(np.random.default_rng(0).random(w.shape, np.float32), w.dtype)
    # A TensorFlow tensor is immutable and so never copied: negating it moves the same bytes.
    call = {"torch": lambda: x.clone(), "tensorflow": lambda: -x}.get(backend.name, lambda: x.copy())
    return Job(backend, call, lambda got: _ratio(abs(_floats(got)), _floats(x), ROUNDOFF[w.dtype]), 1)


def _loop(w: Workload, backend: Backend) -> Job:
    model, seeded = _model(w, backend, w.dtype, w.shape), None
    if w.implementation == "alphabar":
        sample = _sampler(w, w.backend, w.dtype, w.device)
        call = functools.partial(sample, model, w.shape, compile=w.mode == "compiled")
        loop, seeded = Loop(call, lambda: _stream(w)), functools.partial(call, seed=0)
    else:
        loop = (peers.diffusers if w.implementation == "diffusers" else peers.plain)(w, backend, model)
    # Half precision rounds what the model sees and gives, and the result. diffusers' tables are float32.
    exact = w.dtype == "float64" and w.implementation == "alphabar"
    allowed = 16 * ROUNDOFF[w.dtype] + 16 * max(w.steps, 64) * (2.0**-48 if exact else ROUNDOFF["float32"])

    def error(got: Array) -> float:
        usable = tuple(got.shape) == w.shape and np.isfinite(_floats(got)).all()
        return _ratio(_lines(got), _reference(w, loop.draws()), allowed) if usable else np.inf

    return Job(backend, loop.call, error, w.steps, seeded)


def _model(w: Workload, backend: Backend, dtype: str, shape: tuple[int, ...]) -> Function:
    return denoiser(w.denoiser, backend, dtype, shape, None if w.job == FLOW else BETAS)


def _sampler(w: Workload, *place: str) -> Function:
    """`sample` on a backend, dtype and device. Of diffusers' schedulers, only DDPM's and DDIM's clip."""
    if w.job == FLOW:
        return functools.partial(Flow(peers.SHIFT, *place).sample, steps=w.steps, progress=False)
    d = Diffusion(BETAS, *place, **_CONVENTIONS if w.job in TEXTBOOK else {})
    return functools.partial(d.sample, steps=w.steps, sampler=w.job, progress=False)


def _stream(w: Workload) -> Iterator[Array]:
    """The draws of seed 0 in the last row, from eager NumPy whatever is being timed."""
    d, shape = Diffusion(BETAS, dtype="float64"), (1, *w.shape[1:])
    for draw in (0, *(t + 1 for t in peers.labels(w.steps))):
        yield d.normals(shape, 0, draw, first_row=w.shape[0] - 1)


def _reference(w: Workload, draws: Iterator[Array]) -> Floats:
    """The sample in float64 on the same noise: by the papers' loop, or else by the NumPy backend."""
    x = _lines(next(draws))
    model = _model(w, get_backend("numpy"), "float64", x.shape)
    if w.job not in TEXTBOOK:
        noise = [_lines(z) for z in draws] if w.job in _STOCHASTIC else None
        return np.asarray(_sampler(w, "numpy", "float64")(model, x.shape, x_T=x, noise=noise))
    for t, row in zip(peers.labels(w.steps), peers.textbook_table(w.job, w.steps), strict=True):
        x = peers.textbook_step(np, row, x, model(x, t), _lines(next(draws)) if w.job == "ddpm" else None)
    return x


def _lines(x: Array) -> Floats:
    """Lines along the last axis, spread over the last row. The denoisers treat each line alone."""
    lines: NDArray[Any] = to_numpy(x)[-1].reshape(-1, x.shape[-1])
    return lines[:: -(-len(lines) // _LINES_COMPARED)].astype(np.float64)


def _operation(w: Workload, backend: Backend) -> Job:
    random = np.random.default_rng(0)
    data = [backend.asarray(random.standard_normal(w.shape, np.float32), w.dtype) for _ in range(3)]
    t = random.integers(1, TOTAL_STEPS, w.shape[0])
    function = _function(w, Diffusion(BETAS, w.backend, w.dtype, w.device, **_CONVENTIONS), 0)
    function = backend.compile(function) if w.mode == "compiled" else function

    def error(got: Array) -> float:
        """Against the float64 NumPy backend, on the last row."""
        reference = _function(w, Diffusion(BETAS, dtype="float64", **_CONVENTIONS), w.shape[0] - 1)
        want = reference(*[_floats(x)[-1:] for x in data], t[-1:])
        return _ratio(_floats(got)[-1:], want, 4 * ROUNDOFF[w.dtype] + 256 * ROUNDOFF[working])

    working = "float64" if w.dtype == "float64" else "float32"
    steps = max(w.steps, 3) if w.job == "elbo" else 1
    return Job(backend, functools.partial(function, *data, backend.asarray(t, "int")), error, steps)


def _function(w: Workload, d: Diffusion, first_row: int) -> Callable[..., Any]:
    """The job as a function of three arrays and the steps."""
    if w.job == "elbo":
        model = denoiser(w.denoiser, d.backend, d.dtype, w.shape, BETAS)
        options: dict[str, Any] = {
            "steps": max(w.steps, 3),
            "seed": 0,
            "first_row": first_row,
            "progress": False,
        }
        return lambda x, y, z, t: d.elbo(model, x, **options).bits_per_dim
    functions: dict[str, Callable[..., Any]] = {
        "q_sample": lambda x, y, z, t: d.q_sample(x, t, z),
        "ddpm_step": lambda x, y, z, t: d.ddpm_step(x, y, t, noise=z),
        "ddim_step": lambda x, y, z, t: d.ddim_step(x, y, t),
        "vlb_term": lambda x, y, z, t: d.vlb_term(x, y, z, t),
    }
    return functions[w.job]


def _floats(x: Array) -> Floats:
    return to_numpy(x).astype(np.float64)


def _ratio(got: Floats, want: Floats, allowed: float) -> float:
    return float(np.nan_to_num(np.max(abs(got - want) / (allowed * (1 + abs(want)))), nan=np.inf))
