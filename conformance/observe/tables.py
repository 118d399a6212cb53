"""Reads the subject's tables of β and ᾱ, and its lists of steps."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ..dtypes import Array
from ..errors import CannotRun
from ..limits import MAX_STEPS
from ..oracle.processes import Schedule
from ..oracle.schedules import STANDARD
from ..oracle.spacings import flaw
from ..plan import counts
from ..plan.selection import Lists
from ..plan.subject import Subject
from ..subjects.driver import Driver
from ..subjects.messages import Calls, Reply
from .model import Complaint, levels_of
from .session import Session, creation


@dataclass(frozen=True)
class Table:
    op: str  # "betas" or "alpha_bars"
    schedule: Schedule
    values: Array


@dataclass(frozen=True)
class Listed:
    """By N, the levels that a method visits on one schedule, or its reply if it gave none."""

    op: str
    schedule: Schedule
    levels: dict[int, Array]
    problems: dict[int, Reply]

    @cached_property
    def valid(self) -> dict[int, Array]:
        return {n: x.astype(np.int64) for n, x in self.levels.items() if not flaw(x, len(self.schedule), n)}


@lru_cache(maxsize=32)
def _schedule(betas: bytes) -> Schedule:
    """Configurations with the same β share one object, and so the oracle's work."""
    return Schedule("own", np.frombuffer(betas))


def _shown(subject: Subject, tables: dict[str, Array], total: int | None = None) -> dict[str, Array]:
    """Flat, and without an entry for clean data at index 0, where the length or `first_step` shows one."""
    shown = {}
    for name, table in tables.items():
        flat = table.ravel()
        room = subject.first_step == 1 if total is None else len(flat) == total + 1
        shown[name] = flat[1:] if room and flat[:1].tolist() == [float(name == "alpha_bars")] else flat
    return shown


def with_own_schedule(driver: Driver, subject: Subject) -> Subject:
    """A subject whose constructor takes no schedule shows its own, or says what its labels mean."""
    if subject.fixed:
        reply = driver.create(creation(subject, None, subject.dtypes[0], fresh=True))
        if reply.outcome != "ok":
            raise CannotRun(f"cannot build the subject: {reply.message}")
        if not (tables := _shown(subject, reply.result)):
            if "noise_level" in subject.methods:
                return _with_sigma_min(driver, subject)
            raise CannotRun(
                "a constructor that names neither `betas` nor `alpha_bars` "
                "must show its schedule as self.betas, "
                "or say what a label means in `noise_level(t)`"
            )
        table = tables.get("betas", tables.get("alpha_bars", np.empty(0))).astype(np.float64)
        if not 1 <= len(table) <= MAX_STEPS:
            raise CannotRun(f"the schedule has {len(table):,} steps; alphabar takes 1 to {MAX_STEPS:,}")
        before: Array = np.append(1, table[:-1])
        betas = table if "betas" in tables else 1 - table / before
        subject = replace(subject, own_schedule=_schedule(betas.tobytes()))
    most, total = max(subject.step_counts or [0]), len(subject.schedule("linear"))
    if most > total:
        raise CannotRun(f"{most} steps were asked for, but the schedule has {total}")
    return subject


def _with_sigma_min(driver: Driver, subject: Subject) -> Subject:
    """A straight path may end on a little noise, and then its velocity has that much less of ε (PRED-4)."""
    if "velocity" not in subject.conventions.get("prediction", "") or "sigma_min" in subject.conventions:
        return subject
    labels = [0.25, 0.5, 0.75]
    reply = next(iter(driver.call(Calls("noise_level", "float64", [{"t": np.array(labels)}]))))
    try:
        signal, noise = np.transpose(list(levels_of(reply.result, labels).values()))
    except Complaint:  # its labels have another range
        return subject
    ends = 1 - (1 - noise) / signal
    if not (1e-6 < ends[0] < 0.1 and np.allclose(ends, ends[0], 1e-2, 0)):
        return subject
    return replace(subject, conventions=subject.conventions | {"sigma_min": float(f"{ends.mean():.4g}")})


def observe_tables(session: Session) -> None:
    subject = session.subject
    names = ("uneven", "uneven-zero-snr", *(STANDARD if subject.sweep_schedules is None else ()))
    for schedule in dict.fromkeys(map(subject.schedule, names)):
        if reply := session.create(schedule, subject.dtypes[0]):
            tables = _shown(subject, reply.result or {}, len(schedule))
            session.seen += [Table(name, schedule, table) for name, table in tables.items()]


def observe_lists(session: Session) -> Lists:
    """The valid ones, which a step that names `steps` is then held to."""
    subject, dtype = session.subject, session.subject.dtypes[0]
    valid: dict[tuple[Schedule, int], Array] = {}
    for schedule, wanted in counts.for_lists(subject).items():
        if not wanted or not session.ready("timesteps", schedule, dtype):
            continue
        arguments = [{"steps": count} if subject.names("timesteps", "steps") else {} for count in wanted]
        replies = session.call(Calls("timesteps", dtype, arguments), schedule.name, f"at T = {len(schedule)}")
        found = Listed("timesteps", schedule, {}, {})
        for count, reply in zip(wanted, replies, strict=False):
            if reply.outcome != "ok":
                found.problems[count] = reply
            elif isinstance(reply.result, tuple) or getattr(reply.result, "ndim", 0) == 1:
                found.levels[count] = np.array(reply.result, dtype=np.float64) + 1 - subject.first_step
            else:
                found.problems[count] = Reply("malformed", message="the result is not a list of steps")
        session.seen.append(found)
        valid |= {(schedule, count): levels for count, levels in found.valid.items()}
    return valid
