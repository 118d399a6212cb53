"""Which runs of a loop there are, and the numbers that go into them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..dtypes import Array, exact_in_all
from ..oracle.processes import Schedule
from . import counts
from .case import SMALL_COLUMNS, Tag
from .cases import MANY_ROWS, SMALL_ETA
from .inputs import random_for
from .subject import Subject

# A batch is read as pairs of rows. In the first nothing is large enough to be clipped; the second has
# all sizes.
# Elements a multiple of TARGETS apart share an x̂_0, and those a multiple of PERIOD apart their draws too.
TARGETS, PERIOD = 12, 48
_MODEST = np.array([0.4, 0.1, 0.3, 0.2, 0.45, 0.15, 0.35, 0.25, 0.05, 0.42, 0.22, 0.32])
_MIXED = np.array([0.4, 0.1, 0.3, 0.2, 0.25, -0.5, 0.75, -0.9, 0.6, 0.0, 4.0, -9.0])
_LARGE = np.array([0.4, 0.1, 0.3, 0.2, 0.25, -0.5, -48, 96, 256, 256, 192, -192])
# Both are primes, and more than any method looks back.
_DRAWS, _TURNS = 17, 19
_TURN = random_for("targets").uniform(0.25, 1, (_TURNS, TARGETS))
_SMALL = np.array([np.ones(PERIOD, bool), np.arange(PERIOD) % TARGETS < SMALL_COLUMNS])
_STRENGTHS = (0.75, 0.44, 1.0)  # the second makes half a step of many N
_LONG = 2000  # a run of more steps gets the fewest elements


@dataclass(frozen=True, eq=False)
class Run:
    op: str
    schedule: Schedule
    steps: int
    eta: float | None
    dtype: str = "float32"
    tags: frozenset[Tag] = frozenset()
    pairs: int = 1  # of rows
    volume: int = 0  # with real draws: how many numbers all its states may hold
    stop_after: int | None = None  # this many calls of the model
    strength: float | None = None

    @property
    def real(self) -> bool:
        return Tag.REAL_DRAWS in self.tags

    @property
    def id(self) -> str:
        words = [f"{self.steps}-steps", *([] if self.eta is None else [f"eta-{self.eta:g}"])]
        words += [] if self.strength is None else [f"strength-{self.strength:g}"]
        words += sorted(tag.name.lower().replace("_", "-") for tag in self.tags - {Tag.DRAWN_AHEAD})
        return f"{self.op}/{self.schedule.name}/{'-'.join(words)}" + "-many-rows" * (self.pairs > 1)

    def with_real_draws(self, volume: int) -> Run:
        return replace(self, tags=self.tags | {Tag.REAL_DRAWS}, volume=volume)

    def layout(self, subject: Subject) -> tuple[tuple[int, ...], int]:
        """The shape of the batch, and how many of its rows are read as one."""
        wanted = TARGETS if self.steps > _LONG else PERIOD
        if self.real:
            wanted = max(min(self.volume // (self.stop_after or self.steps), 2**17) // 2, 6 * PERIOD)
        side = 2 * round(math.sqrt(wanted / 12))
        row = subject.data_shape or subject.shape((3, side, side))
        joined = -(-wanted // math.prod(row)) if subject.data_shape else 1
        return ((2 * self.pairs - (self.pairs > 1)) * joined, *row), joined

    def sizes(self, half: bool) -> Array:
        """Of the replaced draws, (2, PERIOD). Where x̂_0 is not kept in check, x grows by 1 / α."""
        return np.where(_SMALL, 2.0**-4 if half else 2.0**-16, 1.0)

    def draws(self, half: bool) -> Array:
        """(draws, 2, PERIOD).

        The first is the start. Of the small columns, only one gets noise after that.
        """
        random = random_for("draws")
        draws = random.uniform(0.25, 1, (_DRAWS, 2, PERIOD)) * random.choice([-1, 1], (_DRAWS, 2, PERIOD))
        draws[1:, :, [0, 1, 3]] = 0
        return exact_in_all(draws) * self.sizes(half)

    def data(self, half: bool) -> Array:
        """The x_0 that it begins from, (2, PERIOD)."""
        data = exact_in_all(
            random_for("data").uniform(0.25, 1, (2, PERIOD)) * (-1) ** (np.arange(PERIOD) // 5)
        )
        return data * (1 if self.real else self.sizes(half))

    def targets(self, call: int, ratio: float, half: bool) -> Array:
        """The x̂_0 that the model aims at, (2, TARGETS), where σ / α is `ratio`.

        They change with each call.
        """
        large = Tag.LARGE_TARGETS in self.tags and not half  # 16 bits would overflow
        # A steady target makes x_t large, and one that changes its sign makes the output large.
        turn = _TURN[call % _TURNS] * np.where(large & (np.arange(TARGETS) == TARGETS - 1), (-1) ** call, 1)
        targets = np.array([_MODEST, _LARGE if large else _MIXED]) * turn
        if self.real:
            return np.asarray(targets)
        sizes = self.sizes(half)[:, :TARGETS]  # small columns get a signal that is as strong as their noise
        strength = min(max(ratio, 2.0**-3), 4 if half else 2.0**7)
        return np.asarray(np.where(sizes < 1, sizes * strength, 1) * targets)


def _runs(subject: Subject, op: str) -> Iterator[tuple[Schedule, int, float | None]]:
    etas: tuple[float | None, ...] = (1.0, 0.5, 0.0) if subject.names(op, "eta") else (None,)
    zero_snr = () if subject.assumed(op)["prediction"] == "epsilon" else ("zero-snr",)
    main, swept = subject.schedule("linear"), subject.swept_schedules()
    schedules = dict.fromkeys(map(subject.schedule, ("uneven", "linear", "cosine", *zero_snr)))
    for schedule in schedules if subject.has_table else [main]:
        usual = counts.usual(subject, schedule)
        if not subject.names(op, "steps"):
            yield from ((schedule, len(schedule), eta) for eta in etas)
        elif subject.fixed:
            usual += [] if subject.step_counts else [n for n in (13, 3) if n < len(schedule)]
            yield from ((schedule, n, eta) for n in usual for eta in etas if n < 100 or eta != 0)
            more = zip(counts.unusual(subject), (SMALL_ETA, 0.0, 0.0), strict=False)
            yield from ((schedule, n, eta if etas[0] else None) for n, eta in more)
        elif len(schedule) <= 12 or (schedule is main and (main in swept or subject.step_counts)):
            # The η take turns, except on a short schedule's longer runs, or where N was asked for.
            for turn, n in enumerate(usual):
                every = (len(schedule) <= 12 and n > 5) or len(usual) == 1
                yield from ((schedule, n, eta) for eta in (etas if every else [etas[turn % len(etas)]]))
        elif schedule in swept:  # long strides from almost pure noise
            yield from ((schedule, n, etas[0]) for n in (usual if subject.step_counts else (50, 5, 2)))
    for schedule in counts.other_lengths(subject):
        yield schedule, 20 if subject.names(op, "steps") else len(schedule), etas[0]


def runs(subject: Subject, op: str) -> list[Run]:
    """In the finest dtype that the loop can be told. The first is short and, if it can be, stochastic."""
    told = "array_dtype" in subject.constructor or subject.command is not None
    dtypes = subject.dtypes if told else ("float32" if "float32" in subject.dtypes else subject.dtypes[0],)
    found = [Run(op, *each, dtypes[0]) for each in _runs(subject, op)]
    if op == "partial_sample":  # a strength is a share of the steps, so it needs a few
        found = [run for run in found if run.steps > 4 or subject.step_counts == (run.steps,)]
        found = [replace(run, strength=x) for run in found for x in _STRENGTHS[: 1 + 2 * (run.steps < 50)]]
    found.sort(key=lambda run: (run.eta not in (None, 1), abs(math.log(run.steps / 11))))
    if not found:
        return []
    usual = [run for run in found if run.schedule is subject.schedule("linear") and run.steps <= _LONG]
    if subject.swept_schedules() and op != "inversion_loop":
        large = sorted(usual, key=lambda run: abs(run.steps - 50))[:1]
        found += [replace(run, eta=found[0].eta, tags=frozenset([Tag.LARGE_TARGETS])) for run in large]
        found += [replace(found[0], pairs=(MANY_ROWS + 1) // 2, tags=frozenset([Tag.REAL_DRAWS]))] * (
            found[0].steps <= _LONG
        )
    few = [run for run in found if (run.steps, run.tags, run.pairs) == (found[0].steps, frozenset(), 1)]
    return found + [replace(run, dtype=dtype) for dtype in dtypes[1:] for run in few]
