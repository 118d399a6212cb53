"""Times a user's subject: its own `sample`, or else a loop over its step."""

import inspect
from typing import Any

import numpy as np

from alphabar.backends import get_backend, to_numpy
from alphabar.backends.adapters.base import Array, Function
from alphabar.bench import peers
from alphabar.bench.denoisers import denoiser
from alphabar.bench.jobs import Job
from alphabar.bench.workloads import Workload
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.subjects import targets
from alphabar.conformance.subjects.describe import constructor_arguments, describe


def build(w: Workload) -> Job:
    """Raises NotImplementedError if the subject has no way to do this job."""
    kinds = targets.resolve(w.backend).subjects
    if len(kinds) != 1:
        raise CannotRun(f"{w.backend} is {len(kinds)} subjects; name one, as in file.py:Class")
    # On the schedule of the visited levels alone, any subject takes as many steps as the other rows.
    levels = np.cumprod(1 - peers.BETAS)[peers.labels(w.steps)[::-1]]
    betas = 1 - levels / np.append(1.0, levels[:-1])
    subject = kinds[0]
    device = targets.device_name(get_backend(getattr(subject, "framework", "numpy"), w.device))
    given = {"betas": betas, "alpha_bars": levels, "array_dtype": w.dtype, "array_device": device}
    if inspect.isclass(subject):
        subject = subject(**{name: given[name] for name in constructor_arguments(subject)})
    about = describe(kinds[0], subject)
    if w.dtype not in about.dtypes:
        raise NotImplementedError(f"it does not declare {w.dtype}")
    if about.fixed:
        betas = to_numpy(subject.betas).astype(np.float64)
    backend = get_backend(about.framework, w.device)
    model = denoiser(w.denoiser, backend, w.dtype, w.shape, betas)
    steps, eta, step = min(w.steps, len(betas)), float(w.job == "ddpm"), f"{w.job}_step"

    def invoke(method: str, **available: Any) -> Array:
        return getattr(subject, method)(**{name: available[name] for name in about.methods[method]})

    def own_loop(model: Function) -> Array:
        return invoke("sample", model=model, shape=w.shape, steps=steps, eta=eta)

    def stepped_loop(model: Function) -> Array:
        draw, names = peers.own_generator(backend, w.dtype, w.shape, 0), about.methods[step]
        x = draw(0)
        still = 0 * x  # DDIM's noise, and a learned fraction
        for i in range(steps):
            label = steps - 1 - i + about.first_step
            t = label if about.scalar_t else backend.asarray(np.full(w.shape[0], label), "int")
            noise = draw(i + 1) if eta and "noise" in names else still
            rest = {"eta": eta, "noise": noise, "fraction": still, "steps": len(betas)}
            x = invoke(step, x_t=x, output=model(x, t), t=t, s=t - 1 if "s" in names else None, **rest)
        return x

    # A `sample` that takes no η is either kind. It counts as DDPM's unless it is declared otherwise.
    usual = about.conventions.get("sampler", "ddpm")
    if "sample" in about.methods and ("eta" in about.methods["sample"] or usual == w.job):
        loop = own_loop
        if "steps" not in about.methods["sample"]:
            steps = len(betas)
    elif step in about.methods:
        loop = stepped_loop
    else:
        raise NotImplementedError(f"it has no {step}, and no sample that takes eta")

    def error(got: Array) -> float:
        """Its values are for `alphabar check` to judge, as the loop may draw its own noise."""
        return 0.0 if tuple(got.shape) == w.shape and np.isfinite(to_numpy(got)).all() else np.inf

    return Job(backend, lambda: loop(model), error, steps)
