"""Finds the levels that a run passed through: those of its labels, or those that rounded labels stand for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..conventions import Conventions
from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..oracle.bounds import Bounded
from ..oracle.processes import Ladder, Level, Process, Schedule
from ..oracle.tables import TABLE_MARGIN
from ..plan.runs import Run
from . import laws
from .trace import Trace

# With no table, a result may keep this much noise for each unit of signal (LAW-2).
_MOST_LEFT = 0.05
_MOST_FITTED = 1000  # calls; the fit costs their cube


@dataclass(frozen=True)
class Curve:
    """How α and σ go together: (d α)^p + σ^p = 1, or α = 1 if p is 0. Flow has p = 1, and DDPM p = 2."""

    power: int
    deviation: float = 1.0

    @classmethod
    def through(cls, levels: Level, conventions: Conventions) -> Curve | None:
        """At pure noise all curves meet, and there the prediction tells."""
        flow = conventions["prediction"] in ("velocity", "negative_velocity")
        curves = [cls(1, 1 - (conventions["sigma_min"] or 0))] * flow + [
            cls(2),
            cls(1),
            cls(0),
            cls(2, conventions["sigma_data"]),
        ]
        return next((each for each in curves if np.allclose(each.at(levels.share), levels, 1e-4, 1e-5)), None)

    def at(self, share: Array) -> Level:
        signal, noise, power = 1 - share, share, self.power
        size = ((self.deviation * signal) ** power + noise**power) ** (1 / power) if power else signal
        return Level(signal / size, noise / size)


@dataclass(frozen=True, eq=False)
class Placement:
    """A run on its levels. Arrays have an entry for each call, and then one for the result."""

    trace: Trace
    conventions: Conventions
    curve: Curve | None
    table: Schedule | None
    bounded: Level
    steps: Array | None = None  # where all are levels of the table
    result_scale: float = 1.0  # α, if the result is x / α
    fitted: bool = False

    @cached_property
    def levels(self) -> Level:
        return Level(*(part.value for part in self.bounded))

    @cached_property
    def errors(self) -> Level:
        label = ROUNDOFF[self.trace.dtype]
        return Level(*(TABLE_MARGIN * (CONFORMANT * part.table + label * part.data) for part in self.bounded))

    @cached_property
    def process(self) -> tuple[Process, Array]:
        """With the index of each level in it."""
        if self.steps is not None and self.table is not None:
            return self.table, self.steps
        noisy_end = bool(self.levels.noise[-1] > 0)
        rising = joined(CLEAN, self.bounded.at(np.s_[-1 if noisy_end else -2 :: -1]))
        return Ladder("own", rising), np.arange(len(self.trace) + 1)[::-1] + noisy_end

    @cached_property
    def carried(self) -> laws.Carried:
        return laws.carried(self.trace, self.levels, self.errors, self.conventions)

    @cached_property
    def misses(self) -> Array:
        """(2, calls − 1): of the signal and the noise of each input after the first. Above 1 breaks a law."""
        return np.asarray(self.carried.misses(self.levels.at(np.s_[1:]))[:, :-1])

    @property
    def lawful(self) -> bool:
        return bool((abs(self.misses) <= 1).all())

    @property
    def end(self) -> tuple[Level, Level]:
        """The signal and the noise of the result, and how far off each may be."""
        signal, noise = self.carried.level.at(-1)
        return Level(signal, min(noise, self.carried.large_variance[-1])), self.carried.allowed.at(-1)

    @property
    def ends_well(self) -> bool:
        """On clean data, or with no more noise and no less signal than the lowest level has (LAW-2)."""
        (signal, noise), allowed = self.end
        if self.table is not None:
            lowest = self.table.level(np.array(1))
        else:
            lowest = (self.curve or Curve(1)).at(np.array(_MOST_LEFT / (1 + _MOST_LEFT)))
        least = min(lowest.signal, 1) - allowed.signal
        most_noise = (1 + 1e-3) * max(lowest.noise / lowest.signal, 0) * max(signal, 0)
        return bool(least <= signal <= 1 + allowed.signal and abs(noise) <= most_noise + allowed.noise)

    def ending(self, level: Level, step: int | None = None, result_scale: float = 1.0) -> Placement:
        steps = None if self.steps is None or step is None else np.append(self.steps[:-1], step)
        return replace(
            self, bounded=joined(self.bounded.at(np.s_[:-1]), level), steps=steps, result_scale=result_scale
        )


def _bounded(levels: Level, table: Level, data: Level | None = None) -> Level:
    data = data or Level(0.0, 0.0)
    return Level(*(Bounded(x, d + 0 * x, t + 0 * x) for x, d, t in zip(levels, data, table, strict=True)))


def joined(*parts: Level) -> Level:
    def one(numbers: tuple[Bounded, ...]) -> Bounded:
        value, data, table = (
            np.hstack([getattr(x, name) for x in numbers]) for name in ("value", "data", "table")
        )
        return Bounded(value, data, table)

    return Level(*map(one, zip(*parts, strict=True)))


CLEAN = _bounded(Level(np.ones(1), np.zeros(1)), Level(0.0, 0.0))


def _log_ratios(table: Schedule) -> Array:
    ratios: Array = (1 - table.alpha_bar[1:]).clip(1e-300) / table.alpha_bar[1:].clip(1e-30)
    return np.asarray(np.log(ratios) / 2)


def table_steps(table: Schedule, levels: Level) -> Array:
    """The fractional levels of a table, linear in log(σ / α) between its entries and beyond its ends."""
    logs, wanted = _log_ratios(table), np.log(levels.noise / levels.signal).clip(-70, 34.5)
    below = np.searchsorted(logs, wanted).clip(1, max(len(logs) - 1, 1))
    return np.asarray(below + (wanted - logs[below - 1]) / (logs[below % len(logs)] - logs[below - 1]))


def on_table(trace: Trace, conventions: Conventions, table: Schedule, steps: Array) -> Placement:
    """At these levels of a table, ending on clean data. Code interpolates between entries in several ways."""
    steps = steps.clip(1, len(table))
    low, high = np.floor(steps).astype(int), np.ceil(steps).astype(int)
    nearest = table.bounded_level(low, low)
    if (low == high).all():  # the drift that neighbours share is left out, as it cancels in any step
        bounded = _bounded(table.level(low), Level(*(part.table for part in nearest)))
        return Placement(trace, conventions, Curve(2), table, joined(bounded, CLEAN), np.append(low, 0))
    logs, way = _log_ratios(table), steps - low
    gap = logs[high - 1] - logs[low - 1]
    levels = Curve(2).at(1 / (1 + np.exp(-logs[low - 1] - way * gap)))
    levels = Level(*np.where(low == high, table.level(low), levels))
    slopes = Level(levels.signal * levels.noise**2, levels.noise * levels.signal**2)  # in log(σ / α)
    doubt = way * (1 - way) * gap**2 + 4 * CONFORMANT * steps * gap
    label = steps * gap * trace.label_roundoff / ROUNDOFF[trace.dtype]
    errors = Level(
        *(x.table_error + doubt * slope / CONFORMANT for x, slope in zip(nearest, slopes, strict=True))
    )
    bounded = _bounded(levels, errors, Level(*(label * slope for slope in slopes)))
    return Placement(trace, conventions, Curve(2), table, joined(bounded, CLEAN))


def on_function(trace: Trace, conventions: Conventions, table: Schedule | None, levels: Level) -> Placement:
    """At levels that the subject's own function gave, which its loop may have worked out in float32."""
    curve, (signal, noise) = Curve.through(levels, conventions), levels
    logs = np.nan_to_num(abs(np.log(noise / signal)), posinf=0)
    # Each comes from a label, or a logarithm, or 1 less the other.
    size = 0 if curve == Curve(0) else np.hypot(signal, noise)
    rounding = Level(*(x * (1 + logs) + size for x in levels))
    errors = Level(*(4 * x for x in rounding))
    if curve == Curve(2):  # as ᾱ from a running product of a few thousand factors
        depth = np.nan_to_num(-2 * np.log(signal), posinf=0).clip(0)
        of_alpha_bar = signal**2 * (2 + 128 * np.sqrt(depth) * (1 + depth / 8))
        errors = Level(
            *(e + of_alpha_bar / (2 * np.maximum(x, 2.0**-12)) for e, x in zip(errors, levels, strict=True))
        )
    label = Level(*(x * trace.label_roundoff / ROUNDOFF[trace.dtype] for x in rounding))
    return Placement(trace, conventions, curve, table, joined(_bounded(levels, errors, label), CLEAN))


def told_steps(trace: Trace, table: Schedule | None, first_step: int) -> Array | None:
    """The labels as levels of the table, if they are such."""
    if trace.levels is None:
        return np.asarray(trace.labels + 1 - first_step)
    if table is None or len(table) < 2 or not np.allclose(np.hypot(*trace.levels), 1, 1e-5):
        return None
    steps = np.round(table_steps(table, trace.levels)).clip(1, len(table)).astype(int)
    drift = TABLE_MARGIN * CONFORMANT * table.bounded_alpha_bar(steps, steps).table_error
    return (
        steps.astype(float)
        if (abs(trace.levels.signal**2 - table.alpha_bar[steps]) <= 4 * drift).all()
        else None
    )


def labelled(trace: Trace, conventions: Conventions, table: Schedule | None, first_step: int) -> Placement:
    steps = told_steps(trace, table, first_step)
    if steps is not None and table is not None:
        return on_table(trace, conventions, table, steps)
    assert trace.levels is not None
    return on_function(trace, conventions, table, trace.levels)


def ends(placement: Placement) -> Iterator[Placement]:
    """On clean data, or on the table's lowest level as x or as x / α."""
    declared = placement.conventions.get("declared_end")
    if declared != "first" or placement.table is None:
        yield placement.ending(CLEAN, 0)
    if declared != "one" and placement.table is not None:
        lowest = on_table(placement.trace, placement.conventions, placement.table, np.ones(1)).bounded.at(
            np.s_[:1]
        )
        yield placement.ending(lowest, 1)
        yield placement.ending(lowest, 1, float(lowest.signal.value[0]))


def _end_miss(placement: Placement) -> float:
    """A last step may leave out the noise that it would add; one from the lowest level itself can add
    none.
    """
    (signal, noise), allowed = placement.end
    wanted, scale = placement.levels.at(-1), placement.result_scale
    if wanted.noise >= placement.levels.noise[-2] and placement.trace.weights.noisy[-1]:
        return np.inf
    over = noise * scale - wanted.noise
    lenient = (
        placement.trace.weights.noisy.any()
        and not placement.trace.weights.noisy[-1]
        and noise > allowed.noise
        and wanted.noise < placement.levels.noise[-2]
    )
    misses = [
        abs(signal * scale - wanted.signal) / allowed.signal,
        (over if lenient else abs(over)) / allowed.noise,
    ]
    return float(np.nan_to_num(max(misses)))


def ended(placement: Placement) -> Placement:
    """With the end that the last step's weights show."""
    nearest = min(ends(placement), key=lambda x: max(_end_miss(x), x.result_scale != 1))  # x, if it fits
    if _end_miss(nearest) <= 1 or not placement.lawful or placement.conventions.get("declared_end"):
        return nearest
    (signal, noise), allowed = placement.end
    on_curve = (placement.curve or Curve(0)).at(Level(signal, noise).share)
    doubt = 2 * (allowed.signal + allowed.noise)
    lower = 0 < noise / signal <= (1 + doubt) * placement.levels.noise[-2] / placement.levels.signal[-2]
    fresh = placement.trace.weights.of_noise[0, -1]
    added = fresh > 0 and abs(signal - 1) <= doubt and abs(noise - fresh) <= doubt
    if (
        added  # noise on top of the sample is no level
        or not lower
        or _end_miss(nearest) == np.inf
        or min(abs(on_curve.signal - signal), abs(1 - signal)) > doubt
    ):
        return nearest
    if placement.steps is not None and placement.table is not None and len(placement.table) > 1:
        step = table_steps(placement.table, Level(signal, noise)).round().clip(1, len(placement.table))
        whole = on_table(placement.trace, placement.conventions, placement.table, step[None]).bounded.at(
            np.s_[:1]
        )
        if _end_miss(on_step := placement.ending(whole, int(step))) <= 1:
            return on_step
    return placement.ending(_bounded(Level(signal, noise), Level(*(x / CONFORMANT / 8 for x in allowed))))


def refitted(placement: Placement, late: bool = False, rounded: bool = False) -> Placement | None:
    """On the levels at which the run keeps the laws, if there are such, by Gauss and Newton's method.

    If `late`, the search starts from each call having the level of the label before it. If `rounded`, the
    levels must round to the labels: Euler's steps on flow are as lawful when all are moved alike.
    """
    trace, curve = placement.trace, placement.curve
    if curve is None or len(trace) > _MOST_FITTED or not trace.finite:
        return None
    start = np.log(placement.levels.noise / placement.levels.signal)[:-1].clip(-14, 16)
    start = np.append(start[0] + 2, start[:-1]) if late else start
    best = None
    for end in (*ends(placement), None):  # None leaves the end free
        logs, missed, errors = _descended(placement, curve, start, end)
        levels = curve.at(1 / (1 + np.exp(-logs)))
        moved = curve.at(1 / (1 + np.exp(-logs - errors)))
        found = on_function(trace, placement.conventions, placement.table, levels)
        wider = (
            x.widened(np.append(abs(a - b), 0) / CONFORMANT)
            for x, a, b in zip(found.bounded, levels, moved, strict=True)
        )
        best = ended(replace(found, bounded=Level(*wider), fitted=True))
        if rounded and not only_rounded(placement, best):
            best = None
        elif missed <= 1:
            break
    return best if best and best.lawful else None


def _descended(
    placement: Placement, curve: Curve, start: Array, end: Placement | None
) -> tuple[Array, float, Array]:
    """log(σ / α) of each call, the worst miss that is left, and the error of each logarithm."""
    count, scale = len(start), 1.0 if end is None else end.result_scale
    last = (end or placement).levels.at(-1)

    def at(logs: Array, quick: bool) -> tuple[Level, laws.Carried]:
        calls = curve.at(1 / (1 + np.exp(-logs)))
        levels = Level(*(np.insert(x, count, y / scale, -1) for x, y in zip(calls, last, strict=True)))
        errors = Level(*(16 * CONFORMANT * np.hypot(*levels) * (curve.power > 0) + 0 * x for x in levels))
        return levels.at(np.s_[..., 1:]), laws.carried(
            placement.trace, levels, errors, placement.conventions, quick
        )

    # A step reads only a few levels, so those further apart than that can be moved in one go.
    reach = placement.trace.weights.depth + 2
    steps, used = np.arange(count), np.arange(count) < count - (end is None)
    near = (steps <= steps[:, None] + 1) & (steps > steps[:, None] + 1 - reach)
    nudges = np.vstack([np.zeros(count), 1e-6 * (steps % reach == np.arange(reach)[:, None])])
    logs, left = start, np.inf
    for _ in range(16):
        wanted, found = at(logs + nudges, True)
        misses = replace(found, allowed=at(logs, False)[1].allowed).misses(wanted) * used
        slopes = (misses[1:] - misses[0])[steps % reach].transpose(1, 2, 0) / 1e-6 * near
        matrix = np.vstack([slopes.reshape(-1, count), np.eye(count)])  # the labels are a faint guide
        covariance = np.linalg.inv(matrix.T @ matrix + 1e-13 * np.diag((matrix**2).sum(0)))
        change = -covariance @ matrix.T @ np.append(misses[0], (logs - start) / 64)
        logs = (logs + change.clip(-1, 1)).clip(-16, 18)
        before, left = left, (misses[0] ** 2).sum()
        if abs(change).max() < 1e-6 or abs(left - before) < 1e-2 * left:
            break
    scatter = max(4 * np.sqrt((misses[0] ** 2).mean()), 1 / 32)
    return logs, float(abs(misses[0]).max()), np.minimum(scatter * np.sqrt(abs(covariance.diagonal())), 1)


def offsets(told: Placement, found: Placement) -> Array:
    """How far above its label each call's level is, in units of the label."""
    real, labels = found.levels.at(np.s_[:-1]), told.trace.labels
    if told.table is not None and told.curve == Curve(2) and len(told.table) > 1:
        return np.asarray(table_steps(told.table, real) - table_steps(told.table, told.levels.at(np.s_[:-1])))
    shares = told.levels.share[:-1]
    distinct, first, places = np.unique(labels, return_index=True, return_inverse=True)
    slopes = np.gradient(shares[first], distinct) if len(distinct) > 1 else shares[:1] / distinct
    return np.asarray((real.share - shares) / abs(slopes[places]))


def only_rounded(told: Placement, found: Placement) -> bool:
    """Whether the labels are the real levels, rounded or truncated to whole numbers (LEVEL-2)."""
    labels = told.trace.labels
    if (labels != np.round(labels)).any() or abs(labels).max() < 16:
        return False
    above = offsets(told, found)
    widened = replace(
        found,
        bounded=_bounded(
            Level(found.levels.signal, found.levels.noise + 2 * found.errors.noise + 2 * found.errors.signal),
            found.errors,
        ),
    )
    doubt = 0.02 + abs(offsets(told, widened) - above)
    # Between entries, code interpolates in its own way; with no table, the size of a step is a guess.
    doubt += 0.1 if told.table is not None else 0 if told.curve == Curve(1) else 3
    within = (abs(above) <= 0.5 + doubt).all() or (abs(above - 0.5) <= 0.5 + doubt).all()
    inner = above[1:-1] if len(above) > 2 else above
    if told.table is None:  # an even list may hit whole labels, and truncation then takes off one or nothing
        return bool(within)
    # Levels that are all a whole number of steps off, or nearly none, were not rounded to get the labels.
    return bool(
        within
        and (np.quantile(abs(inner - np.round(inner)), 0.75) > 0.02 or len(inner) < 6)
        and (above < 0.98).any()
    )


def _rank(trace: Trace) -> tuple[float, ...]:
    """Of a run as a witness of its levels. The least is best."""
    return len(trace) < 5, not trace.exact, abs(np.log(len(trace) / 12)), -trace.weights.depth


def place_all(
    traces: list[tuple[Run, Trace]], conventions: Conventions, has_table: bool, first_step: int
) -> list[tuple[Run, Placement]]:
    """Each run on its labels' levels; or, if those break the laws only by being rounded, on the real ones."""
    placed = [
        (run, ended(labelled(x, conventions, run.schedule if has_table else None, first_step)))
        for run, x in traces
    ]
    whole = [(run, told) for run, told in placed if (told.trace.labels == np.round(told.trace.labels)).all()]
    # The first decides whether the labels are rounded. A short run fits almost any levels.
    whole.sort(key=lambda x: _rank(x[1].trace))
    real: dict[Placement, Placement | None] = {}
    for run, told in whole:
        same = (x for x in real.values() if x and np.array_equal(x.trace.labels, told.trace.labels))
        if known := next((x for x in same if x.table is told.table), None):
            real[told] = replace(known, trace=told.trace)
        elif real and len(told.trace) > _MOST_FITTED // 8:
            real[told] = None  # shorter runs show all that it could
        elif (
            told.lawful and _end_miss(told) <= 1 and (told.trace.exact or not real)
        ) or not told.trace.finite:
            continue
        elif (run.steps < len(run.schedule) or real) and (found := refitted(told, rounded=True)):
            real[told] = found
        elif not real:
            break
    return _ended_alike([(run, found) for run, told in placed if (found := real.get(told, told))])


def _ended_alike(placed: list[tuple[Run, Placement]]) -> list[tuple[Run, Placement]]:
    """A run may be too rough to show an end that another has shown: one with its labels, or any very
    low one.
    """
    exact = {(x.table, x.trace.labels.tobytes()): x for _, x in placed[::-1] if x.trace.exact}
    for i, (run, x) in enumerate(placed):
        twin = exact.get((x.table, x.trace.labels.tobytes()))
        if twin and not x.trace.exact and not twin.ends_well:
            placed[i] = run, replace(twin, trace=x.trace)
    low = [x for _, x in placed if x.table is None and x.levels.noise[-1] > 0 and x.ends_well]
    if not low:
        return placed
    end = min(low, key=lambda each: each.errors.noise[-1]).bounded.at(np.s_[-1:])
    return [
        (run, min(x, x.ending(end), key=_end_miss) if x.levels.noise[-1] == 0 else x) for run, x in placed
    ]
