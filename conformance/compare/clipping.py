"""Reads a clipping range, a dynamic threshold or min-SNR's γ off a method's answers."""

from collections.abc import Iterator

import numpy as np

from ..conventions import CHOICES, Conventions, combinations
from ..dtypes import Array
from .comparison import Answers, compare

_QUANTILES = (0.995, 0.999, 0.99, 0.95, 0.9)


def suggested_clips(
    probes: list[Answers], conventions: Conventions, free: tuple[str, ...], shown: Conventions
) -> Iterator[Conventions]:
    """Other ranges than ±1, and dynamic thresholds, as the answers suggest them."""
    if probes[0].case.op.name == "loss_weight":
        yield from (
            _gammas(probes, conventions)
            if "snr_gamma" in free and ("weighting" in free or conventions["weighting"] == "min_snr")
            else []
        )
        return
    if probes[0].case.op.name == "vlb_term":
        yield from _elbo_clips(shown) if "elbo_clip" in free else []
        return
    if "final_clip" in free:
        last = [probe.rows(np.flatnonzero(probe.case.last)) for probe in probes if probe.case.last.any()]
        unclipped = conventions | {"final_clip": None}
        seen = [
            np.array([x.case.floats(unclipped), x.got, compare(x, unclipped).allowed]).reshape(3, -1)
            for x in last
        ]
        yield from ({"final_clip": bounds} for bounds in (_ranges(*np.hstack(seen)) if seen else []))
    if "clip" not in free and (conventions["clip"] != "dynamic" or "dynamic_max" not in free):
        return
    if probes[0].case.past is not None:  # its result may be clipped again
        probes = [
            probe.rows(np.flatnonzero(~probe.case.last)) for probe in probes if not probe.case.last.all()
        ] or probes
    for base in combinations({key: CHOICES[key] for key in ("clipped_epsilon",) if key in free}):
        raw, used, doubt = np.hstack([_x0_in_use(probe, conventions | base) for probe in probes])
        yield from (base | {"clip": bounds} for bounds in _ranges(raw, used, doubt) if "clip" in free)
        for quantile in _QUANTILES if "dynamic_quantile" in free else [conventions["dynamic_quantile"]]:
            for most in dict.fromkeys([None, *_caps(raw / used, used, doubt)]):
                yield base | {"clip": "dynamic", "dynamic_quantile": quantile, "dynamic_max": most}


def _elbo_clips(shown: Conventions) -> Iterator[Conventions]:
    """A term is one number a row, which shows no range. So the steps' is tried, and then the usual ones."""
    yield {"elbo_clip": shown.get("clip")} | {
        k: shown[k] for k in ("dynamic_quantile", "dynamic_max") if k in shown
    }
    yield from ({"elbo_clip": each} for each in (0.5, 2.0, 3.0, 4.0, 5.0, [0.0, 1.0], "dynamic"))


def _ranges(raw: Array, used: Array, doubt: Array) -> Iterator[float | list[float]]:
    low, high = (_shortest(used, doubt, side * (raw - used) > 4 * doubt) for side in (-1, 1))
    # A few rows may reach only one end, and a range is most often symmetric.
    yield from (abs(bound) for bound in (high, low) if bound)
    if low is not None and high is not None and -high != low < high:
        yield [low, high]
    # In 16 bits, no one value may be clipped by much more than its doubt. Together they still show a range.
    if not (low or high) and (cut := (abs(used) > 1) & (abs(raw) > 1.1 * abs(used))).any():
        yield round(float(np.median(abs(used[cut]))), 1)


def _caps(scale: Array, used: Array, doubt: Array) -> Iterator[float]:
    """The largest dynamic threshold in use, among ever less certain values."""
    for certainty in (2000, 200, 20):
        if (sure := (abs(used) < 0.9) & (abs(used) > certainty * doubt)).any():
            near = (abs(used) < 0.9) & (scale > (1 - 2 / certainty) * scale[sure].max())
            if (cap := _shortest(scale, abs(scale * doubt / used), near)) and cap > 1:
                yield cap


def _gammas(probes: list[Answers], conventions: Conventions) -> Iterator[Conventions]:
    """The γ at which min(SNR, γ) stops rising. It must clearly act, or any weight ∝ SNR would pass."""
    open_ended = conventions | {"weighting": "min_snr", "snr_gamma": np.inf}
    for probe in probes:
        snr = probe.case.floats(open_ended | {"prediction": "x0"})
        gamma = (probe.got / probe.case.floats(open_ended) * snr).ravel()
        acts = (gamma > 0) & (gamma < snr.ravel() / 2)
        if acts.any():
            yield {"weighting": "min_snr", "snr_gamma": float(f"{np.median(gamma[acts]):.3g}")}


def _x0_in_use(answers: Answers, conventions: Conventions) -> Array:
    """x̂_0 before clipping, the x̂_0 that gives the answer (which is affine in it), and the doubt in that."""
    clips = (None, [0.0, 0.0], [1.0, 1.0])
    free, zero, one = (
        answers.case.floats(conventions | {"clip": each, "final_clip": None}) for each in clips
    )
    allowed = compare(answers, conventions | {"clip": 1.0}).allowed
    slope = one - zero
    return np.array([(free - zero) / slope, (answers.got - zero) / slope, allowed / abs(slope)]).reshape(
        3, -1
    )


def _shortest(values: Array, doubt: Array, among: Array) -> float | None:
    """The shortest decimal within the doubt of the surest of these values."""
    if not among.any():
        return None
    surest = np.flatnonzero(among)[doubt[among].argmin()]
    near = (float(f"{values[surest]:.{digits}f}") + 0.0 for digits in range(12))
    return next((x for x in near if abs(x - values[surest]) <= doubt[surest]), None)
