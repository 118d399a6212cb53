"""Runs every check on every target."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from alphabar import spec

from .conventions import DEFAULTS, Conventions, declared
from .dtypes import DTYPES
from .errors import CannotRun
from .findings import Examined
from .helper import helped
from .observe.session import Session
from .observe.tables import with_own_schedule
from .ops import ARGUMENTS, OPS
from .oracle.schedules import STANDARD
from .pipeline import examine, observe
from .plan import cases, vectors
from .plan.case import Case
from .plan.subject import Subject
from .recordings import examining
from .recordings.recording import Recording, is_recording, read
from .reports.report import FORMAT, Report, SubjectReport
from .subjects import targets, worker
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
    declare: Conventions = field(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        """Those that are not the default, as a reproduction passes them."""
        named = {"dtype": self.dtypes, "compile": self.compile, "steps": self.steps, "declare": self.declare}
        return {name: x for name, x in named.items() if x} | (
            {} if self.device == "cpu" else {"device": self.device}
        )

    def __post_init__(self) -> None:
        if unknown := set(self.dtypes) - set(DTYPES):
            raise CannotRun(f"dtype must be one of {', '.join(DTYPES)}, not {min(unknown)!r}")
        if self.device not in ("cpu", "gpu"):
            raise CannotRun(f"device must be cpu or gpu, not {self.device!r}")
        if not 0 < self.timeout < math.inf:
            raise CannotRun(f"the timeout must be a positive number of seconds, not {self.timeout}")
        if self.steps is not None and self.steps < 1:
            raise CannotRun(f"steps must be at least 1, not {self.steps}")
        declared(self.declare, tuple(ARGUMENTS))


def run(subjects: list[Any], commands: list[str], options: Options, progress: Progress) -> Report:
    """With neither subjects nor commands, every installed backend is checked."""
    if commands and (options.compile or options.device != "cpu"):
        raise CannotRun(
            "a command chooses its own device and compiler, so --device and --compile do not apply"
        )
    subjects = subjects or ([] if commands else list(targets.installed_backends(options.device)))
    reports = []
    for target, command in [*((each, None) for each in subjects), *((each, each) for each in commands)]:
        try:
            with np.errstate(all="ignore"):
                if command is None and is_recording(target):
                    report = _check_recording(target, options)
                else:
                    with closing(_driver(target, command, options)) as driver, _help(target, options) as done:
                        report = _check_one(driver, command, options, progress, done)
        except CannotRun as error:
            report = SubjectReport(name=targets.name_of(target), verdict="error", error=str(error))
        report.device, report.compiled = options.device, options.compile
        reports.append(report)
    return Report(format=FORMAT, subjects=reports, alphabar=metadata.version("alphabar"), spec=spec.VERSION)


def methods_of(target: Any, command: str | None) -> set[str]:
    """The methods that a target or a command has. It is loaded, and none of them is called."""
    if command is None and is_recording(target):
        return {"sample"}
    with closing(_driver(target, command, Options([], "cpu", False, None, TIMEOUT))) as driver:
        driver.start()
        return {name for about in driver.family().configurations for name in about.methods}


def _check_recording(target: Recording | str | Path, options: Options) -> SubjectReport:
    if set(options.given) - {"declare"}:
        raise CannotRun(
            "a recorded run is checked as it is, so --dtype, --steps, --device and --compile do not apply"
        )
    recording = target if isinstance(target, Recording) else read(Path(target))
    return summarise(recording.name, [examining.examine(recording, options.declare, options.given)])


def _driver(target: Any, command: str | None, options: Options, apart: bool = True) -> Driver:
    load, timeout = Load(target, options.device, options.steps, options.dtypes), options.timeout
    if command is not None:
        return Driver(partial(CommandChannel, command), load, timeout, timeout)
    # The NumPy backend imports nothing new and cannot crash, so it is spared the cost of a process.
    apart &= isinstance(target, str | Path) and target != "numpy"
    return Driver(
        ProcessChannel if apart else ThreadChannel,
        load,
        max(timeout, _KNOWN_LOAD_TIME if targets.is_known(target) else _USER_LOAD_TIME),
        max(timeout, _COMPILE_TIME) if options.compile else timeout,
    )


def _dtypes(about: Description, asked: list[str]) -> tuple[str, ...]:
    """Those asked for, of those that the subject declares. One that declares none is tried in any."""
    offered = about.dtypes if about.dtypes_declared or not asked else DTYPES
    return tuple(name for name in offered if not asked or name in asked)


def _likely_cases() -> Iterator[Case]:
    standard = [vectors.schedules()[name] for name in STANDARD]
    for name in ("q_sample", "ddpm_step", "q_posterior", "ddim_step", "v_target"):
        op = OPS[name]
        vectors.golden_cases(name)
        yield from cases.standard_sweeps(
            name, standard, "epsilon", op.is_step, cases.ETAS * ("eta" in op.others)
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


def _subjects(family: Family, command: str | None, options: Options) -> Iterator[Subject]:
    for index, about in enumerate(family.configurations):
        if unknown := set(about.sweep_schedules or ()) - set(STANDARD):
            raise CannotRun(f"sweep_schedules holds {min(unknown)!r}; it may hold {', '.join(STANDARD)}")
        subject = Subject(**vars(about), index=index, command=command, options=options.given)
        counts = about.step_counts if options.steps is None else (options.steps,)
        conventions = about.conventions | declared(options.declare, tuple(ARGUMENTS))
        if dtypes := _dtypes(about, options.dtypes):
            yield replace(subject, dtypes=dtypes, step_counts=counts, conventions=conventions)


def _examined(driver: Driver, subject: Subject, abandoned: set[str], progress: Progress) -> Examined:
    session = Session(driver, with_own_schedule(driver, subject), abandoned)
    return examine(session.subject, observe(session, progress))


def _help(target: Any, options: Options) -> AbstractContextManager[dict[int, Examined]]:
    """Only a library or a backend has enough configurations to pay for a second import."""
    many = targets.is_known(target) and ":" not in target
    return helped(target, options) if many and (os.process_cpu_count() or 1) > 1 else nullcontext({})


def help_with(target: str, options: Options) -> Iterator[dict[int, Examined]]:
    """The helper's side. Its subject runs in a thread: if that crashes, the runner meets the crash too."""
    driver = _driver(target, None, options, apart=False)
    driver.start()
    abandoned: set[str] = set()
    numbered = list(enumerate(_subjects(driver.family(), None, options)))
    for number, subject in reversed(numbered[1:]):  # the runner has begun the first
        examined = _examined(driver, subject, abandoned, lambda *_: None)
        if abandoned:
            return
        yield {number: examined.detached()}


def _check_one(
    driver: Driver, command: str | None, options: Options, progress: Progress, done: dict[int, Examined]
) -> SubjectReport:
    progress("loading", 0.0)
    driver.start()
    family = _load(driver)
    subjects = list(_subjects(family, command, options))
    missing = " or ".join(name for name in options.dtypes if not any(name in x.dtypes for x in subjects))
    if not subjects:
        raise CannotRun(f"nothing was checked: the subject does not declare {missing} in its dtypes")
    abandoned: set[str] = set()

    def tell(number: int, use: str, done: float) -> None:
        progress(
            " ".join(filter(None, (family.name, subjects[number].label, use))),
            (number + done) / len(subjects),
        )

    examined = [
        done.get(number) or _examined(driver, subject, abandoned, partial(tell, number))
        for number, subject in enumerate(subjects)
    ]
    report = summarise(family.name, examined)
    report.notes += [f"not tested in {missing}, which the subject does not declare"] * bool(missing)
    report.versions, report.left_out = family.versions, family.left_out
    return report


if __name__ == "__main__":
    receive, send = worker.connect()
    with np.errstate(all="ignore"):
        for each in help_with(*receive()):
            send(each)
