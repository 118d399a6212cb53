"""Runs every check on every target."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from alphabar import spec

from .cases import plan, vectors
from .cases.case import Case
from .checks.bayes import check_bayes
from .checks.loops import check_loop
from .checks.state import check_state
from .checks.tables import check_tables, read_own_schedule
from .checks.timesteps import check_timesteps
from .checks.values import check_method
from .conventions import DEFAULTS
from .dtypes import DTYPES
from .errors import CannotRun
from .exams.exam import Exam
from .ops import OPS
from .oracle.schedules import STANDARD
from .reports.report import FORMAT, Report, SubjectReport
from .subjects import targets
from .subjects.channels import ProcessChannel, ThreadChannel
from .subjects.command import CommandChannel
from .subjects.driver import Driver
from .subjects.messages import Description, Family, Load
from .summary import summarise

Progress = Callable[[str, float], None]

TIMEOUT = 30.0
# Importing a framework, and compiling, are no hang, however short the timeout is.
_USER_LOAD_TIME, _KNOWN_LOAD_TIME, _COMPILE_TIME = 30.0, 600.0, 600.0


@dataclass(frozen=True)
class Options:
    """How to check, as `alphabar.check` has it. A bad value raises `CannotRun`."""

    dtypes: list[str]
    device: str
    compile: bool
    steps: int | None
    timeout: float

    def __post_init__(self) -> None:
        if unknown := set(self.dtypes) - set(DTYPES):
            raise CannotRun(f"dtype must be one of {', '.join(DTYPES)}, not {min(unknown)!r}")
        if self.device not in ("cpu", "gpu"):
            raise CannotRun(f"device must be cpu or gpu, not {self.device!r}")
        if not 0 < self.timeout < math.inf:
            raise CannotRun(f"the timeout must be a positive number of seconds, not {self.timeout}")
        if self.steps is not None and self.steps < 1:
            raise CannotRun(f"steps must be at least 1, not {self.steps}")


def run(subjects: list[Any], commands: list[str], options: Options, progress: Progress) -> Report:
    """With neither subjects nor commands, every installed backend is checked."""
    if commands and (options.compile or options.device != "cpu"):
        raise CannotRun(
            "a command chooses its own device and compiler, so --device and --compile do not apply"
        )
    subjects = subjects or ([] if commands else list(targets.installed_backends()))
    reports = []
    for target, command in [*((each, None) for each in subjects), *((each, each) for each in commands)]:
        driver = _driver(target, command, options)
        try:
            with np.errstate(all="ignore"):
                report = _check_one(driver, command, options, progress)
        except CannotRun as error:
            report = SubjectReport(name=targets.name_of(target), verdict="error", error=str(error))
        finally:
            driver.close()
        report.device, report.compiled = options.device, options.compile
        reports.append(report)
    return Report(format=FORMAT, subjects=reports, alphabar=metadata.version("alphabar"), spec=spec.VERSION)


def methods_of(target: Any, command: str | None) -> set[str]:
    """The methods that a target or a command has. It is loaded, and none of them is called."""
    driver = _driver(target, command, Options([], "cpu", False, None, TIMEOUT))
    try:
        driver.start()
        return {name for part in driver.family().parts for name in part.methods}
    finally:
        driver.close()


def _driver(target: Any, command: str | None, options: Options) -> Driver:
    load, timeout = Load(target, options.device, options.steps), options.timeout
    if command is not None:
        return Driver(partial(CommandChannel, command), load, timeout, timeout)
    # The NumPy backend imports nothing new and cannot crash, so it is spared the cost of a process.
    apart = isinstance(target, str | Path) and target != "numpy"
    return Driver(
        ProcessChannel if apart else ThreadChannel,
        load,
        max(timeout, _KNOWN_LOAD_TIME if targets.is_known(target) else _USER_LOAD_TIME),
        max(timeout, _COMPILE_TIME) if options.compile else timeout,
    )


def _dtypes(part: Description, asked: list[str]) -> tuple[str, ...]:
    """Those asked for, of those that the subject declares. One that declares none is tried in any."""
    offered = part.dtypes if part.dtypes_declared or not asked else DTYPES
    return tuple(name for name in offered if not asked or name in asked)


def _checks(exam: Exam) -> Iterator[tuple[str, Callable[[], None]]]:
    """In the order in which one fault causes the next."""
    yield "tables", partial(check_tables, exam)
    if "timesteps" in exam.part.methods:
        yield "timesteps", partial(check_timesteps, exam)
    for name in OPS:
        if name in exam.part.methods:
            yield (
                name,
                partial(check_loop, exam) if name == "sample" else partial(check_method, exam, OPS[name]),
            )
    yield "Bayes' rule", partial(check_bayes, exam)
    yield "state", partial(check_state, exam)


def _likely_cases() -> Iterator[Case]:
    standard = [vectors.schedules()[name] for name in STANDARD]
    for name in ("q_sample", "ddpm_step", "q_posterior", "ddim_step", "v_target"):
        op = OPS[name]
        vectors.golden_cases(name)
        yield from plan.standard_sweeps(
            name, standard, "epsilon", op.is_step, plan.ETAS * ("eta" in op.others)
        )


def _load(driver: Driver) -> Family:
    """While a framework is being imported, the oracle works out the answers that most subjects need."""
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(driver.family)
    pool.shutdown(wait=False)
    for case in _likely_cases() if not wait([loading], 0.02).done else ():
        if loading.done():
            break
        case.golden(DEFAULTS)
    return loading.result()


def _check_one(driver: Driver, command: str | None, options: Options, progress: Progress) -> SubjectReport:
    asked, steps = options.dtypes, options.steps
    progress("loading", 0.0)
    driver.start()
    family = _load(driver)
    abandoned: set[str] = set()
    parts = [part if steps is None else replace(part, step_counts=(steps,)) for part in family.parts]
    exams = [
        Exam(driver, i, part, _dtypes(part, asked), command, options.compile, abandoned)
        for i, part in enumerate(parts)
    ]
    exams = [exam for exam in exams if exam.dtypes]
    if not exams:
        raise CannotRun(
            f"nothing was checked: the subject does not declare {' or '.join(asked)} in its dtypes"
        )
    for number, exam in enumerate(exams):
        if unknown := set(exam.part.sweep_schedules or ()) - set(STANDARD):
            raise CannotRun(f"sweep_schedules holds {min(unknown)!r}; it may hold {', '.join(STANDARD)}")
        if not exam.part.fixed and "schedule" in exam.part.conventions:
            exam.note(
                "the declared schedule was not checked: the constructor takes its schedule from the caller"
            )
        if exam.part.fixed and not read_own_schedule(exam):
            continue
        checks = list(_checks(exam))
        for done, (name, check) in enumerate(checks):
            progress(
                " ".join(filter(None, (family.name, exam.part.label, name))),
                (number + done / len(checks)) / len(exams),
            )
            exam.current_check = name
            check()
    report = summarise(family.name, exams)
    if missing := [name for name in asked if not any(name in exam.dtypes for exam in exams)]:
        report.notes.append(f"not tested in {' or '.join(missing)}, which the subject does not declare")
    report.versions = family.versions
    return report
