"""Turns the laws that runs break into failures."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..diagnosis.levels import Breach, Placed
from ..facts import Count, Failure, Merit
from ..limits import EDITION
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import loop_scripts


def law_failure(subject: Subject, breach: Breach, breaches: list[Breach]) -> Failure:
    alike = [each for each in breaches if each.diagnosis == breach.diagnosis]
    got, run = breach.placement.carried.level.at(breach.step), breach.run
    return Failure(
        *(run.op, f"laws/{breach.diagnosis}", breach.placement.trace.dtype, breach.diagnosis, breach.message),
        site=Site(
            key="",
            signature=[] if run.real else [round(2e3 * float(x), 2) for x in (*got, 0, 0)],
            edition=EDITION,
        ),
        reproduce=partial(loop_scripts.of_law, subject, run, breach.placement, breach.step),
        merit=Merit(rank=(np.inf,)),
        effect=breach.effect,
        counts=tuple(dict.fromkeys(each.run.steps for each in alike)),
    )


def by_laws(subject: Subject, placed: Placed, breaches: list[Breach]) -> Iterator[object]:
    for run, placement in placed:
        count = 2 * len(placement.trace)
        yield Count(run.op, placement.trace.dtype, count, inaccurate=count, counts=(run.steps,))
        if not placement.trace.finite:
            call = int(np.isfinite(placement.trace.states).all((1, 2)).argmin())
            yield Failure(
                *(run.op, run.id, placement.trace.dtype, "not-finite"),
                (
                    f"with N = {run.steps}, {run.op} has values that are not "
                    f"finite after call {call} of the model"
                ),
                site=Site(key="", edition=EDITION),
                reproduce=partial(loop_scripts.of_call, subject, run),
                merit=Merit(usual_schedule=run.steps > 5),
                counts=(run.steps,),
            )
    # A run that stops short is a fault of its own; of the rest, the first explains the others.
    for breach in {each.diagnosis == "stops-short": each for each in breaches[::-1]}.values():
        yield law_failure(subject, breach, breaches)
