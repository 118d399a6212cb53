"""Which cases there are: the golden ones, and those that the live oracle answers."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from ..conventions import TABLE_PREDICTIONS
from ..dtypes import Array
from ..limits import EDITION
from ..ops import OPS, Op
from ..oracle.processes import Schedule
from ..oracle.schedules import STANDARD, named
from .case import Case, Tag, evenly
from .inputs import DECODER_ROWS, make_case, random_for

ETAS = (0.0, 0.5, 1.0)
# Off the grid of ETAS, and below what code may take for "nearly deterministic".
SMALL_ETA = 0.1875
_MOST_ROWS = 4096
# Beyond the usual micro-batches of 16, 32 and 64, and a multiple of none.
MANY_ROWS = 67


def _etas(op: Op) -> list[dict[str, Any]]:
    return [{"eta": eta} for eta in ETAS] if "eta" in op.others else [{}]


def _named(name: str, options: dict[str, Any]) -> str:
    return f"{name}-eta-{options['eta']:g}" if "eta" in options else name


def defined(op: Op, schedule: Schedule, t: Array, prediction: str) -> Array:
    """The rows that have an answer. ε says nothing of x_0 in pure noise, nor x_0 of ε in clean data."""
    alpha_bar = schedule.alpha_bar[t]
    sound = np.logical_and.accumulate((schedule.beta >= 0) & (schedule.beta <= 1))
    valid = sound[t] & ((alpha_bar < 1) | (t == 0))
    if "prediction" not in op.conventions:
        return np.asarray(valid)
    pure_noise = schedule.beta[t] == 1
    return np.asarray(valid & ~(pure_noise if prediction == "epsilon" else (t == 0) & (prediction == "x0")))


def _cases(op: Op, schedule: Schedule, name: str, t: Any, s: Any, purpose: str) -> Iterator[Case]:
    """Split the rows by the conventions that they need, and repeat them for each η."""
    t = np.asarray(t)
    s = t - 1 if s is None else np.asarray(s)
    if op.name == "ddim_inversion_step":
        t, s = s, t
    support = np.array([defined(op, schedule, t, prediction) for prediction in TABLE_PREDICTIONS])
    groups: list[tuple[str, Any, dict[str, list[Any]]]] = [
        ("", support.all(0), {}),
        ("-pure-noise", support[2] & ~support[0], {"prediction": ["x0", "v"]}),
        ("-from-clean", support[2] & ~support[1], {"prediction": ["epsilon", "v"]}),
    ]
    if op.name == "loss_weight":  # the ELBO's first term is the decoder, which has no such weight
        groups[0] = ("", support.all(0) & (t > 1), {})
        groups.append(("-first", support[2] & (t == 1), {"weighting": ["min_snr"]}))
    for suffix, rows, requires in groups:
        for options in _etas(op) if rows.any() else ():
            label = _named(name + suffix, options)
            if op.name != "vlb_term":
                yield make_case(
                    op.name, schedule, label, t[rows], s[rows], purpose=purpose, requires=requires, **options
                )
                continue
            for prediction in requires.get("prediction", TABLE_PREDICTIONS):
                yield make_case(
                    *(op.name, schedule, f"{label}-{prediction}", t[rows], s[rows], prediction),
                    purpose=purpose,
                    requires={"prediction": [prediction]},
                )


def _whole_schedule(op: Op, schedule: Schedule) -> Iterator[Case]:
    """The cases of the operations that take no t."""
    rows, shape = (2, (3,)) if op.name == "path_terms" else (4, (2, 2, 3))
    purpose = "wrong-prior" if op.name == "prior_term" else "dropped-telescope"
    yield make_case(op.name, schedule, "all", [len(schedule)] * rows, shape=shape, purpose=purpose)


def _decoder(schedule: Schedule) -> Iterator[Case]:
    cases = _cases(OPS["vlb_term"], schedule, "decoder", [1] * DECODER_ROWS, None, "wrong-decoder")
    return (case.tagged("", Tag.DECODER) for case in cases)


def golden_cases(op: Op) -> Iterator[Case]:
    """The cases of the golden vectors. Their ids are stable."""
    if "t" not in op.others:
        shortest = ("one-step", "two-steps", "three-steps") if op.name == "path_terms" else ()
        standard = ("linear",) if op.name == "path_terms" else STANDARD
        for name in (*shortest, "uneven", "uneven-zero-snr", *standard):
            yield from _whole_schedule(op, named(name))
        return
    first = 2 if op.name == "vlb_term" else 1
    for name in ("uneven", "uneven-zero-snr", *STANDARD):
        schedule = named(name)
        last = len(schedule)
        if name in STANDARD:
            t = [level for level in (1, 2, 10, 500, 999, 1000) if level >= first]
            yield from _cases(op, schedule, "ends", t, None, "guard-epsilon, low-precision-table, not-finite")
            pairs = [(2, 0), (34, 1), (1000, 0), (1000, 500), (1000, 980)]
        else:
            yield from _cases(op, schedule, "every-step", range(first, last + 1), None, "any wrong formula")
            pairs = [
                (t, s) for t in (2, 5, last - 1, last) for s in sorted({0, 1, t // 2, t - 2}) if s < t - 1
            ]
        if op.is_step:
            starts, ends = np.transpose(pairs)
            yield from _cases(op, schedule, "strided", starts, ends, "wrong-landing, not-finite")
        if op.name == "vlb_term" and name in ("uneven", "linear", "cosine"):
            yield from _decoder(schedule)


@lru_cache(maxsize=256)
def sweeps(
    name: str, schedule: Schedule, prediction: str, strided: bool, etas: tuple[float, ...]
) -> list[Case]:
    """Every t of a schedule, mixed within each batch: single steps and strides by turns, one for each η."""
    op = OPS[name]
    if "t" not in op.others:
        return list(_whole_schedule(op, schedule))
    random = random_for(f"{name}/{schedule.name}")
    order = random.permutation(np.arange(2 if name in ("vlb_term", "loss_weight") else 1, len(schedule) + 1))
    # Half of the strides are of the size that samplers take; the rest reach anywhere.
    stride = np.where(
        random.rand(len(order)) < 0.5, random.randint(2, 64, len(order)), random.rand(len(order)) * order
    )
    landings = {"every-step": order - 1}
    if strided:
        landings["strides"] = (order - stride.astype(int).clip(1)).clip(0)
    cases = []
    if (
        strided
        and any(etas)
        and name == "ddim_step"
        and defined(op, schedule, order.max(keepdims=True), prediction).all()
    ):
        # From almost pure noise the radicand all but vanishes; rounding takes only some below zero.
        s = np.unique(np.linspace(0, len(schedule) - 1, 32).astype(int))
        cases.append(make_case(name, schedule, "from-the-top", np.full(len(s), len(schedule)), s, eta=1.0))
    for turn, eta in enumerate(etas or [None] * len(landings)):
        label, s = list(landings.items())[turn % len(landings)]
        t, s = (s, order) if name == "ddim_inversion_step" else (order, s)
        rows = np.flatnonzero(defined(op, schedule, t, prediction))
        if label == "strides":  # the single steps have read every entry of the tables
            rows = rows[: max(len(rows) // 4, 64)]
        options: dict[str, Any] = {"shape": (2, 1, 2 if op.per_row else 4)} | (
            {} if eta is None else {"eta": eta}
        )
        options["tags"] = frozenset([Tag.EVERY_STEP] if label == "every-step" else [])
        for start in range(0, len(rows), _MOST_ROWS):
            part = rows[start : start + _MOST_ROWS]
            suffix = f"-{start // _MOST_ROWS}" if start else ""
            cases.append(
                make_case(
                    name, schedule, _named(label, options) + suffix, t[part], s[part], prediction, **options
                )
            )
    return cases


def standard_sweeps(
    name: str, schedules: list[Schedule], prediction: str, strided: bool, etas: tuple[float, ...]
) -> Iterator[Case]:
    """The η take turns, so that each sweep has one."""
    for turn, schedule in enumerate(schedules):
        yield from sweeps(
            name, schedule, prediction, strided, (etas * len(STANDARD))[turn : turn + 1 + strided]
        )


def own_schedule_ends(op: Op, schedule: Schedule) -> Iterator[Case]:
    """What the golden vectors add to the sweeps, for a schedule that they do not hold."""
    last = len(schedule)
    if op.name == "vlb_term":
        yield from _decoder(schedule)
    elif op.name == "loss_weight":
        yield from _cases(op, schedule, "ends", [1], None, "")
    elif "t" in op.others and not op.is_step:
        yield from _cases(
            op, schedule, "ends", np.unique(np.clip([1, 2, 6, 10, last // 2, last], 1, last)), None, ""
        )
    elif op.is_step:
        pairs = sorted({(t, s) for t in (1, min(2, last), last) for s in (0, 1, t // 2, t - 1) if s < t})
        starts, ends = np.transpose(pairs)
        yield from _cases(op, schedule, "ends", starts, ends, "")


def small_eta(schedule: Schedule, prediction: str, strided: bool) -> Case:
    t = evenly(np.arange(1, len(schedule) + 1), 12)
    t = t[defined(OPS["ddim_step"], schedule, t, prediction)]
    s = t // 2 if strided else t - 1
    return make_case(
        "ddim_step",
        schedule,
        _named("some-steps", {"eta": SMALL_ETA}) + "-further",
        t,
        s,
        prediction,
        eta=SMALL_ETA,
    )


def layouts(
    op: Op, schedule: Schedule, prediction: str, rank: int | None, eta: float | None
) -> Iterator[Case]:
    """Batches as long as another axis, a batch of one, and batches that share a step."""
    if not op.arrays or op.name == "path_terms":
        return
    last = len(schedule)
    mixed = np.clip([last // 2, 1, last - 1, 2], 1, last) if "t" in op.others else np.full(4, last)
    batches: dict[str, tuple[Array, tuple[int, ...], list[Tag]]] = {
        f"rank-{n}": (mixed, (*[2] * (n - 2), 4), [Tag.RANK]) for n in ((rank,) if rank else (2, 3, 4, 5))
    }
    usual = (*[1] * (rank - 2), 4) if rank else (2, 2, 4)
    batches["one-row"] = (mixed[:1], usual, [Tag.FEW_STEPS])
    if "t" in op.others:
        batches["all-first"] = (np.ones(4, int), usual, [Tag.FEW_STEPS])
        batches["all-same"] = (np.full(4, mixed[0]), usual, [])
        batches["first-row-first"] = (mixed[[1, 0, 3, 2]], usual, [])
    else:
        batches["many-rows"] = (np.full(MANY_ROWS, last), usual, [])
    for name, (t, shape, tags) in batches.items():
        t, s = (t - 1, t) if op.name == "ddim_inversion_step" else (t, t - 1)
        if (rows := defined(op, schedule, t, prediction)).any():
            case = make_case(op.name, schedule, name, t[rows], s[rows], prediction, shape=shape, eta=eta)
            newer = name in ("first-row-first", "many-rows")
            yield case.tagged("", Tag.EXACT_BATCH, *tags, edition=EDITION if newer else case.edition)
            if newer:  # the same rows apart, to tell a wrong formula from a wrong use of the batch
                yield case.rows(np.arange(len(case))[-4:]).tagged(
                    "-alone", Tag.ALONE, Tag.EXACT_BATCH, edition=EDITION
                )


def clean_first(op: Op, schedule: Schedule, prediction: str, eta: float | None) -> Case:
    """The first row lands on clean data. All rows have one noise, so it is no matter which of them draw."""
    t = np.clip([1, len(schedule) // 2, 2, len(schedule) - 1], 1, len(schedule))
    t = t[defined(op, schedule, t, prediction)]
    case = make_case(op.name, schedule, "clean-first-further", t, None, prediction, eta=eta)
    case.inputs["noise"][:] = case.inputs["noise"][:1]
    return case


def listed(
    op: Op,
    schedule: Schedule,
    prediction: str,
    lists: list[Array],
    eta: float | None,
    suffix: str = "",
    answered: bool = True,
) -> Case:
    """The steps of a subject's own timestep lists, each to land on the next.

    By default, those with an answer.
    """
    t = np.concatenate(lists)
    s = np.concatenate([np.append(levels[1:], 0) for levels in lists])
    steps = np.concatenate([np.full(len(levels), len(levels)) for levels in lists])
    if op.name == "ddim_inversion_step":
        t, s = s, t
    rows = defined(op, schedule, t, prediction) == answered
    name = "own-lists" if eta is None else f"own-lists-eta-{eta:g}"
    return make_case(
        op.name, schedule, name + suffix, t[rows], s[rows], prediction, eta=eta, steps=steps[rows]
    )
