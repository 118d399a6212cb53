"""What the checks find out. Each check is a pure function from observations, and earlier facts, to these."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .conventions import Conventions
from .reports.report import Site, Worst


@dataclass(frozen=True)
class Bag:
    """Frozen values of many types, read back by type and, if they have one, by operation."""

    items: tuple[Any, ...] = ()

    def of[T](self, kind: type[T], *ops: str) -> list[T]:
        return [x for x in self.items if isinstance(x, kind) and (not ops or getattr(x, "op", None) in ops)]

    def plus(self, items: Iterable[Any]) -> Bag:
        return Bag((*self.items, *items))


class Merit(NamedTuple):
    """Of a failure as the example to show. The greatest wins."""

    clear: bool = True
    reproducible: bool = True  # in a few lines
    usual_dtype: bool = True
    usual_schedule: bool = True
    rank: tuple[float, ...] = ()  # among the failures of one configuration


@dataclass(frozen=True, eq=False)
class Failure:
    """One thing that went wrong in one case. Findings are groups of these."""

    op: str
    case: str
    dtype: str
    diagnosis: str | None
    message: str
    kind: str = "value"  # or the outcome of a call; it tells undiagnosed causes apart
    bad_values: int = 0
    worst: Worst | None = None
    site: Site = field(default_factory=lambda: Site(key=""))
    coarse_site: Site | None = None  # of an estimate: what still holds if its draws are not independent
    dependent: bool = False  # it shows that they are not
    reproduce: Callable[[], str] = str
    merit: Merit = field(default_factory=Merit)
    shown: bool = True  # if not, it is put down to its cause, though that was shown elsewhere
    root: Failure | None = None  # what this follows from
    spoils: Callable[[Failure], bool] | None = None  # which others follow from this
    effect: str = ""  # on a sample, where that was measured
    counts: tuple[int, ...] = ()  # the step counts at which it shows


@dataclass(frozen=True)
class Count:
    """Values that were checked, or cases that were not."""

    op: str
    dtype: str
    checked: int = 0
    not_judged: int = 0
    inaccurate: int = 0
    skipped: str = ""  # why one case was not run
    counts: tuple[int, ...] = ()  # the step counts that were tried


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Doubt:
    """The code may be right in a way that the spec does not know. That is exit status 2."""

    op: str
    text: str


@dataclass(frozen=True)
class Shown:
    """Conventions that a method was seen to follow, or that a declaration held it to."""

    op: str
    conventions: Conventions
    words: str = ""  # what they make of it, for the summary


@dataclass(frozen=True)
class Order:
    """Of convergence, as measured."""

    value: float


def shown(facts: Bag) -> Conventions:
    """The first method to show a convention settles it."""
    found: Conventions = {}
    for each in facts.of(Shown):
        found |= {key: value for key, value in each.conventions.items() if key not in found}
    return found


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
