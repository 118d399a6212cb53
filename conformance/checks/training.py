"""Holds a training step to spec/training.md: its input, target and weight, and the steps that it draws."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..compare.comparison import STANDARD_ERRORS
from ..compare.statistics import noise_flaw
from ..conventions import NAMES
from ..dtypes import ROUNDOFF, Array
from ..facts import Bag, Count, Doubt, Failure, Merit, Note, Shown
from ..limits import EDITION
from ..observe.labels import Rows
from ..observe.training import OP, REPEATS, Asked, Stuck, Trained, vanishes
from ..oracle.processes import Level
from ..plan.subject import Subject
from ..plan.training import DRAWS_A_STEP, Kind, Rival
from ..reports.report import Site
from . import failures
from .loss_weights import weight_facts

_SAMPLERS = ("sample", "ddpm_step", "ddim_step")


def stuck(op: str, seen: Bag) -> Iterator[object]:
    for each in seen.of(Stuck, op):
        if each.complaint is None:
            yield failures.of_reply(
                op, each.case, each.dtype, each.reply, "under the recording model", EDITION
            )
        elif each.complaint.args[0] == "contract":
            yield Doubt(op, f"in {op}, {each.complaint.args[1]}")
        else:
            yield failure(
                op, each.case, each.dtype, each.complaint.args[0], f"in {op}, {each.complaint.args[1]}"
            )


def failure(op: str, case: str, dtype: str, diagnosis: str | None, text: str) -> Failure:
    usual = Merit(usual_schedule=case.partition("/")[0] in ("linear", "own"))
    return Failure(op, case, dtype, diagnosis, text, site=Site(key="", edition=EDITION), merit=usual)


def check_training(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    yield from stuck(OP, seen)
    prediction = subject.assumed(OP)["prediction"]
    for op in (op for op in _SAMPLERS if {op, OP} <= set(subject.methods)):
        if (other := subject.assumed(op)["prediction"]) != prediction:
            text = f"{OP} is declared to train on {NAMES[prediction]}, but {op} to read {NAMES[other]}"
            yield failure(OP, "declared", "", "prediction-mixup", text)
    noising = next((each for each in earlier.of(Failure, "q_sample") if each.worst), None)
    facts = Bag(tuple(fact for run in seen.of(Trained) for fact in _judged(subject, run, noising)))
    yield from (each for each in facts.items if not isinstance(each, Doubt))
    yield from facts.of(Doubt)[:1]


def _judged(subject: Subject, run: Trained, noising: Failure | None) -> Iterator[object]:
    yield Count(OP, run.dtype, sum(each.rows.x.size for each in (*run.known, *run.at_target)))
    for what in sorted(run.changed):
        yield failure(OP, run.case, run.dtype, "mutates-state", f"{OP} changes {what}")
    # A target cannot be told from a wrong input, nor a weight from a wrong target.
    for stage in (_inputs, _target, weight_facts):
        found = [_fact(run, each) for each in stage(subject, run)]
        caused = stage is _inputs and noising
        yield from (replace(x, root=noising) if caused and isinstance(x, Failure) else x for x in found)
        if any(isinstance(each, Failure | Doubt) for each in found):
            break
    yield from (_fact(run, each) for each in (*_ignored_noise(run), *_coverage(subject, run)))


def _fact(run: Trained, found: object) -> object:
    """A stage gives a failure as its diagnosis and its sentence."""
    return failure(OP, run.case, run.dtype, *found) if isinstance(found, tuple) else found


def _slips(subject: Subject, run: Trained, rows: Rows) -> Iterator[tuple[str, str, Level]]:
    """Levels that wrong code gives these labels. One that is NaN may be anything."""
    signal, noise = rows.level
    if "noise_level" not in subject.methods:
        t = rows.labels.astype(np.int64)[:, None] + 1 - subject.first_step
        for shift, side in ((-1, "below"), (1, "above")):
            inside = (t + shift >= 1) & (t + shift <= len(run.schedule))
            level = Level(
                *(np.where(inside, each, np.nan) for each in run.schedule.level((t + shift) * inside))
            )
            yield "wrong-label", f"that is the level of the step {side} its label", level
    yield "swapped-weights", "the two are exchanged", Level(noise, signal)
    yield "variance-for-std", "the noise is scaled by its variance", Level(signal, noise**2)
    yield "missing-root", "a square root is missing", Level(signal**2, noise)
    yield "missing-root", "both square roots are missing", Level(signal**2, noise**2)
    yield "missing-noise", "no noise is added", Level(signal, 0 * noise)
    yield "wrong-broadcast", "the first row's level serves all", Level(signal[:1], noise[:1])


def _measured(asked: Asked) -> tuple[Level, Level] | None:
    """α and σ of each row, with their errors, if the rows are made of x_0 and the known noise."""
    rows = asked.rows
    for noise in asked.noises:
        if len(asked.x0) <= 3:  # too few numbers to read a level from, but enough to confirm one
            error = rows.x - rows.level.signal * asked.x0 - rows.level.noise * noise
            if (abs(error) <= rows.slack(asked.x0, noise)).all():
                return rows.level, rows.error
            continue
        basis = np.stack([asked.x0 + 0 * noise, noise], axis=-1)
        inverse = np.linalg.pinv(basis)
        fitted = inverse @ rows.x[..., None]
        slack = rows.slack(asked.x0, noise) + 8 * 2.0**-24 * abs(rows.x).max(1, keepdims=True)
        if (abs(rows.x - (basis @ fitted)[..., 0]) <= 4 * slack.max(1, keepdims=True)).all() and fitted[
            :, 1
        ].any():
            errors = abs(inverse) @ slack[..., None]
            return Level(fitted[:, 0], abs(fitted[:, 1])), Level(errors[:, 0], errors[:, 1])
    return None


def _signal(asked: Asked) -> tuple[Level, Level]:
    """α alone, from data that drowns the noise."""
    rows, size = asked.rows, np.linalg.norm(asked.x0)
    signal = rows.x @ asked.x0[:, None] / size**2
    noise = np.maximum(rows.level.noise, 1)
    error = 2 * rows.error.signal + 2 * STANDARD_ERRORS * noise / size
    return Level(signal, np.nan * signal), Level(error, error)


def _wrong_level(subject: Subject, run: Trained, rows: Rows, got: Level, error: Level) -> object | None:
    def misses(level: Level) -> Array:
        return np.asarray(
            np.fmax(*(abs(x - y) / e for x, y, e in zip(got, level, error, strict=True)))
        ).ravel()

    if not ((missed := misses(rows.level)) > 1).any():
        return None
    row = int(np.nanargmax(missed))
    found, wanted = (
        " and ".join(
            f"{name} = {x[row, 0]:.5g}"
            for name, x, y in zip("ασ", each, got, strict=True)
            if y[row] == y[row]
        )
        for each in (got, rows.level)
    )
    text = f"{OP} tells the model {rows.labels[row]:g}, which stands for {wanted}, but its input has {found}"
    if "noise_level" not in subject.methods and (rows.labels % 1).any():
        return Doubt(OP, f"{text}. If a label is not a step, say what it means in `noise_level`")
    for diagnosis, why, level in _slips(subject, run, rows):
        if not ((off := misses(level)) > 1).any() and np.isfinite(off).any():
            return diagnosis, f"{text}: {why}"
    signal, noise = rows.level
    scale = (got.signal * signal).sum() / (signal**2).sum()
    if np.ptp(rows.labels) and not (misses(Level(scale * signal, noise)) > 2 * max(abs(scale), 1)).any():
        return Doubt(OP, f"{text}. If it rescales or clips the data, hand it x0 as the model is to see it")
    return "wrong-noise-level" if not (
        misses(Level(signal, np.nan * noise)) > 1
    ).any() else "wrong-label", text


def _inputs(subject: Subject, run: Trained) -> Iterator[object]:
    """TRAIN-1."""
    exact = [_measured(each) for each in run.known]
    measured = zip(run.known, exact, strict=True) if all(exact) else ((x, _signal(x)) for x in run.large)
    for asked, levels in measured:
        if levels and (wrong := _wrong_level(subject, run, asked.rows, *levels)):
            yield wrong
            return
    if "noise" not in run.given or not all(exact):
        yield from _noise(run, bool(all(exact)))


def _noise(run: Trained, exact: bool) -> Iterator[object]:
    calls = [each for each in run.at_target if each.rows.x.shape == run.at_target[0].rows.x.shape]
    sigma, slack, z = (
        np.array(each)
        for each in zip(
            *(
                (x.rows.level.noise, x.rows.slack(1 + 0 * x.x0, 1.0), x.rows.x - x.rows.level.signal * x.x0)
                for x in calls
            ),
            strict=True,
        )
    )
    clear = (slack < sigma / 16).all(-1)
    if clear.sum() < 4:
        yield Note(f"the noise of {OP} was not tested: rounding hides it")
        return
    z, tolerance = z / sigma, float(np.mean((slack / sigma)[clear]))
    sound, count = z[clear], z[clear].size
    if not sound.any() or sound.std() < 16 * tolerance:
        yield "missing-noise", f"{OP} gives the model an input without noise"
        return
    centred = (sound - sound.mean()) / sound.std()
    near, size = (
        (centred[:, 1:] * centred[:, :-1]).mean() if z.shape[-1] > 1 else 0.0,
        np.sqrt((sound**2).mean()),
    )
    chance = STANDARD_ERRORS / np.sqrt(count) + tolerance
    whole = z[clear.all(1)] if z.shape[-1] >= 48 else z[clear.all(1)].reshape(-1, 1, z[0].size)
    if 2 * chance < near < 0.9 and abs(sound.mean()) < 0.25:
        yield Doubt(
            OP,
            f"the noise of {OP} is correlated within a row ({near:.2f}), like offset noise. Check it without",
        )
    elif whole[:1].size >= 48 and (flaw := noise_flaw(whole, tolerance + 0.02)):
        yield "wrong-noise", flaw.of(f"the noise of {OP}").text
    elif not exact and abs(size - 1) > chance:
        text = f"the input of {OP} has {size:.3g} times the noise that its label stands for"
        yield (
            Doubt(OP, f"{text}. If it is perturbed on purpose, check it without")
            if 1 < size < 1.1
            else ("wrong-noise-level", text)
        )
    elif not exact:
        yield Note(
            f"{OP} has noise that is not known, so its size was checked by statistics, to {chance:.1%}"
        )


def _ignored_noise(run: Trained) -> Iterator[object]:
    """Code may deal the noise out to other rows. Where only the target has it, that fault is named."""
    asked, lowest = run.known[0], min(run.rivals, key=lambda rival: float(np.median(run.rivals[rival])))
    if "noise" not in run.given or lowest.kind is Kind.BLIND or len(asked.x0) < 64:
        return
    rest = asked.rows.x - np.outer(asked.rows.x @ asked.x0, asked.x0) / (asked.x0 @ asked.x0)
    correlations = np.corrcoef(rest, asked.noises[0])[: len(rest), len(rest) :]
    if rest.std() > 2.0**-10 and np.median(abs(correlations).max(1)) < 0.5:
        yield (
            "wrong-noise",
            f"{OP} makes the model's input from other noise than the `noise` it is given",
        )


def _target(subject: Subject, run: Trained) -> Iterator[object]:
    """TRAIN-2. A fault is an answer that has less loss than the target, in every call."""
    prediction = subject.assumed(OP)["prediction"]
    target, losses = NAMES[prediction], np.array([each.loss for each in run.at_target])
    for each in (*run.at_target, *run.marked[1.0]):
        if not np.isfinite(each.losses).all():
            labels = each.rows.labels
            yield "not-finite", f"{OP} is {each.loss} for labels from {labels.min():g} to {labels.max():g}"
            return
    usual, slack, rounding = np.median(losses), np.quantile(run.at_slack, 0.75), 64 * ROUNDOFF[run.dtype]
    zero = vanishes(run.at_target, run.at_slack, run.off)
    # What rounding in the target could do. It is measured only where all calls get the same loss.
    margin = 2 * slack if zero else abs(run.at_slack[0] - losses[0]) * (np.ptp(run.at_slack) == 0)
    least = min(run.contested) - margin - rounding * abs(min(run.contested))
    if lower := {x: got for x, got in run.rivals.items() if len(got) == REPEATS and max(got) < least}:
        yield _lower(subject, run, lower, float(np.median(run.contested)))
    elif abs(np.median(run.off) - usual) <= rounding * abs(usual):
        yield "wrong-target", f"{OP} is {usual:.3g} whatever the model returns"
    elif not zero and np.median(abs(losses - usual)) > 2.0**-10 * abs(usual):
        # Only a term that does not depend on the noise is surely no error in the target.
        yield Doubt(
            OP,
            f"{OP} is {usual:.3g} where the model returns {target}, and changes from call to call, so it "
            "cannot be seen whether it is least there. Look at the target, and leave out any further term"
            + ", or name `t`"
            * ("t" not in run.given),
        )
    elif not zero and min(map(min, run.rivals.values())) < least - np.ptp(run.contested):
        yield Doubt(OP, f"{OP} is {usual:.3g} where the model returns {target}, and at times lower beside it")
    elif max(run.alternating) - usual < (min(run.off) - usual) / 1024:
        yield (
            "wrong-target",
            f"in {OP}, errors of opposite signs cancel: they are averaged before their size is taken",
        )
    else:
        yield Shown(OP, {"prediction": prediction})
        if not zero:
            yield Note(f"{OP} is least where the model returns {target}, but is not zero there")


def _lower(subject: Subject, run: Trained, lower: dict[Rival, list[float]], usual: float) -> object:
    prediction = subject.assumed(OP)["prediction"]
    target, least = NAMES[prediction], min(np.median(got) for got in lower.values())
    found = [x for x, got in lower.items() if x.kind is not Kind.NUDGE and abs(np.median(got)) < usual / 256]
    rival = found[0] if found else next(x for x, got in lower.items() if np.median(got) == least)
    both = f"it is {np.median(lower[rival]):.3g} there, and {usual:.3g} at {target}"
    text = f"{OP} is least where the model returns {rival.name}, not {target}: {both}"
    level = run.at_target[0].rows.level
    if found and rival.kind is Kind.PREDICTION:
        return "prediction-mixup", f"{text}. If that is meant, declare {{'prediction': '{rival.prediction}'}}"
    if found and rival.kind is Kind.UNKNOWN:
        return Doubt(
            OP, f"{text}. No prediction type is that, so convert the output of the model that it is given"
        )
    if found and rival.kind is not Kind.BLIND:
        return "prediction-mixup" if rival.kind is Kind.SIGN else "wrong-target", text
    if rival.kind is Kind.BLIND:
        text = f"the target of {OP} is not made of the noise in the model's input, as when it is drawn afresh"
        return "wrong-target", f"{text}: an output that ignores the noise has less loss; {both}"
    text = f"{OP} is lower where the model returns {rival.name} than at its target: {both}"
    if prediction in ("velocity", "negative_velocity") and not np.allclose(
        level.signal + level.noise, 1, 1e-6
    ):
        return Doubt(OP, f"{text}. The spec knows no velocity of a path on which α + σ is not 1")
    return "wrong-target", text


def _coverage(subject: Subject, run: Trained) -> Iterator[object]:
    """TRAIN-4. Only a draw that is uniform up to its edge is sure to reach an end."""
    drawn, total = run.drawn, len(run.schedule)
    if "t" in run.given:
        if "t" not in subject.optional[OP]:
            yield Note(f"{OP} is given its steps, so the code that draws them was not checked")
        return
    if len(drawn) == 0 or (drawn % 1).any():
        shares = np.concatenate([each.rows.level.share for each in (*run.at_target, *run.marked[1.0])])
        if np.ptp(shares) == 0 and total > 1:
            yield Doubt(
                OP, f"{OP} tells the model {run.at_target[0].rows.labels[0]:g} in every row of every call"
            )
        elif "noise_level" not in subject.methods and not len(drawn) and subject.fixed:
            yield Note(f"{OP} draws one step for a whole batch, too few to see whether it reaches both ends")
        return
    low, high = int(drawn.min()), int(drawn.max())
    if (low, high) == (1, total):
        return
    span = f"from {subject.step(low)} to {subject.step(high)}"
    text = f"in {len(drawn):,} draws {OP} takes steps {span}, of {subject.step(1)} to {subject.step(total)}"
    counts = np.bincount(drawn.astype(np.int64))[low:]
    parts = [*np.array_split(counts, min(len(counts), 8)), counts[:8], counts[-8:]]
    even = all(abs(x.sum() - len(x) * counts.mean()) <= 5 * np.sqrt(len(x) * counts.mean()) for x in parts)
    if even and max(low - 1, total - high) * len(drawn) >= DRAWS_A_STEP * total:
        yield (
            "undrawn-steps",
            f"{text}, so the model is never trained at step {subject.step(total if high < total else 1)}",
        )
    else:
        yield Note(text + (": too few draws to say more" if even else "; the draw is not uniform"))
