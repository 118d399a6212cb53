"""The golden vectors' format, and reading them. `generate` writes them."""

import math
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from alphabar import spec

from ..ops import OPS
from ..oracle.expect import Golden
from ..oracle.processes import Schedule
from ..oracle.schedules import Recipe
from .case import Case, Tag, key

Rows = list[list[float]]


class Values(Struct, forbid_unknown_fields=True):
    """One output, a list for each row. A null scale means that the value is not judged."""

    want: Rows
    data_scale: list[list[float | None]]
    table_scale: list[list[float | None]]

    @classmethod
    def of(cls, golden: Golden) -> Values:
        """Scales are rounded up to three digits, which keeps the files small and alike everywhere."""
        data, table = (
            [[float(f"{x * 1.005:.3g}") if math.isfinite(x) else None for x in row] for row in scale]
            for scale in (golden.data_scale, golden.table_scale)
        )
        return cls(golden.want.tolist(), data, table)

    def golden(self) -> Golden:
        data, table = (np.array(scale, dtype=float) for scale in (self.data_scale, self.table_scale))
        return Golden(np.array(self.want), *(np.where(np.isnan(x), np.inf, x) for x in (data, table)))


class Expected(Struct, forbid_unknown_fields=True):
    """The outputs under one set of conventions. Those that it leaves out make no difference."""

    conventions: dict[str, Any]
    outputs: dict[str, Values]


class Vector(Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """Rows of inputs. Levels count from 1, and 0 is clean data."""

    id: str
    purpose: str
    schedule: str
    t: list[int]
    s: list[int]
    shape: list[int]
    eta: float | None = None
    requires: dict[str, list[Any]] = {}
    inputs: dict[str, list[Any]]
    expected: list[Expected]


class VectorFile(Struct, forbid_unknown_fields=True):
    """The cases of one operation."""

    spec: str
    op: str
    requirement: str
    cases: list[Vector]


class ScheduleVector(Struct, forbid_unknown_fields=True):
    """`betas` is the input of the other vectors. With a recipe, it is also that formula's golden value."""

    id: str
    recipe: Recipe | None
    betas: Values
    alpha_bars: Values


class ScheduleFile(Struct, forbid_unknown_fields=True):
    """The schedules that the other files name."""

    spec: str
    schedules: list[ScheduleVector]


@cache
def schedules() -> dict[str, Schedule]:
    file = msgspec.json.decode((spec.VECTORS / "schedules.json").read_bytes(), type=ScheduleFile)
    return {each.id: Schedule(each.id, np.array(each.betas.want)[:, 0]) for each in file.schedules}


@cache
def golden_cases(op: str) -> list[Case]:
    file = msgspec.json.decode((spec.VECTORS / f"{op}.json").read_bytes(), type=VectorFile)
    return [_case(op, vector) for vector in file.cases]


def _case(op: str, vector: Vector) -> Case:
    inputs = {name: np.array(values) for name, values in vector.inputs.items()}
    if "variances" in inputs:
        inputs["variances"] = np.repeat(inputs["variances"][:, None, None], len(vector.t), axis=1)
    every = vector.t == list(range(1, len(schedules()[vector.schedule]) + 1)) and vector.s == [
        t - 1 for t in vector.t
    ]
    tags = [Tag.EVERY_STEP] * every + [Tag.DECODER] * (op == "vlb_term" and set(vector.t) == {1})
    return Case(
        vector.id,
        OPS[op],
        schedules()[vector.schedule],
        np.array(vector.t),
        np.array(vector.s),
        inputs,
        vector.eta,
        tuple(vector.shape),
        vector.purpose,
        vector.requires,
        tags=frozenset(tags),
        known={
            key(each.conventions): {name: values.golden() for name, values in each.outputs.items()}
            for each in vector.expected
        },
    )
