"""Names the weight that a training step gives each level (TRAIN-3), from calls in which one row was off."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..conventions import GAMMAS, NAMES, TABLE_PREDICTIONS, Conventions
from ..dtypes import ROUNDOFF, Array
from ..facts import Doubt, Note, Shown
from ..observe.labels import Rows
from ..observe.training import OP, Asked, Trained, vanishes
from ..oracle import elbo
from ..oracle.predictions import estimates
from ..oracle.tables import Tables
from ..plan.subject import Subject

_WORDS = {"uniform": "uniform", "min_snr": "min-SNR", "elbo": "ELBO"}
# Steps that matter differ by more. An ELBO weight from float32 tables may be off by a fifth of it.
_TOLERANCE = 2.0**-7


@dataclass(frozen=True)
class _Weight:
    conventions: Conventions  # the weighting, and the prediction type that it is meant for
    form: str = "own"  # or "normalised" by the mean of the batch's, or that "mean" for every row

    def of_rows(self, subject: Subject, run: Trained, rows: Rows) -> Array:
        """NaN where it has no value."""
        conventions = subject.assumed(OP) | self.conventions
        signal, noise = rows.level
        if conventions["weighting"] == "uniform":
            return np.ones(len(rows.x))
        if conventions["weighting"] == "min_snr":
            of_x0 = np.minimum((signal / noise) ** 2, conventions["snr_gamma"])
        else:
            table = run.schedule.level(np.arange(1, len(run.schedule) + 1)).share
            t = abs(rows.level.share - table).argmin(1)[:, None] + 1
            k = Tables(run.schedule, t, t - 1, conventions | {"prediction": "x0"})
            of_x0 = np.where(t > 1, elbo.loss_weight(k), np.nan)
        return np.ravel(of_x0 * estimates(rows.level, 0 * signal, 1 + 0 * signal, conventions)[0] ** 2)

    def of(self, subject: Subject, run: Trained, asked: Asked) -> float:
        weights = self.of_rows(subject, run, asked.rows)
        own, mean = weights[asked.marked], weights.mean()
        return float({"own": own, "normalised": own / mean, "mean": mean}[self.form])


def _weightings(subject: Subject) -> Iterator[Conventions]:
    declared = subject.declared(OP)
    yield {"weighting": "uniform"}
    for gamma in [declared["snr_gamma"]] if "snr_gamma" in declared else GAMMAS:
        yield {"weighting": "min_snr", "snr_gamma": gamma}
    for variance in ("beta_tilde", "beta") if subject.has_table else ():
        yield {"weighting": "elbo", "variance": variance}


def weight_facts(subject: Subject, run: Trained) -> Iterator[object]:
    """Up to a constant, since a loss may be a mean or a sum. A failure is its diagnosis and its sentence."""
    asked, losses = run.marked[1.0], [each.loss for each in run.at_target]
    floor = np.median(losses)
    got = np.array([each.loss - each.base for each in asked])
    labels, signal, noise = np.transpose(
        [[x.rows.labels[x.marked], *(part[x.marked, 0] for part in x.rows.level)] for x in asked]
    )
    hidden = np.array([(x.rows.slack(1.0, 1.0) / x.rows.level.noise).max() for x in asked])
    error = 2 * (abs(max(run.at_slack) - floor) + np.ptp(losses)) + 16 * ROUNDOFF[run.dtype] * abs(floor)
    allowed = error + (_TOLERANCE + 4 * hidden) * abs(got) + hidden**2 * np.median(abs(got))

    def scale(weight: _Weight) -> float | None:
        """The constant with which it gives the losses, if there is one."""
        want = np.array([weight.of(subject, run, each) for each in asked])
        usable = np.isfinite(want) & np.isfinite(allowed)
        if 2 * usable.sum() < len(asked):
            return None
        low, high = (((got + side * allowed) / want)[usable & (want > 0)] for side in (-1, 1))
        fits = len(low) and 0 < low.max() <= high.min() and (abs(got) <= allowed)[usable & (want == 0)].all()
        return float(low.max() + high.min()) / 2 if fits else None

    def first(weightings: list[Conventions], *forms: str) -> _Weight | None:
        weights = (_Weight(each, form) for form in forms for each in weightings)
        return next((each for each in weights if scale(each)), None)

    declared, prediction = subject.declared(OP).get("weighting"), subject.assumed(OP)["prediction"]
    named = list(_weightings(subject))
    if "snr_gamma" not in subject.declared(OP):  # any γ may be read off the two ends
        ratio = got / [_Weight(named[1] | {"snr_gamma": np.inf}).of(subject, run, each) for each in asked]
        clean, snr = int((signal / noise).argmax()), (signal / noise) ** 2
        gamma = snr[clean] * ratio[clean] / ratio[abs(np.log(snr / 0.25)).argmin()]
        named += [named[1] | {"snr_gamma": float(f"{gamma:.3g}")}] * bool(0.25 < gamma < snr[clean] / 2)
    order = np.argsort(labels)[np.linspace(0, len(asked) - 1, 5).astype(int)]
    shown = ", ".join(dict.fromkeys(f"{got[i] / abs(got).max():.3g} at {labels[i]:g}" for i in order))
    others = [x | {"prediction": key} for key in TABLE_PREDICTIONS for x in named[1:] if key != prediction]
    # Any weight is lawful until one is declared, but nobody means the min-SNR weight of another output.
    others = [each for each in others if each["weighting"] == (declared or "min_snr")]
    # The short schedules have too few clean steps to tell the weights apart.
    telling = run.schedule is subject.schedule("linear") or not subject.swept_schedules()

    if (got < -allowed).any():
        yield "wrong-loss-weight", f"{OP} falls as the model's error grows at label {labels[got.argmin()]:g}"
    elif 4 * (allowed < abs(got).max() / 4).sum() < len(got):
        yield Note(f"the weight of {OP} was not checked: rounding in {run.dtype} hides it")
    elif found := first([x for x in named if declared in (None, x["weighting"])], "own", "normalised"):
        sizes = {size: each[0] for size, each in run.marked.items() if size != 1}
        rise, weight = np.transpose([(x.loss - x.base, found.of(subject, run, x)) for x in sizes.values()])
        powers = np.log(rise / weight / (scale(found) or 1)) / np.log(list(sizes))  # NaN at a weight of zero
        norm = next((f"L{n} " for n in (1, 2) if np.allclose(powers, n, atol=0.02)), "")
        norm = norm or "Huber " * bool(powers[0] > powers[1] + 0.02 > 0.9)
        norm *= vanishes(run.at_target, run.at_slack, run.off)
        # The variance of a weight says nothing of the sampler's.
        conventions = {key: x for key, x in found.conventions.items() if key != "variance"}
        if telling and found.conventions != named[0] and scale(_Weight(named[0])):
            yield Doubt(
                OP, f"{OP} drew no step at which its declared weight differs from a uniform one. Name `t`"
            )
        elif telling:
            yield Shown(OP, conventions, f"{norm}loss with {_WORDS[conventions['weighting']]} weight")
    elif first(named[1:], "mean"):
        yield "wrong-broadcast", f"{OP} gives every row the mean of the batch's weights, and not its own"
    elif found := first(others, "own", "normalised"):
        name, meant = _WORDS[found.conventions["weighting"]], NAMES[found.conventions["prediction"]]
        yield (
            "wrong-loss-weight",
            f"{OP} has the {name} weight for {meant}, but the model predicts {NAMES[prediction]}",
        )
    elif declared == "elbo" and not subject.has_table:
        yield Doubt(OP, f"the ELBO's weight needs a table of β. That of {OP} is in proportion {shown}")
    elif declared:
        yield (
            "wrong-loss-weight",
            f"the weight of {OP} is not the declared {declared!r}: it is in proportion {shown}",
        )
    elif 2 * (abs(got) <= 16 * ROUNDOFF[run.dtype] * abs(floor) + np.ptp(losses)).sum() > len(got):
        yield Doubt(OP, f"most rows of a batch have no effect on {OP}")
    elif telling:
        yield Note(f"the weight of {OP} has no name in the spec. By label it is in proportion {shown}")
