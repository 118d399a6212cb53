"""Finds the one set of legitimate conventions that best explains a method's answers."""

from dataclasses import dataclass

import numpy as np

from ..conventions import CHOICES, GAMMAS, LEARNED, Conventions, combinations
from ..dtypes import Array
from ..facts import Bag, shown
from ..plan.case import NOISE_COLUMN, Tag, evenly
from ..plan.case import key as key_of
from ..plan.subject import Subject
from .clipping import suggested_clips
from .comparison import Answers, Comparison, compare

NEVER_DETECTED = ("prediction", "eta", "decoder")
_PROBE_ROWS, _WHOLE_RUNS = 24, 12

Options = dict[str, tuple[object, ...]]


@dataclass(frozen=True)
class Context:
    """One method of a subject, with the facts that earlier checks found."""

    subject: Subject
    earlier: Bag
    op: str

    @property
    def learned(self) -> bool:
        return self.subject.names(self.op, "fraction")

    def settled(self, keys: tuple[str, ...]) -> Conventions:
        """What is declared, and what other methods have shown: one choice must hold on every case."""
        found = shown(self.earlier) | self.subject.declared(self.op)
        # A method either takes a learned variance or does not; a choice of the other kind is not about it.
        other_kind = "variance" in found and (found["variance"] in LEARNED) != self.learned
        return {key: x for key, x in found.items() if key in keys and not (other_kind and key == "variance")}


def _groups(context: Context, keys: tuple[str, ...]) -> list[Options]:
    """Choices that must be searched together, since each alone would not improve the fit."""
    variances = LEARNED if context.learned else ("beta_tilde", "beta")
    groups: list[Options] = [
        {"variance": variances, "units": CHOICES["units"], "elbo_clip": (None, 1.0)}
        | {"clip": (None, 1.0), "clipped_epsilon": CHOICES["clipped_epsilon"]},
        {"weighting": CHOICES["weighting"], "snr_gamma": GAMMAS},
        {key: CHOICES[key] for key in ("decoder_variance", "cdf")} | {"bin_floor": (None, 1e-12, 1e-20)},
        {"final_alpha_bar": CHOICES["final_alpha_bar"], "final_clip": (None, 1.0)},
        {"first_variance": CHOICES["first_variance"]},
    ]
    return [kept for group in groups if (kept := {key: group[key] for key in group if key in keys})]


def _excess(ratio: Array) -> float:
    failing: Array = ratio[ratio > 1].clip(None, 1e6)
    return float(np.log1p(failing).sum())


def _residual(comparisons: list[Comparison]) -> tuple[float, int]:
    """What conventions are ranked by. A bias counts for less than one failing value, which would hide it."""
    excess = sum(_excess(each.ratio) + 0.01 * each.biased.any() for each in comparisons)
    # A floor on a bin's mass acts only where a cancelling form has no digits left, so accuracy must tell.
    return excess, sum(int(each.inaccurate.sum()) for each in comparisons if each.case.op.name == "vlb_term")


def _probe(answers: Answers, rows: Array | None = None) -> Answers:
    if len(answers.case) <= _PROBE_ROWS:
        return answers
    rows = np.argsort(answers.case.t) if rows is None else rows
    return answers.rows(evenly(rows, _PROBE_ROWS))


def fit(context: Context, answered: list[Answers], fixed: Conventions) -> list[Comparison]:
    """Compare one method's answers under the conventions that fit best, given those that are fixed."""
    op = answered[0].case.op
    variance = "learned_range" if context.learned else "beta_tilde"
    start = context.subject.assumed(op.name) | {"variance": variance} | fixed
    free = tuple(key for key in op.conventions if key not in fixed and key not in NEVER_DETECTED)
    if start["sampler"] != "ddpm" and answered[0].case.past is not None:
        free = tuple(key for key in free if key != "variance")
    if start["clip"] is None and "clip" in fixed:
        free = tuple(
            key for key in free if not key.startswith(("dynamic", "clipped")) or op.name == "vlb_term"
        )
    finest = [each for each in answered if each.dtype == answered[0].dtype]
    probes = [_probe(each) for each in finest[:1]]
    probes += [_probe(each) for each in finest[1:] if each.case.eta == 0 != finest[0].case.eta][:1]
    # Two, since with a large β_1 clipping keeps the mean too near the data for a floor to show.
    probes += [each for each in finest if Tag.DECODER in each.case.tags][:2]
    conventions = _descend(context, probes, start, free)
    comparisons = [compare(each, conventions) for each in answered]
    if free and finest[0].standard_error is not None and not all(each.passes for each in comparisons):
        # Which rows of an estimate fail is partly chance, so whole cases decide, and each run agrees.
        count = len(finest) if finest[0].case.past is None else _WHOLE_RUNS
        whole = [finest[i] for i in evenly(np.arange(len(finest)), count)]
        better = _descend(context, whole, start, free)
        return comparisons if better == conventions else [compare(each, better) for each in answered]
    tried = [comparisons]
    for _ in range(2):  # the first probes may not have shown every choice
        failing = [
            x
            for x in comparisons
            if not x.passes and x.answers in finest and Tag.UNDEFINED not in x.case.tags
        ]
        if not failing or not free:
            break
        worst = max(failing, key=lambda each: each.bad.mean())
        probes.append(_probe(worst.answers, worst.bad_rows))
        if (better := _descend(context, probes, conventions, free)) == conventions:
            break
        conventions, comparisons = better, [compare(each, better) for each in answered]
        tried.append(comparisons)
    # Probes of failing rows alone can favour a choice that is worse on the whole. Large targets count only
    # where nothing else fails, since a wrong mean and missing noise do not weigh there as in a real run.
    return min(
        tried[::-1],
        key=lambda found: _residual([x for x in found if Tag.LARGE_TARGETS not in x.case.tags])[0],
    )


def _descend(
    context: Context, probes: list[Answers], start: Conventions, free: tuple[str, ...]
) -> Conventions:
    def residual(conventions: Conventions) -> tuple[float, int]:
        return _residual([compare(probe, conventions) for probe in probes])

    best, least = start, residual(start) if free else (0.0, 0)
    others = context.subject.declared(context.op) | shown(context.earlier)
    for _ in range(2):
        before = best
        for group in [*_groups(context, free), None]:
            if least == (0.0, 0):
                return best
            changes = (
                combinations(_with(best, group)) if group else suggested_clips(probes, best, free, others)
            )
            for candidate in _promising(probes, best, [best | change for change in changes]):
                score = residual(candidate)
                # A range that is read off the numbers can soak up part of any fault, so it must explain
                # nearly all.
                if score < least and least[0] - score[0] >= (
                    _chance(probes, best) if group else 0.75 * least[0]
                ):
                    best, least = candidate, score
        if best == before:
            break
    return best


def _chance(probes: list[Answers], conventions: Conventions) -> float:
    """A gain that shows nothing: where estimates of σ are far off, other conventions fit about as badly."""
    estimates = [probe for probe in probes if probe.standard_error is not None]
    return sum(_excess(compare(probe, conventions).ratio[:, NOISE_COLUMN]) for probe in estimates) / 50


def _with(best: Conventions, group: Options) -> Options:
    """A range that was read off the numbers stays among the choices while the others are tried."""
    return {key: values if best[key] in values else (best[key], *values) for key, values in group.items()}


def _promising(probes: list[Answers], best: Conventions, candidates: list[Conventions]) -> list[Conventions]:
    """Plain floats rank the candidates, where no formula cancels; the best go on."""
    if probes[0].case.op.cancels:
        return candidates
    budgets = [compare(probe, best).allowed for probe in probes]
    distinct: dict[tuple[str, ...], Conventions] = {}
    for each in candidates:
        distinct.setdefault(tuple(key_of(probe.case.relevant(each)) for probe in probes), each)
    kept = list(distinct.values())
    ratios = [
        [
            abs(probe.case.floats(each) - probe.got) / budget
            for probe, budget in zip(probes, budgets, strict=True)
        ]
        for each in kept
    ]
    # A wide budget ranks better under a gross fault, and the true one where the choices lie close together.
    rankings = [
        np.argsort([sum(_excess(x / slack) for x in each) for each in ratios], kind="stable")
        for slack in (4, 1)
    ]
    return [kept[i] for i in dict.fromkeys(i for ranking in rankings for i in ranking[:2])]


def followed(comparisons: list[Comparison]) -> Conventions:
    """What a method has shown, unless it is too wrong to show anything."""
    if 4 * sum(len(each.bad_rows) for each in comparisons) > sum(len(each.case) for each in comparisons):
        return {}
    return {key: x for each in comparisons for key, x in each.case.relevant(each.conventions).items()}
