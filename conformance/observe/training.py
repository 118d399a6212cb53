"""Runs a training step under a model that knows the data, and so can answer with the target or beside it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array, exact_in_all
from ..errors import CannotRun
from ..facts import Count
from ..oracle.predictions import parts
from ..oracle.processes import Schedule
from ..plan import training as plan
from ..plan.inputs import random_for
from ..plan.training import ROWS, Kind, Rival
from ..subjects.messages import Calls, Injection, ModelCall, Reply
from .labels import Rows, as_told, labels_of, on_table, steps_of
from .model import Complaint
from .session import Session

OP = "training_loss"
# Of two losses that are alike, all 14 of one lie below all 14 of the other once in 4e7 times.
REPEATS = 14
_FEW = 7
_CONTEST_SIZE = 2**14
_LEAST_SLACK, _MOST_SLACK = 2.0**-13, 2.0**-6
_MOST_CALLS, _MOST_BATCHES, _MOST_MODEL_CALLS = 400, 24, 64

# What to add to the target, from the rows of one call of the model, their ε and how far that may be off.
type Offset = Callable[[Rows, Array, Array], Array | float]


@dataclass(frozen=True, eq=False)
class Asked:
    """One call of the training step."""

    x0: Array  # one row, flat
    rows: Rows
    losses: Array  # one, or one a row
    noises: tuple[Array, ...]  # what its noise is, if it uses what it was given or its draws were replaced
    marked: int | None  # the row whose output alone was moved
    base: float = 0.0  # and the loss if it is not

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


@dataclass(frozen=True, eq=False)
class Stuck:
    """A method that is given the model raised or returned nothing usable, or the model stopped it."""

    op: str
    case: str
    dtype: str
    reply: Reply
    complaint: Complaint | None = None


@dataclass(frozen=True, eq=False)
class Trained:
    """One schedule, and one choice of the optional arguments. Each loss is of a separate call."""

    case: str
    schedule: Schedule
    dtype: str
    given: frozenset[str]
    known: list[Asked]  # with noise that is given or replaced
    large: list[Asked]  # on large data
    at_target: list[Asked]
    at_slack: list[float]  # off by as much as rounding may hide
    off: list[float]  # by 1 in each element
    alternating: list[float]  # by 1 and −1 in turn
    contested: list[float]  # at the target, on the batch that its rivals get
    rivals: dict[Rival, list[float]]
    marked: dict[float, list[Asked]]  # by how far one row was moved
    drawn: Array  # the steps that it drew, as the papers count them
    changed: frozenset[str]


class _Ended(Exception):
    """With the reply, or None if the subject was lost, and the complaint."""


@dataclass(eq=False)
class _Trainer:
    session: Session
    schedule: Schedule
    dtype: str
    given: frozenset[str]
    batches: list[Array] = field(default_factory=list)  # of t
    known: dict[float, tuple[float, float]] = field(default_factory=dict)  # a program's levels, by label
    changed: set[str] = field(default_factory=set)

    @property
    def case(self) -> str:
        return "/".join([self.schedule.name, "-".join(["given", "x0", *sorted(self.given)])])

    def _read(self, call: ModelCall, shape: tuple[int, ...]) -> Rows:
        subject, labels = self.session.subject, labels_of(call, shape)
        if "noise_level" not in subject.methods:
            return on_table(call, labels, self.schedule, steps_of(subject, self.schedule, labels))
        if call.level is None and not set(labels) <= set(self.known):
            raise Complaint(
                "contract",
                "a program cannot be asked for noise_level in mid-call, so its training_loss must name `t` "
                "and tell the model that label",
            )
        return as_told(call, labels, call.level or tuple(np.transpose([self.known[x] for x in labels])))

    def ask(
        self,
        offset: Offset = lambda *_: 0.0,
        batch: int = 0,
        x0: Array | None = None,
        replaced: bool = False,
        rank: int | None = None,
        draw: int = 0,
    ) -> Asked:
        """With a rank, only one row is moved: that of this place in the order of their noise."""
        subject = self.session.subject
        x0 = plan.data(plan.row_shape(subject, 8), ROWS) if x0 is None else x0
        image, conventions = x0[0].ravel(), subject.assumed(OP)
        shown: dict[bytes, Rows] = {}  # a model may be asked twice, as in self-conditioning
        marked: list[tuple[bytes, int]] = []
        drawn: list[int] = []
        complaints: list[Complaint] = []

        def model(call: ModelCall) -> Array | None:
            try:
                if len(drawn) > _MOST_MODEL_CALLS + len(x0):
                    raise Complaint("contract", f"it is still calling the model after {len(drawn)} calls")
                rows = shown[call.x_t.tobytes()] = self._read(call, x0.shape[1:])
            except Complaint as complaint:
                complaints.append(complaint)
                return None
            drawn.append(call.drawn)
            noise = np.maximum(rows.level.noise, 1e-30)
            epsilon = np.clip((rows.x - rows.level.signal * image) / noise, -1e3, 1e3)
            of_x0, of_epsilon = parts(rows.level, conventions)
            slack = abs(of_epsilon) * rows.slack(image, epsilon) / noise + rows.slack(epsilon, image)
            moved = offset(rows, epsilon, np.minimum(slack, _MOST_SLACK) + _LEAST_SLACK) + 0 * epsilon
            if rank is not None:
                if not marked:
                    row = int(np.argsort(rows.level.share[:, 0], kind="stable")[rank * len(rows.x) // ROWS])
                    marked.append((rows.x[row].tobytes(), row))
                moved *= np.array([[each.tobytes() == marked[0][0]] for each in rows.x])
            return np.reshape(of_x0 * image + of_epsilon * epsilon + moved, call.x_t.shape)

        arguments: dict[str, Any] = {"x0": x0}
        numbers = _numbers(x0.size * (8 if replaced else "noise" in self.given), draw)
        if "noise" in self.given:
            arguments["noise"] = numbers[: x0.size].reshape(x0.shape)
        if "t" in self.given:
            t = np.resize(self.batches[batch], len(x0))
            arguments["t"] = t[batch if rank is None else rank].item() if subject.scalar_t else t
        inject = replaced and "noise" not in self.given and self.session.driver.intercepts
        calls = Calls(OP, self.dtype, [arguments], [Injection(numbers, len(numbers))] if inject else None)
        replies = self.session.call(calls, self.case, f"on a batch of shape {x0.shape}", model)
        if not replies or complaints or replies[0].outcome != "ok":
            raise _Ended(next(iter(replies), None), *complaints[:1])
        (reply,) = replies
        self.changed |= set(reply.changed)
        if not shown:
            raise _Ended(reply, Complaint(None, "it never calls the model"))
        rows = Rows.joined(list(shown.values()))
        # A normal draw of t may come before the noise.
        shifts = {0, max(drawn[0] - x0.size, 0)} if inject else {0} if "noise" in self.given else set()
        noises = tuple(np.resize(np.roll(numbers, -shift), rows.x.shape) for shift in shifts)
        return Asked(image, rows, _losses(reply.result, x0.shape), noises, marked[0][1] if marked else None)

    def losses(self, offset: Offset, count: int, x0: Array | None = None) -> list[float]:
        return [self.ask(offset, x0=x0).loss for _ in range(count)]


def _numbers(count: int, draw: int) -> Array:
    """Enough that a second draw, of a perturbation or of a fresh target, gets other ones."""
    return exact_in_all(random_for(f"noise-{draw}").standard_normal(count))


def _losses(result: Any, shape: tuple[int, ...]) -> Array:
    if not isinstance(result, np.ndarray):
        raise _Ended(Reply("malformed", message=f"the result is a {type(result).__name__}, not a loss"))
    if result.size != 1 and result.shape != shape and (result.size, len(result)) != (shape[0],) * 2:
        text = f"the result has shape {result.shape}, not one number or one for each of {shape[0]} rows"
        raise _Ended(Reply("malformed", message=text))
    return np.asarray(result.astype(np.float64).reshape(len(result) if result.size > 1 else 1, -1).mean(1))


def _label_batches(trainer: _Trainer) -> list[Array]:
    """Steps of the table. Without one, labels from the range in which `noise_level` moves furthest."""
    session, spans = trainer.session, []
    steps = plan.step_batches(session.subject, trainer.schedule)
    if "noise_level" not in session.subject.methods:
        return steps
    ranges = [np.concatenate(steps)] if session.subject.has_table else plan.LABEL_RANGES
    for labels in ranges:
        asked = Calls("noise_level", "float64", [{"t": labels.astype(np.float64)}])
        for reply in session.call(asked, trainer.case, "at the labels of a training step"):
            try:
                level = as_told(ModelCall(labels, labels), labels, reply.result).level
            except Complaint:
                continue
            share = level.share.ravel()
            if session.subject.has_table or (np.diff(share) > 0).all() or (np.diff(share) < 0).all():
                spans.append((float(np.ptp(share)), labels, level))
    if not spans and not session.subject.has_table:
        raise CannotRun(
            "training_loss names `t`, but noise_level gives no levels for labels from 0 to 1, 0 to 1000 or "
            "−8 to 8. Leave `t` out, or give it a default, so that it draws its own"
        )
    for _, labels, level in spans:
        trainer.known |= dict(zip(labels.tolist(), zip(*map(np.ravel, level), strict=True), strict=True))
    if session.subject.has_table:
        return steps
    labels = max(spans, key=lambda span: span[0])[1]
    return [plan.mixed(np.append(labels[:-2:2], labels[-1])), plan.mixed(labels[:ROWS])]


def vanishes(at_target: list[Asked], at_slack: list[float], off: list[float]) -> bool:
    """Whether the loss at the target is zero but for rounding."""
    usual, slack = np.median([each.loss for each in at_target]), np.quantile(at_slack, 0.75)
    return bool(2 * abs(usual) <= slack < np.median(off) / 16)


def _contest(
    trainer: _Trainer, at_target: list[Asked], zero: bool
) -> tuple[list[float], dict[Rival, list[float]]]:
    """Each rival is tried once. The lowest are tried often enough to be sure, as is the target."""
    subject = trainer.session.subject
    rivals, shape, rows = plan.rivals(subject.assumed(OP)), plan.row_shape(subject, 8), ROWS
    if zero:  # only a loss that can be negative could be lower
        rivals = [each for each in rivals if each.size == 0.25]
    elif "t" not in trainer.given:  # many rows even out the steps that it draws
        shape = plan.row_shape(subject, 4)
        rows = max(_CONTEST_SIZE // math.prod(shape), ROWS)
    x0 = plan.data(shape, rows)

    def losses(rival: Rival | None, count: int) -> list[float]:
        return trainer.losses(_towards(rival, x0[0].ravel(), subject.assumed(OP)), count, x0)

    found = {each: losses(each, 1) for each in rivals}
    lower = sorted((each for each in found if not zero or found[each][0] < 0), key=found.__getitem__)
    found |= {each: losses(each, REPEATS) for each in lower if each in lower[:3] or each.kind is Kind.BLIND}
    return losses(None, REPEATS) if lower else [each.loss for each in at_target], found


def _towards(rival: Rival | None, image: Array, conventions: Conventions) -> Offset:
    def offset(rows: Rows, epsilon: Array, slack: Array) -> Array:
        of_x0, of_epsilon = parts(rows.level, conventions)
        a, b, constant = rival.weights(rows.level, of_x0, of_epsilon) if rival else (of_x0, of_epsilon, 0)
        moved: Array = (a - of_x0) * image + (b - of_epsilon) * epsilon + constant
        return np.nan_to_num(moved, posinf=0, neginf=0)

    return offset


def _drawn(trainer: _Trainer, earlier: list[Asked]) -> Array:
    """Until both ends of the table have come, or there were enough draws to be sure that one never does."""
    session, total = trainer.session, len(trainer.schedule)
    if "t" in trainer.given or "noise_level" in session.subject.methods:
        return np.empty(0)
    shared = all(np.ptp(each.rows.labels) == 0 for each in earlier)
    shape, wanted = plan.row_shape(session.subject, 2), plan.DRAWS_A_STEP * total
    rows = 2 if shared else max(min(session.driver.volume // math.prod(shape), wanted), ROWS)
    x0, found = plan.data(shape, rows), np.empty(0)
    for _ in range(_MOST_BATCHES if not shared else wanted * (wanted <= _MOST_CALLS)):
        labels = trainer.ask(x0=x0).rows.labels[: 1 if shared else rows] + 1 - session.subject.first_step
        if not shared and np.array_equal(labels, found[-len(labels) :]):  # it has a fixed seed
            break
        found = np.append(found, labels)
        if len(found) >= wanted or np.ptp(found) == total - 1:
            break
    return found


def _attempts(trainer: _Trainer, **options: Any) -> Iterator[Asked]:
    """Code may refuse data that is out of its range."""
    try:
        yield from (trainer.ask(batch=batch, **options) for batch in (0, 1))
    except _Ended:
        return


def _observed(trainer: _Trainer) -> Trained:
    if "t" in trainer.given:
        trainer.batches = _label_batches(trainer)
    at_target = [trainer.ask(draw=draw) for draw in range(_FEW)]
    known = [trainer.ask(batch=batch, replaced=True) for batch in (0, 1)]
    large = list(
        _attempts(trainer, x0=plan.LARGE * plan.data(plan.row_shape(trainer.session.subject, 8), ROWS))
    )
    at_slack = trainer.losses(lambda rows, epsilon, slack: 2 * slack, _FEW)
    off = trainer.losses(lambda *_: 1.0, 3)
    alternating = trainer.losses(lambda rows, *_: (-1.0) ** np.indices(rows.x.shape).sum(0), 3)
    zero = vanishes(at_target, at_slack, off)
    contested, rivals = _contest(trainer, at_target, zero)

    def moved(size: float, batch: int, rank: int) -> Asked:
        """A further term may depend on the steps."""
        anew = "t" in trainer.given and not zero
        bases = [trainer.ask(batch=batch, rank=rank)] if anew else at_target
        asked = trainer.ask(lambda *_: size, batch, rank=rank)
        return replace(asked, base=float(np.median([each.loss for each in bases])))

    marked = {1.0: [moved(1.0, batch, rank) for batch in (0, 1) for rank in range(ROWS)]}
    # Min-SNR differs from a uniform weight only in the cleanest rows, which few batches have.
    marked[1.0] += [moved(1.0, 0, 0) for _ in range(12 * ("t" not in trainer.given))]
    marked |= {size: [moved(size, 0, ROWS // 2)] for size in (0.125, 8.0)}
    drawn = _drawn(trainer, at_target)
    return Trained(
        trainer.case,
        trainer.schedule,
        trainer.dtype,
        trainer.given,
        known,
        large,
        at_target,
        at_slack,
        off,
        alternating,
        contested,
        rivals,
        marked,
        drawn,
        frozenset(trainer.changed),
    )


def observe_training(session: Session) -> None:
    """With all the arguments that it names, and with only those that it needs."""
    subject, dtype = session.subject, session.subject.dtypes[0]
    named = frozenset(subject.methods[OP]) & {"t", "noise"}
    for given in dict.fromkeys((named, named - set(subject.optional[OP]))):
        for schedule in plan.schedules(subject, OP):
            if not session.ready(OP, schedule, dtype):
                continue
            trainer = _Trainer(session, schedule, dtype, given)
            try:
                session.seen.append(_observed(trainer))
            except _Ended as ended:
                reply = ended.args[0]
                declined = given != named or schedule.ends_in_noise
                if reply and reply.outcome in ("unsupported", *["refused"] * declined):
                    session.seen.append(Count(OP, dtype, skipped=reply.message))
                elif reply or ended.args[1:]:
                    session.seen.append(Stuck(OP, trainer.case, dtype, reply or Reply(), *ended.args[1:]))
