"""`Flow`: the samplers on flow matching."""

import dataclasses
import functools
import math
import numbers
from typing import Any

from numpy.typing import NDArray

from alphabar.backends import ladders, samplers, spacing
from alphabar.backends.adapters import get_backend
from alphabar.backends.adapters.base import Floats
from alphabar.backends.arrays import Arrays
from alphabar.backends.conventions import FlowConventions
from alphabar.backends.samplers import Calls
from alphabar.backends.sampling import Process
from alphabar.backends.validation import labels_within


class Flow(Process[FlowConventions]):
    """Sampling on x = (1 − σ) x_0 + σ ε. The model is called as model(x, σ), with one σ for each row.

        f = Flow(shift=3.0, backend="numpy", dtype="float32", device="cpu", **conventions)

    `shift` moves the levels towards noise. The conventions, with their defaults first:

        prediction   "velocity" (ε − x_0), "negative_velocity", "x0"
        clip         None, a bound, (low, high), "dynamic" (with dynamic_quantile, dynamic_max)
    """

    _samplers = tuple(samplers.SAMPLERS)

    def __init__(
        self,
        shift: float = 1.0,
        backend: str = "numpy",
        dtype: str = "float32",
        device: str = "cpu",
        **conventions: Any,
    ) -> None:
        if not (isinstance(shift, numbers.Real) and 0 < float(shift) < math.inf):
            raise ValueError(f"shift must be a positive, finite number; got {shift!r:.60}")
        self._shift: float = float(shift)
        super().__init__(Arrays(get_backend(backend, device), dtype), FlowConventions(**conventions))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its definition, without device arrays or compiled code."""
        make = functools.partial(type(self), **dataclasses.asdict(self.conventions))
        return make, (self._shift, self.backend.name, self.dtype, self.backend.device)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shift={self._shift}, {self._settings()})"

    @property
    def shift(self) -> float:
        return self._shift

    def timesteps(self, steps: int | None = None) -> list[float]:
        """The σ from which each step starts, descending from 1."""
        if steps is None:
            raise TypeError("a Flow has no table of steps, so give their number")
        return spacing.shifted(steps, self._shift)

    def noise_level(self, t: Any) -> tuple[Floats, Floats]:
        """α = 1 − σ and σ, in float64 on the host."""
        sigma = labels_within(t, 1)
        return 1 - sigma, sigma

    def _calls(self, labels: NDArray[Any], sampler: str, eta: float | None) -> tuple[NDArray[Any], Calls]:
        sigma, c = labels_within(labels, 1), self.conventions
        if sigma[-1] == 0:
            raise ValueError("timesteps are where steps start, and the last step lands on 0: leave 0 out")
        ladder = ladders.on_flow(sigma, c.prediction)
        return ladder.sigma, samplers.derive(sampler, ladder, eta, c.clip is not None)
