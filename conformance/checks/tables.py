"""Checks the schedule itself: a fixed one against its name, and the `betas` and `alpha_bars` attributes."""

from functools import lru_cache, partial

import msgspec
import numpy as np

from ..cases import vectors
from ..cases.inputs import make_case
from ..cases.judge import Judgement, Trial, judge
from ..conventions import DEFAULTS
from ..diagnosis.naming import Cause
from ..dtypes import Array
from ..errors import CannotRun
from ..exams.exam import Exam, Symptom, digest
from ..limits import MAX_STEPS
from ..ops import TABLES
from ..oracle.schedules import STANDARD, Recipe, golden_betas, recipes
from ..oracle.tables import Schedule
from ..reproductions import reproduction
from ..subjects.messages import Reply
from .verdicts import conclude, record


@lru_cache(maxsize=32)
def _schedule(betas: bytes) -> Schedule:
    """Configurations with the same β share one object, and so the oracle's work."""
    return Schedule("own", np.frombuffer(betas))


def _shown(exam: Exam, tables: dict[str, Array], total: int | None = None) -> dict[str, Array]:
    """Flat, and without an entry for clean data at index 0, where the length or `first_step` shows one."""
    shown = {}
    for name, table in tables.items():
        flat = table.ravel()
        room = exam.part.first_step == 1 if total is None else len(flat) == total + 1
        shown[name] = flat[1:] if room and flat[:1].tolist() == [float(name == "alpha_bars")] else flat
    return shown


def _trial(name: str, schedule: Schedule, table: Array) -> Trial:
    dtype = "float64" if table.dtype == np.float64 else "float32"
    case = _table_case(name, schedule)
    return Trial(case, dtype, ("value",), table.astype(np.float64)[:, None])


_table_case = lru_cache(maxsize=64)(
    lambda name, schedule: make_case(name, schedule, "all", range(1, len(schedule) + 1))
)


def read_own_schedule(exam: Exam) -> bool:
    """Take a fixed schedule from the subject. False if it is too broken to check formulas on."""
    reply = exam.driver.create(exam.creation(None, exam.dtypes[0], fresh=True))
    if reply.outcome != "ok":
        raise CannotRun(f"cannot build the subject: {reply.message}")
    tables = _shown(exam, reply.result)
    if not tables:
        raise CannotRun(
            "a constructor that names neither `betas` nor `alpha_bars` must show its schedule as self.betas"
        )
    table = tables.get("betas", tables.get("alpha_bars", np.empty(0)))
    if not 1 <= len(table) <= MAX_STEPS:
        raise CannotRun(f"the schedule has {len(table):,} steps; alphabar takes 1 to {MAX_STEPS:,}")
    if max(exam.part.step_counts or [0]) > len(table):
        raise CannotRun(
            f"{max(exam.part.step_counts or [0])} steps were asked for, but the schedule has {len(table)}"
        )
    betas = table.astype(np.float64)
    if "betas" not in tables:
        betas = 1 - betas / np.append(1, betas[:-1])
    schedule = exam.own_schedule = _schedule(betas.tobytes())
    outside = np.flatnonzero(~((betas > 0) & (betas <= 1)))
    if len(outside):
        message = f"β at step {exam.step(outside[0] + 1)} is {betas[outside[0]]:.6g}, outside (0, 1]"
        message += f", as it is at {len(outside) - 1} other steps" if len(outside) > 1 else ""
        symptom = Symptom("schedule", "range", "", "wrong-schedule", message, bad_values=len(outside))
        symptom.site.digest, symptom.merit = digest(outside.tolist()), (2,)
        symptom.reproduce = partial(reproduction.of_range, exam)
        exam.record(symptom)
    if not np.isfinite(betas).all():
        return False
    if "schedule" in exam.part.conventions:
        _check_name(exam, _trial("betas", schedule, betas if "betas" not in tables else table))
    return True


def _check_name(exam: Exam, trial: Trial) -> None:
    total = len(trial.case)
    tried: list[tuple[Recipe, Judgement]] = []
    readings = recipes(exam.part.conventions["schedule"], total)
    alike = [each for each in readings if each.zero_terminal_snr == trial.case.schedule.ends_in_noise]
    for recipe in alike or readings:
        case = trial.case.rows(np.arange(total))
        case.id, case.answers = "schedule/own/all", {"": {"value": golden_betas(recipe, total)}}
        tried.append((recipe, judge(Trial(case, trial.dtype, trial.outputs, trial.got), DEFAULTS)))
        if tried[-1][1].passes:
            break
    recipe, judgement = min(tried, key=lambda pair: float(np.log1p(np.minimum(pair[1].ratio, 1e9)).sum()))
    tally = exam.tally("schedule", "")
    tally.checked, tally.inaccurate = total, int(judgement.inaccurate.sum())
    if judgement.passes or tried[-1][1].passes:
        exam.detected["schedule"] = msgspec.to_builtins(tried[-1][0])
        return

    def sentence(judgement: Judgement, row: int) -> str:
        return (
            f"β at step {exam.step(row + 1)} is {trial.got[row, 0]:.6g}, but the nearest reading of the "
            f"declared schedule, {msgspec.to_builtins(recipe)}, gives {judgement.want[row, 0]:.6g}. "
            "If other parameters are meant, declare them"
        )

    record(exam, judgement, judgement.bad_rows, Cause("wrong-schedule", sentence), "schedule")


def check_tables(exam: Exam) -> None:
    """The `betas` and `alpha_bars` attributes, where there are any."""
    own = exam.own_schedule
    names = ("uneven", "uneven-zero-snr", *(STANDARD if exam.part.sweep_schedules is None else ()))
    trials: dict[str, list[Trial]] = {name: [] for name in TABLES}
    for schedule in [own] if own else [vectors.schedules()[name] for name in names]:
        if not exam.select(schedule, exam.dtypes[0]):
            continue
        reply = exam.driver.create(exam.creation(schedule, exam.dtypes[0]))
        tables = _shown(exam, reply.result or {}, len(schedule))
        if own:  # the first of them is the schedule, and not a claim about it
            tables.pop("betas" if "betas" in tables else "alpha_bars", None)
        for name, table in tables.items():
            if len(table) == len(schedule):
                trials[name].append(_trial(name, schedule, table))
            else:
                problem = Reply(
                    "malformed", message=f"it has {len(table)} entries, for {len(schedule)} steps"
                )
                exam.broke(name, schedule.name, "", problem, f"on the {schedule.name} schedule")
    for found in trials.values():
        if found:
            conclude(exam, found)
