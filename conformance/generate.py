"""Writes spec/vectors and spec/schemas from the oracle: python -m alphabar.conformance.generate"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from alphabar import spec

from .baselines.baseline import Baseline
from .conventions import DEFAULTS, TABLE_PREDICTIONS, Conventions
from .dtypes import Array
from .files import write_atomically
from .ops import OPS, TABLES
from .oracle import schedules, spacings
from .plan import cases, sampler_vectors, stream_vectors
from .plan.case import Case, key
from .plan.inputs import make_case
from .plan.vectors import Expected, ScheduleFile, ScheduleVector, Values, Vector, VectorFile
from .reports.report import Report

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_CLIPS: list[Conventions] = [{"clip": 1.0}, {"clip": "dynamic", "dynamic_max": 8.0}]
_VARIANCES: list[Conventions] = [{"variance": name} for name in ("beta", "learned_range", "learned")]
_DDIM: list[Conventions] = [*_CLIPS, {"clip": 1.0, "clipped_epsilon": "kept"}, {"final_alpha_bar": "first"}]
_DECODERS: list[Conventions] = [
    {"decoder": "gaussian"},
    {"decoder_variance": "beta_1"},
    {"decoder_variance": "floor", "bin_floor": 1e-12},
    {"cdf": "tanh"},
    {"bin_floor": 1e-12},
    {"cdf": "tanh", "bin_floor": 1e-12, "units": "bits", "variance": "learned_range", "elbo_clip": 1.0},
]
# Besides the defaults, each of these is stored with each prediction type.
_VARIANTS: dict[str, list[Conventions]] = {
    "q_posterior": [{"first_variance": "beta_tilde_2"}, {"first_variance": "beta_1"}],
    "ddpm_step": [*_VARIANCES, *_CLIPS],
    "ddim_step": [*_DDIM, {"eta": "variance"}],
    "ddim_inversion_step": [{"final_alpha_bar": "first"}],
    "prior_term": [{"units": "bits"}],
    "vlb_term": [*_VARIANCES, {"elbo_clip": 1.0}, {"units": "bits"}, *_DECODERS],
    "loss_weight": [{"variance": "beta"}, {"weighting": "min_snr"}],
}


class TimestepList(msgspec.Struct, forbid_unknown_fields=True):
    """Levels count from 1. They are null where the spacing repeats a step or leaves the range."""

    id: str
    spacing: str
    offset: int
    total: int
    count: int
    levels: list[int] | None


class TimestepFile(msgspec.Struct, forbid_unknown_fields=True):
    """The named spacings."""

    spec: str
    lists: list[TimestepList]


def _conventions(case: Case) -> Iterator[Conventions]:
    """The standard schedules hold the defaults; the short ones, where faults show best, every variant."""
    every = case.schedule.name in schedules.SHORT or case.op.per_row
    seen = set()
    for prediction in TABLE_PREDICTIONS:
        for variant in [{}, *(_VARIANTS.get(case.op.name, []) if every else [])]:
            conventions = DEFAULTS | variant | {"prediction": prediction}
            name = key(case.relevant(conventions))
            if name not in seen and all(conventions[k] in allowed for k, allowed in case.requires.items()):
                seen.add(name)
                yield conventions


def _vector(case: Case) -> Vector:
    inputs: dict[str, Array] = {
        name: x[:, 0, 0] if name == "variances" else x for name, x in case.inputs.items()
    }
    return Vector(
        id=case.id,
        purpose=case.purpose,
        schedule=case.schedule.name,
        t=case.t.tolist(),
        s=case.s.tolist(),
        shape=list(case.shape),
        eta=case.eta,
        requires=case.requires,
        inputs={name: x.tolist() for name, x in inputs.items()},
        expected=[
            Expected(case.relevant(each), {name: Values.of(x) for name, x in case.golden(each).items()})
            for each in _conventions(case)
        ],
    )


def _schedule(name: str, recipe: schedules.Recipe | None, total: int = 1000) -> ScheduleVector:
    if recipe is None:
        schedule = schedules.named(name)
    else:
        golden = schedules.golden_betas(recipe, total)
        schedule = replace(schedules.named("uneven"), name=name, betas=golden.want[:, 0])
    levels = np.arange(1, len(schedule) + 1)
    betas, alpha_bars = (make_case(op, schedule, "all", levels).golden(DEFAULTS)["value"] for op in TABLES)
    return ScheduleVector(name, recipe, Values.of(betas if recipe is None else golden), Values.of(alpha_bars))


def _timestep_lists() -> Iterator[TimestepList]:
    for spacing in spacings.SPACINGS[:4]:
        for offset in (0, 1) if spacing.spacing in ("leading", "quadratic") else (0,):
            for total, count in [(12, 5), (12, 12), *((1000, n) for n in (1, 2, 7, 30, 50, 61, 1000))]:
                levels = replace(spacing, offset=offset).levels(total, count)
                valid = None if spacings.flaw(levels, total, count) else levels.tolist()
                name = f"timesteps/{spacing.spacing}-offset-{offset}/{count}-of-{total}"
                yield TimestepList(name, spacing.spacing, offset, total, count, valid)


def files() -> dict[str, bytes]:
    """Every generated file, by its path under spec/."""
    others = {"sigmoid-alpha-bar": schedules.Recipe("sigmoid_alpha_bar", span=3.0, max_beta=0.999)}
    recipes = dict.fromkeys(schedules.SHORT) | schedules.STANDARD | others
    vectors: dict[str, Any] = {
        op.name: VectorFile(spec.VERSION, op.name, op.requirement, list(map(_vector, cases.golden_cases(op))))
        for op in OPS.values()
        if op.name not in TABLES
    }
    vectors["schedules"] = ScheduleFile(spec.VERSION, [_schedule(*item) for item in recipes.items()])
    vectors["timesteps"] = TimestepFile(spec.VERSION, list(_timestep_lists()))
    vectors["stream"] = stream_vectors.StreamFile(spec.VERSION, list(stream_vectors.draws()))
    vectors["trajectories"] = stream_vectors.TrajectoryFile(spec.VERSION, list(stream_vectors.trajectories()))
    vectors["samplers"] = sampler_vectors.SamplerFile(spec.VERSION, list(sampler_vectors.runs()))
    vectors["levels"] = sampler_vectors.LevelFile(spec.VERSION, list(sampler_vectors.lists()))
    kinds = {
        "samplers": sampler_vectors.SamplerFile,
        "levels": sampler_vectors.LevelFile,
        "stream": stream_vectors.StreamFile,
        "trajectories": stream_vectors.TrajectoryFile,
        "baseline": Baseline,
    }
    kinds |= {"operation": VectorFile, "schedules": ScheduleFile, "timesteps": TimestepFile, "report": Report}
    schemas = {
        name: msgspec.json.encode(_DIALECT | msgspec.json.schema(kind)) for name, kind in kinds.items()
    }
    return {f"vectors/{name}.json": msgspec.json.encode(x) + b"\n" for name, x in vectors.items()} | {
        f"schemas/{name}.schema.json": msgspec.json.format(x, indent=1) + b"\n" for name, x in schemas.items()
    }


if __name__ == "__main__":
    for path, content in files().items():
        write_atomically(spec.ROOT / path, content)
