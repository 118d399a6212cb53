"""The four floating-point types, and the constants of the tolerance rule (TOL-1)."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Finest first.
DTYPES: dict[str, Any] = {
    "float64": np.float64,
    "float32": np.float32,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
}
_finfo: Any = ml_dtypes.finfo
ROUNDOFF = {name: float(_finfo(kind).eps) / 2 for name, kind in DTYPES.items()}
TINY = {name: float(_finfo(kind).smallest_normal) for name, kind in DTYPES.items()}
LARGEST = {name: float(_finfo(kind).max) for name, kind in DTYPES.items()}
CONFORMANT = 2.0**-24
ACCURATE = 2.0**-53


def rounded(values: Array, dtype: str) -> Array:
    """`values` rounded to `dtype`, as float64."""
    return values.astype(DTYPES[dtype]).astype(np.float64)


def exact_in_all(values: Array) -> Array:
    """Nearby numbers that every dtype holds exactly, without subnormals.

    A cast from float64 to bfloat16 rounds once in some releases of ml_dtypes, and twice in others. Each of
    these two casts has one meaning.
    """
    nearby = rounded(values.astype(np.float32), "bfloat16")
    return np.where(np.abs(values) < TINY["float16"], 0.0, nearby)
