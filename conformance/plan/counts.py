"""The step counts at which lists and loops are tried."""

from ..oracle.processes import Schedule
from ..oracle.schedules import OTHER_LENGTHS
from .subject import Subject

_USUAL_T = 1000
_COUNTS = {
    30: "does not divide 1000, so a stride of T // N misses the list",
    50: "is what most people run",
    61: "is the first at which a float range from 1000 has one entry too many",
    7: "is odd, and short enough for a lower order at the end",
    5: "has long strides from almost pure noise",
    2: "has no step in the middle",
    1: "has a first step that is also the last",
}


def usual(subject: Subject, schedule: Schedule) -> list[int]:
    """N = T and those above; or those asked for, where they divide this T as they do the usual one."""
    total = len(schedule)
    if subject.step_counts is not None:
        alike = (n for n in subject.step_counts if subject.fixed or not total % n or _USUAL_T % n)
        return [n for n in alike if n <= total or not subject.has_table]
    whole = [total] if subject.has_table and (total <= 12 or schedule in subject.swept_schedules()) else []
    return list(dict.fromkeys(n for n in (*whole, *_COUNTS) if n <= total))


def unusual(subject: Subject) -> list[int]:
    """More for a fixed schedule, where no short one is tried at every kind of N.

    At 0.15 T and 0.6 T, T / N is nearer to the integer above it, so rounding and truncating differ.
    """
    own = subject.own_schedule
    if own is None or subject.step_counts is not None or not subject.swept_schedules():
        return []
    counts = dict.fromkeys((20, 3 * len(own) // 20, 3 * len(own) // 5))
    return [n for n in counts if 1 < n < len(own) and n not in usual(subject, own)]


def other_lengths(subject: Subject) -> list[Schedule]:
    """Schedules that show a T that is written into the code."""
    thorough = not subject.fixed and subject.step_counts is None and subject.swept_schedules()
    return [subject.schedule(name) for name in OTHER_LENGTHS] if thorough else []


def for_lists(subject: Subject) -> dict[Schedule, list[int]]:
    """Where `timesteps` is asked. JAX compiles anew for each length, so it gets the short ones only."""
    main = subject.schedule("linear")
    if not subject.names("timesteps", "steps"):
        return {schedule: [len(schedule)] for schedule in (main, *other_lengths(subject))}
    most = min(len(main), 24 if subject.framework == "jax" else _USUAL_T)
    every = sorted({*range(1, most + 1), *usual(subject, main), *unusual(subject), len(main)})
    asked = {main: list(subject.step_counts or every)}
    if any(subject.names(method, "steps") for method in subject.methods if method != "timesteps"):
        for schedule in map(subject.schedule, ("uneven", "uneven-zero-snr")):
            asked.setdefault(schedule, usual(subject, schedule))
    return asked | {schedule: [len(schedule), 50, 7] for schedule in other_lengths(subject)}
