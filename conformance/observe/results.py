"""Reads what a method returned into rows and columns, or says what is wrong with its shape."""

from typing import Any

import numpy as np

from ..dtypes import Array
from ..plan.case import Case

PATH_TERMS = (
    *("joint", "eq53", "eq54", "remainder", "remainder_sum", "log_prior", "log_decoder"),
    *("log_reverse", "log_forward", "log_posterior", "log_q_first", "log_q_last"),
)


def _array(result: Any, what: str) -> Array:
    if not isinstance(result, np.ndarray):
        raise ValueError(f"{what} is a {type(result).__name__}, not an array")
    return result.astype(np.float64)


def _per_row(result: Any, rows: int, what: str, shared: bool = False) -> Array:
    values = _array(result, what)
    if values.size == 1 and (shared or rows == 1):
        return np.full((rows, 1, 1), values.item())
    if values.size != rows or values.shape[0] != rows:
        raise ValueError(f"{what} has shape {values.shape}, not one entry for each of {rows} rows")
    return values.reshape(rows, 1, 1)


def _elementwise(result: Any, shape: tuple[int, ...], copies: int, what: str) -> Array:
    values, wanted = _array(result, what), (*shape[:-1], shape[-1] * copies)
    if values.shape != wanted:
        raise ValueError(f"{what} has shape {values.shape}, not {wanted}")
    return values.reshape(shape[0], -1, copies, shape[-1]).swapaxes(1, 2).reshape(shape[0], copies, -1)


def _variance(result: Any, shape: tuple[int, ...]) -> Array:
    """One number a row: of a variance that differs within a row, the entry that stands out most."""
    values = _array(result, "the variance")
    if values.shape == shape[:1]:
        return values.reshape(-1, 1, 1)
    try:
        values = np.broadcast_to(values, shape).reshape(shape[0], -1)
    except ValueError:
        raise ValueError(
            f"the variance has shape {values.shape}, which does not broadcast to {shape}"
        ) from None
    odd = abs(values - np.median(values, axis=1, keepdims=True)).argmax(1)
    return np.asarray(values[np.arange(shape[0]), odd].reshape(-1, 1, 1))


def read(case: Case, result: Any, shape: tuple[int, ...], copies: int) -> tuple[tuple[str, ...], Array]:
    if case.op.name == "q_posterior":
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("the result is not a pair (mean, variance)")
        parts = [_elementwise(result[0], shape, 1, "the mean"), _variance(result[1], shape)]
        return ("mean", "variance"), np.concatenate(parts, axis=-1)
    if case.op.name == "path_terms":
        names = tuple(name for name in PATH_TERMS if isinstance(result, dict) and name in result)
        if not names:
            raise ValueError(f"the result is not a dict with any of {', '.join(PATH_TERMS[:4])}")
        # A sum over no terms may well be a plain 0.
        return names, np.concatenate(
            [_per_row(result[name], shape[0], name, True) for name in names], axis=-1
        )
    if case.op.per_row:
        return ("value",), _per_row(result, shape[0], "the result", shared=not case.op.arrays)
    return ("value",), _elementwise(result, shape, copies, "the result")
