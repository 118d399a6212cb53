"""Holds `bits_per_dim` to L_T + Σ L_{t−1} + L_0 on the inputs that it drew (ELBO-5)."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..compare.comparison import POOLED_STANDARD_ERRORS
from ..compare.fitting import Context
from ..conventions import CHOICES, NAMES, TABLE_PREDICTIONS, Conventions, combinations
from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..facts import Bag, Count, Doubt, Failure, Note, Shown
from ..observe.bound import OP, Summed
from ..ops import OPS
from ..oracle.tables import TABLE_MARGIN
from ..plan.case import Case, key
from ..plan.subject import Subject
from ..plan.training import BRIGHT, DIM
from .training import failure, stuck

_TERM = OPS["vlb_term"]
_BIT = float(np.log(2))


@dataclass(frozen=True, eq=False)
class _Terms:
    """L_T, the sum of the steps' terms and L_0, for each row of the data, in nats."""

    run: Summed
    known: dict[tuple[int, str], Array] = field(default_factory=dict)

    @cached_property
    def cases(self) -> list[tuple[Case, Array]]:
        """Each with the matrix that takes its rows to the data's. Several draws at a step are averaged."""
        run, rows = self.run, np.arange(len(self.run.x0))
        top, shape = np.full(len(rows), len(run.schedule)), run.x0.shape[1:]
        prior = Case(
            OP, OPS["prior_term"], run.schedule, top, top - 1, {"x0": run.x0}, shape=shape, certified=False
        )
        inputs = {"x0": run.x0[run.row], "x_t": run.x_t, "output": run.output}
        every = replace(prior, op=_TERM, t=run.t, s=run.t - 1, inputs=inputs, known={})
        shares = (run.row == rows[:, None]) * len(rows) / np.bincount(run.t)[run.t]
        later = [(every.rows(np.flatnonzero(part)), shares[:, part]) for part in (run.t > 1, run.t == 1)]
        return [(prior, np.eye(len(rows))), *later]

    def values(self, conventions: Conventions) -> Array:
        found = []
        for index, (case, shares) in enumerate(self.cases):
            name = index, key(case.relevant(conventions))
            if name not in self.known:
                self.known[name] = shares @ case.floats(conventions)[:, 0] if len(case) else 0 * shares.sum(1)
            found.append(self.known[name])
        return np.array(found)

    def allowed(self, conventions: Conventions) -> Array:
        """The budgets of the terms, and the rounding of a sum in any order."""
        u = ROUNDOFF[self.run.dtype]
        total = (
            4 * max(u, CONFORMANT) * np.sqrt(len(self.run.schedule)) * abs(self.values(conventions)).sum(0)
        )
        for case, shares in (each for each in self.cases if len(each[0])):
            golden = case.golden(conventions)["value"]
            budget = u * golden.data_scale + max(u, CONFORMANT) * golden.table_scale
            total = total + shares @ np.minimum(budget[:, 0], 1e30)
        return np.asarray(total)


def check_bound(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    yield from stuck(OP, seen)
    settled = Context(subject, earlier, OP).settled(_TERM.conventions)
    settled.pop("units", None)
    causes = [x for x in earlier.of(Failure, "q_sample", "q_posterior", "prior_term", "vlb_term") if x.worst]
    hidden: list[Note | None] = []
    for run in seen.of(Summed):
        yield Count(OP, run.dtype, len(run.got))
        for what in run.changed:
            yield failure(OP, run.schedule.name, run.dtype, "mutates-state", f"{OP} changes {what}")
        found = (
            list(_visits(subject, run)) or list(_levels(subject, run)) or list(_sum(subject, run, settled))
        )
        hidden.append(next((each for each in found if isinstance(each, Note)), None))
        for each in found:
            if isinstance(each, tuple):
                wrong = failure(OP, run.schedule.name, run.dtype, *each)
                yield replace(wrong, root=next(iter(causes), None))
            elif not isinstance(each, Note):
                yield each
    yield from hidden[:1] if all(hidden) else ()


def _visits(subject: Subject, run: Summed) -> Iterator[object]:
    total, rows = len(run.schedule), len(run.x0)
    visits = np.bincount(run.t, minlength=total + 1)[1:]
    missing = np.flatnonzero(visits == 0) + 1
    if len(missing) == total - 1 > 0 and len(run.t) >= 2 * rows:
        yield (
            "wrong-bound",
            f"{OP} never advances t: every call of the model is at step {subject.step(run.t[0])}",
        )
    elif (
        0 < len(missing) <= 2
        and len(missing) < total / 2
        and np.ptp(visits[visits > 0]) <= rows * (len(missing) == 1)
    ):
        steps = " or ".join(str(subject.step(t)) for t in missing)
        yield "wrong-bound", f"{OP} never calls the model at step {steps}, so the sum lacks a term"
    elif len(missing) or (visits % rows).any():
        yield Doubt(
            OP,
            f"{OP} takes each row through {(visits >= rows).sum()} of the {total} steps. "
            "If it estimates the sum from some of them, have it take all",
        )


def _levels(subject: Subject, run: Summed) -> Iterator[object]:
    """Each step by itself, since one draw may serve them all, or all the rows."""
    level = run.schedule.bounded_level(run.t[:, None], 0 * run.t[:, None])
    low, high = subject.assumed(OP)["data_range"]
    u = max(ROUNDOFF[run.dtype], CONFORMANT)

    def excess(x0: Array) -> tuple[Array, Array]:
        z = (run.x_t - level.signal.value * x0[run.row]) / level.noise.value
        first, second = (z[run.row == row].ravel() for row in (DIM, BRIGHT))
        sharing = len(x0) if np.allclose(first, second, atol=0.1) else 1
        visits = np.bincount(run.t)[1:]
        square = np.bincount(run.t, (z**2).mean(1))[1:] / visits
        slack = TABLE_MARGIN * u * (4 * abs(x0).max() + level.noise.table_error) / level.noise.value
        spread = np.sqrt(2 * sharing / (9 * visits * z.shape[1]))  # the cube root of a χ² is close to normal
        allowed = POOLED_STANDARD_ERRORS * spread + spread**2 + np.bincount(run.t, slack[:, 0])[1:] / visits
        return abs(np.cbrt(square) - 1) / allowed, np.sqrt(square)

    ratio, size = excess(run.x0)
    if ratio.max() <= 1:
        return
    text = (
        f"where {OP} tells the model step {subject.step(ratio.argmax() + 1)}, its input lies "
        f"{size[ratio.argmax()]:.3g} times as far from √ᾱ x_0 as the noise of that step would take it"
    )
    if any(excess(x0)[0].max() <= 1 for x0 in (2 * (run.x0 - low) / (high - low) - 1, 2 * run.x0 - 1)):
        yield Doubt(OP, f"{text}. It rescales the data: hand it x0 as the model is to see it")
    else:
        yield "wrong-label", text


def _slips(
    run: Summed, conventions: Conventions
) -> Iterator[tuple[str, str, Conventions, tuple[float, ...]]]:
    """Each with the conventions that it follows, and its weights of the three parts."""
    total, whole = len(run.schedule), (1.0, 1.0, 1.0)
    yield "wrong-prior", "L_T is left out", {}, (0, 1, 1)
    yield "wrong-prior", "L_T is counted twice", {}, (2, 1, 1)
    yield "wrong-prior", "L_T is subtracted", {}, (-1, 1, 1)
    yield "wrong-decoder", "L_0 is left out", {}, (1, 1, 0)
    yield "wrong-decoder", "L_0 has the wrong sign", {}, (1, 1, -1)
    yield "wrong-bound", f"it is in nats. If that is meant, declare {{'{OP}.units': 'nats'}}", {}, (_BIT,) * 3
    yield "wrong-prior", "L_T is in nats", {}, (_BIT, 1, 1)
    yield "wrong-bound", "it is multiplied by log 2, not divided", {}, (_BIT**2,) * 3
    yield "wrong-bound", "it has the wrong sign", {}, (-1, -1, -1)
    yield "wrong-bound", "the steps are averaged, not summed", {}, (1, 1 / total, 1 / total)
    yield "wrong-bound", "it is a sum over dimensions, not a mean", {}, (run.x0.shape[1],) * 3
    changes: list[tuple[str, str, Conventions]] = [
        ("wrong-decoder", "the decoder is a normal density", {"decoder": "gaussian"}),
        *(
            ("wrong-decoder", f"the decoder's bins are those of data in {each}", {"data_range": each})
            for each in ([-1.0, 1.0], [0.0, 1.0], [-0.5, 0.5], [0.0, 255.0])
        ),
        *(
            ("prediction-mixup", f"the output is read as {NAMES[x]}", {"prediction": x})
            for x in TABLE_PREDICTIONS
        ),
    ]
    for diagnosis, text, change in changes:
        if conventions | change != conventions:
            yield diagnosis, f"{text}. If that is meant, declare {change}", change, whole


def _sum(subject: Subject, run: Summed, settled: Conventions) -> Iterator[object]:
    terms, start = _Terms(run), subject.assumed(OP) | {"variance": "beta_tilde"} | settled | {"units": "nats"}
    options = {
        "variance": ("beta_tilde", "beta"),
        "elbo_clip": (None, 1.0, start["data_range"], start["clip"]),
    }
    options |= {name: CHOICES[name] for name in ("decoder_variance", "cdf")} | {"bin_floor": (None, 1e-12)}
    choices = [start | x for x in combinations({k: x for k, x in options.items() if k not in settled})]
    # Its name says bits. A `units` that is not scoped to it may be meant for the single terms alone.
    scoped = subject.conventions.get(f"{OP}.units")
    units = [scoped] if scoped else list(dict.fromkeys(["bits", subject.conventions.get("units", "bits")]))
    nats = {each: run.got * (_BIT if each == "bits" else 1) for each in units}

    def nearest(change: Conventions, weights: tuple[float, ...]) -> tuple[float, Conventions, str]:
        def distance(conventions: Conventions, unit: str) -> float:
            want = weights @ terms.values(conventions)
            return float(np.nan_to_num(abs(nats[unit] - want) / (abs(want) + 1e-3), nan=1e9).sum())

        found = ((distance(each | change, unit), each | change, unit) for unit in units for each in choices)
        return min(found, key=lambda each: each[0])

    def fits(conventions: Conventions, unit: str, weights: tuple[float, ...]) -> bool:
        error = abs(nats[unit] - weights @ terms.values(conventions))
        return bool((error <= max(np.abs(weights)) * terms.allowed(conventions)).all())

    _, best, unit = nearest({}, (1, 1, 1))
    if not np.isfinite(run.got).all():
        yield "not-finite", f"{OP} is {run.got[~np.isfinite(run.got)][0]} on the {run.schedule.name} schedule"
    elif fits(best, unit, (1, 1, 1)):
        yield from _prior(terms, best, nats[unit])
        used = terms.cases[2][0].relevant(best) | {"data_range": best["data_range"]}
        # Its decoder stays too near the data to show a floor.
        yield Shown(OP, {k: x for k, x in used.items() if k != "units" and (x or k != "bin_floor")})
        yield Shown(OP, {"units": unit} if "units" in subject.declared(OP) else {})
    else:
        slips = [
            (*nearest(change, w), w, diagnosis, text) for diagnosis, text, change, w in _slips(run, start)
        ]
        _, conventions, its_unit, weights, diagnosis, why = min(slips, key=lambda each: each[0])
        if named := fits(conventions, its_unit, weights):
            best = conventions | {name: start[name] for name in ("decoder", "data_range", "prediction")}
        elif width := _bin_width(terms, choices, nats[unit], terms.allowed(best)[DIM]):
            diagnosis, why = (
                "wrong-decoder",
                f"the bins are {width:g} times as wide as those of data in {best['data_range']}",
            )
        want = terms.values(best).sum(0) / (_BIT if unit == "bits" else 1)
        row = int((abs(run.got - want) / terms.allowed(best)).argmax())
        text = (
            f"on the {run.schedule.name} schedule {OP} is {run.got[row]:.6g}, where L_T + Σ L_{{t−1}} + L_0 "
            f"on the inputs that it drew is {want[row]:.6g}"
        )
        yield (diagnosis, f"{text}: {why}") if named or width else ("wrong-bound", text)


def _bin_width(terms: _Terms, choices: list[Conventions], nats: Array, allowed: float) -> float | None:
    """From the row that is far from the outer bins, whatever the code takes those to be."""
    low, high = choices[0]["data_range"]
    for width in (1, 0.5, 2):
        half = width * (high - low) / 2
        other = {"data_range": [(low + high) / 2 - half, (low + high) / 2 + half]}
        if any(abs(nats[DIM] - terms.values(each | other)[:, DIM].sum()) <= allowed for each in choices):
            return None if width == 1 else width
    return None


def _prior(terms: _Terms, conventions: Conventions, nats: Array) -> Iterator[object]:
    """On a usual schedule L_T is far below the budget of the sum.

    But the two perfectly predicted rows share the rounding of all else, so their difference shows it.
    """
    values, u = terms.values(conventions), max(ROUNDOFF[terms.run.dtype], CONFORMANT)
    if (values[0] > 2 * terms.allowed(conventions)).any():
        return
    prior, steps, decoder = values[:, BRIGHT] - values[:, DIM]
    got = nats[BRIGHT] - nats[DIM] - steps - decoder
    # A bin's edge is rounded at the size of the data, which is 128 times its width.
    visible = prior > u * (128 + 16 * abs(nats[DIM])) and terms.run.x0.shape[1] >= 32
    if visible and abs(got) < prior / 4:
        yield (
            "wrong-prior",
            f"{OP} leaves out L_T: two rows that differ in L_T alone, by {prior:.2g} nats, "
            f"get bounds that differ by {got:.2g}",
        )
    elif not visible or abs(got - prior) > prior / 2:
        yield Note(
            f"L_T is at most {values[0].max():.2g} nats on this schedule, too little to see whether "
            f"{OP} has it. A constructor that takes `betas` gets a schedule on which it shows"
        )
