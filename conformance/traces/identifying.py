"""Finds the method, and the variant of it, that a sampler's runs are nearest to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..compare.comparison import STANDARD_ERRORS, Answers, compare
from ..conventions import DEFAULTS, TABLE_PREDICTIONS, Conventions, combinations
from ..dtypes import ROUNDOFF, Array
from ..methods import METHODS
from ..methods.method import ENDINGS, Method
from ..plan.case import SMALL_COLUMNS, Tag, evenly
from ..plan.runs import Run
from . import steps
from .placing import Curve, Placement

_MOST_STEPS = 40  # of a run, for ranking
_ROUGH = 0.02  # how far off a rough estimate of η may be


@dataclass(frozen=True)
class Reading:
    """A variant of a method. `eta` is what a loop that is not told η has; None if each run must show it."""

    method: Method
    variant: Conventions
    eta: float | None

    @property
    def conventions(self) -> Conventions:
        return {"sampler": self.method.name} | self.variant

    @property
    def takes_eta(self) -> bool:
        return self.variant.get("renewal") == "ancestral" or (self.method.noisy and self.method.name != "lcm")

    def eta_when(self, told: float | None) -> float | None:
        """In a run that was told this η, or none."""
        return told if told is not None and self.takes_eta else self.eta

    def of(self, found: Answers, given: Conventions) -> Answers:
        """A run's answers, with the η and the ending that fit it best."""
        conventions, eta = DEFAULTS | given | self.conventions, self.eta_when(found.case.eta)
        ending = given.get("ending", "full")
        found = steps.under(found, _strength(found, conventions) if eta is None else eta, ending)
        assert found.case.past is not None
        last = np.flatnonzero(found.case.past.remaining < 4)
        if not self.method.endings or "ending" in given or not len(last):
            return found
        misfits = {
            each: misfit(steps.under(found.rows(last), found.case.eta, each), conventions) for each in ENDINGS
        }
        return steps.under(found, found.case.eta, min(misfits, key=lambda each: round(misfits[each], 3)))


def misfit(found: Answers, conventions: Conventions) -> float:
    """The one residual by which readings are ranked, on the columns that no clipping reaches."""
    count = SMALL_COLUMNS if found.standard_error is None else 2 * SMALL_COLUMNS + 1
    case, got = found.case.first_columns(count), found.got[:, :count]
    want = case.floats(conventions | {"clip": None, "final_clip": None})
    size = (abs(got) + abs(case.inputs["x_t"])).max(1, keepdims=True)
    allowed = (2e-5 + 16 * ROUNDOFF[found.dtype]) * size
    if found.standard_error is not None:
        allowed = allowed + STANDARD_ERRORS / 2 * found.standard_error[:, :count]
    ratios = np.where(np.isfinite(got), np.nan_to_num(abs(want - got) / allowed, nan=1e3), 0)
    return float(np.log(ratios.clip(1, 1e5)).sum())


def _strength(found: Answers, conventions: Conventions) -> float:
    """The η, or churn's γ, that the steps have.

    Their noise rises with either, so bisection finds it. Beside a large state the noise is read only roughly,
    so where the draws are known, the whole steps refine it.
    """
    assert found.case.past is not None
    rows = evenly(np.flatnonzero((found.case.past.added > 0) & (found.case.s > 0)), _MOST_STEPS)
    if not len(rows):
        return 0.0
    found = steps.under(found.rows(rows), 0.0, "full")
    case, conventions = (
        found.case.first_columns(SMALL_COLUMNS),
        conventions | {"clip": None, "final_clip": None},
    )
    unit = case.given(**{name: 0 * x + (name == "noise") for name, x in case.inputs.items()})
    assert case.past is not None
    added = case.past.added / conventions["noise_scale"]

    def excess(eta: float) -> Array:
        return np.asarray(replace(unit, eta=eta).floats(conventions)[:, 0] - added)

    def left_over(eta: float) -> Array:
        got = found.got[:, :SMALL_COLUMNS]
        size = (abs(got) + abs(case.inputs["x_t"])).max(1, keepdims=True)
        return np.ravel((replace(case, eta=eta).floats(conventions) - got) / size)

    low, high = 0.0, 4.0
    for _ in range(26):
        eta = (low + high) / 2
        low, high = (low, eta) if not np.median(excess(eta)) < 0 else (eta, high)
    eta, doubt = high, _ROUGH * high
    if found.standard_error is None:
        fitted, error = _least_squares(left_over, high)
        eta, error = (fitted, error) if abs(fitted - high) + error <= doubt else (high, 0.0)
        doubt = error + (2e-6 + 4 * ROUNDOFF[found.dtype]) * eta
    # A short decimal is taken where the steps cannot tell it from the estimate.
    least = abs(excess(high)).sum()
    shorter = (round(eta, digits) for digits in range(1, 5))
    return next((x for x in shorter if abs(x - eta) <= doubt or abs(excess(x)).sum() <= least), eta)


def _least_squares(left_over: Callable[[float], Array], near: float) -> tuple[float, float]:
    """One Gauss–Newton step, and how far what is still left over could move its result."""
    left = left_over(near)
    slope = (left - left_over(near * (1 - 1e-5))) / (near * 1e-5)
    move = -(slope @ left) / (slope @ slope)
    return float(near + move), float(np.linalg.norm(left + move * slope) / np.linalg.norm(slope))


def _methods(placements: list[Placement], given: Conventions) -> list[Method]:
    """Those that can be meant: the declared one, or all that are defined on these levels.

    Where a run stops short, its last level is only an estimate, and so has no say.
    """
    on_alpha_bar = given.get("prediction", "epsilon") in TABLE_PREDICTIONS and all(
        each.curve == Curve(2)
        and (each.steps is not None or each.levels.noise[-1] == 0 or not each.ends_well)
        for each in placements
    )
    names = [given["sampler"]] if "sampler" in given else list(METHODS)
    names = ["euler"] if given.get("sampler") == "custom" else names  # no method binds it
    if not on_alpha_bar:
        names = [other for name in names for other in METHODS[name].otherwise or [name]]
    on_steps = all(each.steps is not None for each in placements)
    return [METHODS[name] for name in dict.fromkeys(names) if on_steps or name != "tcd" or len(names) == 1]


def _readings(methods: list[Method], given: Conventions, noisy: bool) -> Iterator[Reading]:
    for method in methods:
        options = {
            key: tuple([given[key]] if given.get(key, ...) in values else values)
            for key, values in method.variants.items()
        }
        for variant in combinations(options):
            renewal = variant.get("renewal")
            if (renewal and not method.noisy and not noisy) or (renewal and variant.get("clock") == "sigma"):
                continue
            if not noisy and method.noisy and len(methods) > 2 and method.name not in ("ddpm", "ddim"):
                continue
            etas: list[float | None] = [1.0 if method.noisy or renewal else 0.0]
            if method.name == "ddim":
                etas = [float(noisy)]
            if noisy and (method.noisy or renewal) and method.name not in ("ddpm", "lcm"):
                etas = [None] if renewal == "churn" or method.name == "tcd" else [*etas, None]
            yield from (Reading(method, variant, eta) for eta in etas)


def identify(placed: list[tuple[Run, Placement]], given: Conventions) -> Reading:
    """`given` holds the conventions that are declared, or that the subject's other methods have shown."""
    leads: dict[float | None, tuple[Run, Placement]] = {}
    for run, each in sorted(
        placed,
        key=lambda x: (
            not x[1].trace.finite,
            len(x[1].trace) < 6,
            not x[1].trace.exact,
            x[0].real,
            Tag.LARGE_TARGETS in x[0].tags,
        ),
    ):
        leads.setdefault(run.eta, (run, each))
    placements = [each for _, each in leads.values()]
    methods = _methods([each for _, each in placed], given)
    witnesses = [x for x in placements if x.trace.exact] or placements
    deep = any(x.trace.weights.depth > 1 for x in [*witnesses, *(x for _, x in placed if x.trace.exact)])
    told = None not in leads
    if len(methods) > 2 and not deep:  # a first-order loop that is told η must heed it
        methods = [
            each for each in methods if not each.depth and (not told or (each.noisy and each.name != "lcm"))
        ]
    methods.sort(key=lambda each: told and each.name != "ddim")
    noisy = any(each.trace.weights.noisy[:-1].any() for _, each in placed)
    probes = []
    for run, placement in list(leads.values())[:3]:
        count = len(placement.trace)
        chosen = np.isin(
            np.arange(count), [*range(16), *evenly(np.arange(count), 20), *range(count - 4, count)]
        )
        probes.append(steps.answers(run, placement, 0, max(each.depth for each in methods), chosen))
    probes = [probe for probe in probes if len(probe.case)]
    readings = list(_readings(methods, given, noisy))
    readings = [each for each in readings if not (told and each.takes_eta and each.eta is None)] or readings
    if not all(each.lawful for each in placements):  # no η can mend that
        readings = [each for each in readings if each.eta is not None] or readings
    if told and noisy:
        readings = [each for each in readings if each.takes_eta] or readings
    scored: list[tuple[float, Reading]] = []
    # Those whose η must be fitted cost most, and are tried last.
    for reading in sorted(readings, key=lambda each: each.eta is None):
        conventions = DEFAULTS | given | reading.conventions
        read = [reading.of(probe, given) for probe in probes]
        score = sum(misfit(each, conventions) for each in read)
        lowest = min((each for each, _ in scored), default=np.inf)
        close = score <= lowest + 1 and (
            score < 0.5 * sum(len(each.case) for each in read) or reading.eta is None
        )
        if close and all(compare(each, conventions | {"final_clip": None}).passes for each in read):
            return reading
        # A fault is told best in DDPM's own terms, and a free η would soak up part of any.
        scored.append(
            (score * (1 if reading.method.otherwise else 1.5) * (2 if reading.eta is None else 1), reading)
        )
    return min(scored, key=lambda pair: round(pair[0], 2))[1]
