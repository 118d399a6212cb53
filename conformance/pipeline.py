"""One configuration's way through the stages: it is observed, and then each check reads what was seen."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from .checks.bayes import check_bayes
from .checks.bound import check_bound
from .checks.failures import check_breaks
from .checks.inversion import check_inversion
from .checks.lists import check_timesteps
from .checks.loops import check_loop
from .checks.state import check_state
from .checks.tables import check_schedule, check_table
from .checks.training import check_training
from .checks.values import check_method
from .facts import Bag, Count, Note
from .findings import Examined
from .observe.bound import observe_bound
from .observe.loops import observe_loop
from .observe.methods import observe_method
from .observe.session import Session
from .observe.state import observe_state
from .observe.tables import observe_lists, observe_tables
from .observe.training import observe_training
from .ops import LOOPS, OPS, TABLES
from .plan.selection import Lists
from .plan.subject import Subject

type Check = Callable[[Subject, Bag, Bag], Iterator[object]]


def observe(session: Session, progress: Callable[[str, float], None]) -> Bag:
    subject = session.subject
    lists: Lists = {}
    on_table = [name for name in ("timesteps", *OPS, "bits_per_dim") if name in subject.methods]
    if not subject.has_table:
        session.seen += [Count(name, "", skipped="it needs a table of β") for name in on_table]
    uses = ["tables", *on_table] * subject.has_table + [name for name in LOOPS if name in subject.methods]
    uses += ["training_loss"] * ("training_loss" in subject.methods)
    if subject.own_schedule is not None and not np.isfinite(subject.own_schedule.betas).all():
        uses = []  # too broken to check formulas on
    for done, use in enumerate([*uses, "state"]):
        progress(use, done / (len(uses) + 1))
        session.use = use
        if use == "tables":
            observe_tables(session)
        elif use == "timesteps":
            lists = observe_lists(session)
        elif use == "training_loss":
            observe_training(session)
        elif use == "bits_per_dim":
            observe_bound(session)
        elif use in OPS:
            observe_method(session, OPS[use], lists)
        elif use in LOOPS:
            observe_loop(session, use)
        else:
            observe_state(session)
    return Bag(tuple(session.seen))


def _checks(subject: Subject) -> Iterator[Check]:
    """In the order in which one fault causes the next. Each is given the facts of those before it."""
    yield from (check_breaks, check_schedule)
    yield from (partial(check_table, name) for name in TABLES)
    yield check_timesteps
    yield from (partial(check_method, name) for name in OPS if name in subject.methods)
    loops = {name: partial(check_loop, name) for name in LOOPS} | {"inversion_loop": check_inversion}
    yield from (check for name, check in loops.items() if name in subject.methods)
    yield from (check_training, check_bound, check_bayes, check_state)


def examine(subject: Subject, seen: Bag) -> Examined:
    facts = Bag((*seen.of(Count), *seen.of(Note)))
    for check in _checks(subject):
        facts = facts.plus(check(subject, seen, facts))
    return Examined(subject, facts)
