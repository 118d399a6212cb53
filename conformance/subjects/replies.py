"""Turns what a Python subject returns or raises into something that can be sent."""

import dis
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from alphabar.backends import BACKENDS, to_numpy

from ..dtypes import DTYPES
from .messages import Reply


def failure(error: BaseException) -> Reply:
    frames = list(traceback.walk_tb(error.__traceback__))
    message = f"{type(error).__name__}: {error}".removesuffix(": ")[:2000]
    own = Path(__file__).parent
    if outside := [
        (f, n)
        for f, n in frames
        if Path(f.f_code.co_filename).parent != own and f.f_code.co_filename[0] != "<"
    ]:
        frame, line = outside[-1]
        message += f" ({Path(frame.f_code.co_filename).name}, line {line})"
    if isinstance(error, NotImplementedError):
        return Reply("unsupported", message=message)
    # A refusal is deliberate: a `raise` or an `assert` with a reason, not an operation that broke.
    # The frameworks raise their own errors in the same way, but know nothing of schedules.
    last = frames[-1][0]
    theirs = str(last.f_globals.get("__name__")).partition(".")[0] in (
        *BACKENDS,
        "jaxlib",
        "keras",
        "scipy",
        "einops",
    )
    deliberate = not theirs and dis.opname[last.f_code.co_code[_last_instruction(error)]] == "RAISE_VARARGS"
    refused = (
        deliberate and isinstance(error, ValueError | AssertionError | RuntimeError) and bool(str(error))
    )
    return Reply("refused" if refused else "exception", message=message)


def _last_instruction(error: BaseException) -> int:
    link = error.__traceback__
    assert link is not None
    while link.tb_next is not None:
        link = link.tb_next
    return link.tb_lasti


def on_host(method: str, result: Any) -> Any:
    """A result as NumPy arrays that the subject cannot change afterwards."""
    if isinstance(result, Mapping):
        return {str(name): on_host("", value) for name, value in result.items()}
    if method == "timesteps" and isinstance(result, Iterable) and not hasattr(result, "shape"):
        result = list(result)
        result = result if set(map(type, result)) == {int} else [on_host("", each) for each in result]
    elif isinstance(result, tuple) or (method in ("q_posterior", "noise_level") and isinstance(result, list)):
        return tuple(on_host("", each) for each in result)
    array = np.array(to_numpy(result))
    if array.dtype.kind not in "fiub" and array.dtype.name not in DTYPES:
        raise TypeError("None" if result is None else f"a {type(result).__name__} of {array.dtype}")
    return array
