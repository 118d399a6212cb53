"""Reads a clipping range, or a dynamic threshold, off a step's answers."""

from collections.abc import Iterator

import numpy as np

from ..cases.judge import Trial, judge
from ..conventions import CHOICES, Conventions, combinations
from ..dtypes import Array
from .exam import Exam

_QUANTILES = (0.995, 0.999, 0.99, 0.95, 0.9)


def suggested_clips(
    exam: Exam, probes: list[Trial], conventions: Conventions, free: tuple[str, ...]
) -> Iterator[Conventions]:
    """Other ranges than ±1, and dynamic thresholds, as the answers suggest them."""
    if probes[0].case.op.name == "vlb_term":
        clip = exam.detected.get("clip", exam.declared("vlb_term").get("clip"))
        dynamic = {key: value for key, value in exam.detected.items() if key.startswith("dynamic")}
        yield from [{"elbo_clip": clip} | dynamic] if "elbo_clip" in free else []
        return
    if "clip" not in free and (conventions["clip"] != "dynamic" or "dynamic_max" not in free):
        return
    for base in combinations({key: CHOICES[key] for key in ("sampler", "clipped_epsilon") if key in free}):
        raw, used, doubt = np.hstack([_x0_in_use(probe, conventions | base) for probe in probes])
        bounds = [_shortest(used, doubt, side * (raw - used) > 4 * doubt) for side in (-1, 1)]
        low, high = bounds if "clip" in free else (None, None)
        # A few rows may reach only one end, and a range is most often symmetric.
        yield from (base | {"clip": abs(bound)} for bound in (high, low) if bound)
        if low is not None and high is not None and -high != low < high:
            yield base | {"clip": [low, high]}
        scale = raw / used
        largest = _shortest(
            scale, abs(scale * doubt / used), (abs(used) < 0.9) & (scale > 0.999 * _top(scale, used, doubt))
        )
        for quantile in _QUANTILES if "dynamic_quantile" in free else [conventions["dynamic_quantile"]]:
            for most in dict.fromkeys([None, largest if largest and largest > 1 else None]):
                yield base | {"clip": "dynamic", "dynamic_quantile": quantile, "dynamic_max": most}


def _top(scale: Array, used: Array, doubt: Array) -> float:
    sure = (abs(used) < 0.9) & (abs(used) > 2000 * doubt)
    return float(scale[sure].max()) if sure.any() else np.inf


def _x0_in_use(trial: Trial, conventions: Conventions) -> Array:
    """x̂_0 before clipping, the x̂_0 that gives the answer (which is affine in it), and the doubt in that."""
    clips = (None, [0.0, 0.0], [1.0, 1.0])
    free, zero, one = (trial.case.plain(conventions | {"clip": each, "final_clip": None}) for each in clips)
    allowed = judge(trial, conventions | {"clip": 1.0}).allowed
    slope = one - zero
    return np.array([(free - zero) / slope, (trial.got - zero) / slope, allowed / abs(slope)]).reshape(3, -1)


def _shortest(values: Array, doubt: Array, among: Array) -> float | None:
    """The shortest decimal within the doubt of the surest of these values."""
    if not among.any():
        return None
    surest = np.flatnonzero(among)[doubt[among].argmin()]
    near = (float(f"{values[surest]:.{digits}f}") + 0.0 for digits in range(12))
    return next((x for x in near if abs(x - values[surest]) <= doubt[surest]), None)
