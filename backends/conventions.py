"""The choices on which correct implementations differ."""

import dataclasses
import math
import numbers
from typing import Literal, get_args, get_origin

from alphabar.backends.validation import one_of

Prediction = Literal["epsilon", "x0", "v"]
Spacing = Literal["trailing", "leading", "linspace", "quadratic", "lcm", "karras", "exponential", "beta"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Clipping:
    """How x̂_0 is limited, on any process."""

    clip: float | tuple[float, float] | Literal["dynamic"] | None = None
    dynamic_quantile: float = 0.995
    dynamic_max: float | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if get_origin(field.type) is Literal:
                one_of(field.name, getattr(self, field.name), get_args(field.type))
        if self.clip is not None and self.clip != "dynamic":
            object.__setattr__(self, "clip", _clip_range(self.clip))
        if not 0 <= self.dynamic_quantile <= 1:
            raise ValueError(f"dynamic_quantile must be in [0, 1]; got {self.dynamic_quantile}")
        if self.dynamic_max is not None and not self.dynamic_max >= 1:
            raise ValueError(f"dynamic_max must be at least 1, or None; got {self.dynamic_max}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlowConventions(Clipping):
    """The keyword arguments of `Flow`."""

    prediction: Literal["velocity", "negative_velocity", "x0"] = "velocity"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conventions(Clipping):
    """The keyword arguments of `Diffusion`. docs/diffusion.md describes each."""

    prediction: Prediction = "epsilon"
    variance: Literal["beta_tilde", "beta", "learned_range", "learned"] = "beta_tilde"
    clipped_epsilon: Literal["rederived", "kept"] = "rederived"
    final_alpha_bar: Literal["one", "first"] = "one"
    spacing: Spacing = "trailing"
    offset: Literal[0, 1] = 0
    decoder: Literal["8bit", "gaussian"] = "8bit"
    # The best x̂_0 at the first step has a mean square error of at most β_1/α_1, so β_1 is never
    # overconfident, whatever β_2 is.
    decoder_variance: Literal["beta_1", "beta_tilde_2"] = "beta_1"
    weighting: Literal["elbo", "min_snr"] = "elbo"
    snr_gamma: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.offset and self.spacing not in ("leading", "quadratic"):
            raise ValueError(f"offset=1 is for leading or quadratic spacing, but spacing is {self.spacing!r}")
        if not 0 < self.snr_gamma < math.inf:
            raise ValueError(f"snr_gamma must be positive and finite; got {self.snr_gamma}")

    @property
    def learned(self) -> str | None:
        """The kind of reverse variance, if the model gives it."""
        return self.variance if self.variance in ("learned_range", "learned") else None


def _clip_range(clip: object) -> tuple[float, float]:
    match clip:
        case numbers.Real() if not isinstance(clip, bool) and float(clip) > 0:
            return -float(clip), float(clip)
        case (numbers.Real() as low, numbers.Real() as high) if low < high:
            return float(low), float(high)
    raise ValueError(f"clip must be None, a positive number, a pair low < high, or 'dynamic'; got {clip!r}")
