"""Makes a subject and a trace of a recorded run, and checks them as those of any loop."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..checks.loops import check_loop
from ..conventions import DEFAULTS, TABLE_PREDICTIONS, Conventions, declared
from ..dtypes import DTYPES, ROUNDOFF, Array
from ..errors import CannotRun
from ..facts import Bag, Note
from ..findings import Examined
from ..observe.loops import Ran
from ..ops import ARGUMENTS
from ..oracle.predictions import estimates, output_for
from ..oracle.processes import Level, Schedule
from ..plan.inputs import random_for
from ..plan.runs import Run
from ..plan.subject import Subject
from ..subjects.describe import description
from ..subjects.messages import Reply
from ..traces.trace import Trace
from .recording import Recording, checked

_MOST_VALUES = 2**21  # of all states together; a larger run is sampled
_FEWEST_ELEMENTS = 2048


def _dtype(*arrays: Array) -> str:
    """The coarsest type that holds one of the arrays exactly, whatever it was saved as."""
    halves = (
        name
        for name in ("bfloat16", "float16")
        if any(np.array_equal(x.astype(DTYPES[name]), x, equal_nan=True) and x.any() for x in arrays)
    )
    return next(halves, "float32")


def _levels(arrays: dict[str, Array], table: Schedule | None) -> Level:
    if table is None or "alpha" in arrays:
        return Level(*(arrays[name].astype(np.float64).clip(0) for name in ("alpha", "sigma")))
    alpha_bar = np.interp(arrays["t"].astype(np.float64), np.arange(len(table)), table.alpha_bar[1:])
    return Level(np.sqrt(alpha_bar), np.sqrt(1 - alpha_bar))


def _thresholded(x0: Array, rows: int, conventions: Conventions) -> Array:
    """A dynamic threshold ties the elements of a row together, so it is applied before any are left out."""
    x0 = x0.reshape(len(x0), rows, -1)
    bound = np.quantile(abs(x0), conventions["dynamic_quantile"], axis=2, keepdims=True)
    bound = bound.clip(1, conventions["dynamic_max"])
    return np.asarray((x0.clip(-bound, bound) / bound).reshape(len(x0), -1))


def _trace(arrays: dict[str, Array], table: Schedule | None, conventions: Conventions) -> Trace:
    count, size = len(arrays["x"]), arrays["result"].size
    states = np.concatenate([arrays["x"], arrays["result"][None]]).reshape(-1, size).astype(np.float32)
    outputs = arrays["output"].reshape(-1, size).astype(np.float32)
    draws = arrays.get("noise", states[:0]).reshape(-1, size)
    levels = _levels(arrays, table)
    columns = Level(*(part[:, None].astype(np.float32) for part in levels))
    x0 = estimates(columns, states[:-1], outputs, conventions)[0]
    dtype = _dtype(states[:-1], outputs)
    if conventions["clip"] == "dynamic":
        x0 = _thresholded(x0, len(arrays["result"]) if arrays["result"].ndim > 3 else 1, conventions)
        outputs = output_for(columns, states[:-1], x0, conventions)

    def of(elements: Array) -> Trace:
        return Trace(
            arrays["t"].astype(np.float64),
            states[:, None, elements],
            outputs[:, None, elements],
            draws[:, None, elements],
            dtype,
            levels if "alpha" in arrays else None,
            ROUNDOFF.get(arrays["t"].dtype.name, 0.0),
            estimates=x0[:, elements],
        )

    wanted = max(_MOST_VALUES // 8 // count if len(draws) else _MOST_VALUES // count, _FEWEST_ELEMENTS)
    chosen = np.sort(random_for("elements").permutation(size)[: min(wanted, 2**15)])
    sampled = of(chosen)
    if len(chosen) == size:
        return sampled
    # An element that steps otherwise than the sample joins it.
    left = sampled.weights.left_over(states, outputs, draws)
    left = np.nan_to_num(abs(left), nan=np.inf)
    worst = [each.argmax(1) for each in (left, left * (abs(x0) < 1))]
    return of(np.union1d(chosen, worst)) if sampled.exact else sampled


def _notes(trace: Trace, conventions: Conventions) -> Iterator[Note]:
    yield Note(
        f"this is one run of {len(trace)} calls in {trace.dtype}, "
        "so it says nothing of other step counts or settings"
    )
    if "prediction" not in conventions:
        yield Note("the model was taken to predict ε; if it does not, give --declare prediction=...")


def examine(recording: Recording, declare: Conventions, options: dict[str, Any]) -> Examined:
    arrays = checked(recording.arrays)
    conventions = declared(recording.conventions | declare, tuple(ARGUMENTS))
    table = Schedule("own", arrays["betas"].astype(np.float64)) if "betas" in arrays else None
    assumed = DEFAULTS | conventions
    if "alpha" not in arrays and assumed["prediction"] not in TABLE_PREDICTIONS:
        raise CannotRun(
            f"a model that predicts {assumed['prediction']} needs `alpha` and `sigma`, not `betas`"
        )
    trace = _trace(arrays, table, assumed)
    if assumed["clip"] == "dynamic":
        conventions["clip"] = None
    methods: dict[str, tuple[str, ...]] = {"sample": ("model", "shape")}
    methods |= {"noise_level": ("t",)} if trace.levels else {}
    about = description({"dtypes": [trace.dtype]}, (), methods, dict.fromkeys(methods, ()))
    target = f"target = {str(recording.path.resolve())!r}" if recording.path else ""
    about = replace(about, conventions=conventions, target=target)
    subject = Subject(**vars(about), index=0, options=options, own_schedule=table, recorded=True)
    run = Run("sample", subject.schedule("linear"), len(trace), None, trace.dtype)
    facts = Bag(tuple(check_loop("sample", subject, Bag((Ran("sample", run, trace, Reply()),)), Bag())))
    return Examined(subject, facts.plus(_notes(trace, conventions)))
