"""Finds the one set of legitimate conventions that best explains a method's answers."""

import numpy as np

from ..cases.case import NOISE_COLUMN, spread
from ..cases.case import key as key_of
from ..cases.judge import BIASED, Judgement, Trial, judge
from ..conventions import CHOICES, LEARNED, Conventions, combinations
from ..dtypes import Array
from .clipping import suggested_clips
from .exam import Exam
from .recording import LOUD

NEVER_DETECTED = ("prediction", "eta", "decoder")
_PROBE_ROWS = 24

Options = dict[str, tuple[object, ...]]


def _groups(exam: Exam, op: str, keys: tuple[str, ...]) -> list[Options]:
    """Choices that must be searched together, since each alone would not improve the fit."""
    variances = LEARNED if exam.names(op, "fraction") else ("beta_tilde", "beta")
    groups: list[Options] = [
        {"sampler": CHOICES["sampler"], "variance": variances, "units": CHOICES["units"]}
        | {"clip": (None, 1.0), "clipped_epsilon": CHOICES["clipped_epsilon"], "elbo_clip": (None, 1.0)},
        {"weighting": CHOICES["weighting"], "snr_gamma": (5.0, 1.0, 2.0, 3.0, 4.0, 10.0, 20.0)},
        {
            "decoder_variance": CHOICES["decoder_variance"],
            "cdf": CHOICES["cdf"],
            "bin_floor": (None, 1e-12, 1e-20),
        },
        {"final_alpha_bar": CHOICES["final_alpha_bar"], "final_clip": (None, 1.0)},
        {"first_variance": CHOICES["first_variance"]},
    ]
    return [kept for group in groups if (kept := {key: group[key] for key in group if key in keys})]


def settled(exam: Exam, op: str, keys: tuple[str, ...]) -> Conventions:
    """What is declared, and what other methods have shown: one choice must hold on every case."""
    shown = {key: value for key, value in exam.detected.items() if key in keys}
    result = shown | {key: value for key, value in exam.declared(op).items() if key in keys}
    # A method either takes a learned variance or does not; a choice of the other kind is not about it.
    if "variance" in result and (result["variance"] in LEARNED) != exam.names(op, "fraction"):
        del result["variance"]
    return result


def starting_point(exam: Exam, op: str, fixed: Conventions) -> Conventions:
    variance = "learned_range" if exam.names(op, "fraction") else "beta_tilde"
    return exam.conventions(op) | {"variance": variance} | fixed


def _excess(ratio: Array) -> float:
    """A bias counts for less than one failing value, which would hide it."""
    failing = np.minimum(ratio[(ratio > 1) & (ratio != BIASED)], 1e6)
    return float(np.log1p(failing).sum() + (BIASED - 1) * (ratio == BIASED).any())


def _misfit(probes: list[Trial], conventions: Conventions) -> tuple[float, int]:
    judgements = [judge(probe, conventions) for probe in probes]
    excess = sum(_excess(j.ratio) for j in judgements)
    # A floor on a bin's mass acts only where a cancelling form has no digits left, so accuracy must tell.
    return excess, sum(int(j.inaccurate.sum()) for j in judgements if j.trial.case.op.name == "vlb_term")


def _probe(trial: Trial, rows: Array | None = None) -> Trial:
    if len(trial.case) <= _PROBE_ROWS:
        return trial
    rows = np.argsort(trial.case.t) if rows is None else rows
    return trial.rows(spread(rows, _PROBE_ROWS))


def detect(exam: Exam, trials: list[Trial], fixed: Conventions) -> list[Judgement]:
    """Judge one method's trials under the conventions that fit best, given those that are fixed."""
    op = trials[0].case.op
    start = starting_point(exam, op.name, fixed)
    free = tuple(key for key in op.conventions if key not in fixed and key not in NEVER_DETECTED)
    finest = [trial for trial in trials if trial.dtype == trials[0].dtype]
    probes = [_probe(trial) for trial in finest[:1]]
    probes += [_probe(trial) for trial in finest[1:] if trial.case.eta == 0 != finest[0].case.eta][:1]
    if op.name == "vlb_term":
        # Two, since with a large β_1 clipping keeps the mean too near the data for a floor to show.
        probes += [trial for trial in finest if "/decoder" in trial.case.id][:2]
    conventions = _descend(exam, probes, start, free)
    judgements = [judge(trial, conventions) for trial in trials]
    if free and finest[0].standard_error is not None and not all(j.passes for j in judgements):
        # Which rows of an estimate fail is partly chance, so all rows decide, and each run agrees.
        better = _descend(exam, finest, start, free)
        return judgements if better == conventions else [judge(trial, better) for trial in trials]
    tried = [judgements]
    for _ in range(2):  # the first probes may not have shown every choice
        failing = [j for j in judgements if not j.passes and j.trial.dtype == trials[0].dtype]
        if not failing or not free:
            break
        worst = max(failing, key=lambda j: (j.ratio > 1).mean())
        probes.append(_probe(worst.trial, worst.bad_rows))
        better = _descend(exam, probes, conventions, free)
        if better == conventions:
            break
        conventions, judgements = better, [judge(trial, better) for trial in trials]
        tried.append(judgements)
    # Probes of failing rows alone can favour a choice that is worse on the whole.
    return min(tried[::-1], key=_whole_misfit) if tried[1:] else judgements


def _whole_misfit(judgements: list[Judgement]) -> float:
    """Without a loud run, where a wrong mean and missing noise do not weigh as they do in a real one."""
    return sum(_excess(j.ratio) for j in judgements if not j.trial.case.id.endswith(LOUD))


def _descend(exam: Exam, probes: list[Trial], start: Conventions, free: tuple[str, ...]) -> Conventions:
    op = probes[0].case.op
    best, misfit = start, _misfit(probes, start) if free else (0.0, 0)
    for _ in range(2):
        before = best
        for group in [*_groups(exam, op.name, free), None]:
            if misfit == (0.0, 0):
                return best
            changes = (
                suggested_clips(exam, probes, best, free)
                if group is None
                else combinations(_with(best, group))
            )
            for candidate in _promising(probes, best, [best | change for change in changes]):
                score = _misfit(probes, candidate)
                # A range read off the numbers can soak up part of any fault, and so can taking DDPM's step
                # at η = 1. Each must explain nearly all.
                free_hand = group is None or (
                    candidate["sampler"] != best["sampler"] and exam.names(op.name, "eta")
                )
                gain = misfit[0] - score[0]
                if score < misfit and gain >= (0.75 * misfit[0] if free_hand else _chance(probes, best)):
                    best, misfit = candidate, score
        if best == before:
            break
    return best


def _chance(probes: list[Trial], conventions: Conventions) -> float:
    """A gain that shows nothing: where estimates of σ are far off, other conventions fit about as badly."""
    estimates = [probe for probe in probes if probe.standard_error is not None]
    return sum(_excess(judge(probe, conventions).ratio[:, NOISE_COLUMN]) for probe in estimates) / 50


def _with(best: Conventions, group: Options) -> Options:
    """A range that was read off the numbers stays among the choices while the others are tried."""
    return {key: values if best[key] in values else (best[key], *values) for key, values in group.items()}


def _promising(probes: list[Trial], best: Conventions, candidates: list[Conventions]) -> list[Conventions]:
    """Plain floats rank the candidates, where no formula cancels; the best go on."""
    if probes[0].case.op.cancels:
        return candidates
    budgets = [judge(probe, best).allowed for probe in probes]
    distinct: dict[tuple[str, ...], Conventions] = {}
    for each in candidates:
        distinct.setdefault(tuple(key_of(probe.case.relevant(each)) for probe in probes), each)
    kept = list(distinct.values())
    ratios = [
        [
            abs(probe.case.plain(each) - probe.got) / budget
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


def adopt(exam: Exam, judgements: list[Judgement]) -> None:
    """Keep what a method has shown, unless it is too wrong to show anything."""
    rows = sum(len(j.trial.case) for j in judgements)
    if 4 * sum(len(j.bad_rows) for j in judgements) > rows:
        return
    op = judgements[0].trial.case.op.name
    declared = exam.declared(op)
    for judgement in judgements:
        for key, value in judgement.trial.case.relevant(judgement.conventions).items():
            if key not in exam.detected and key not in declared:
                exam.detected[key], exam.detected_in[key] = value, op
