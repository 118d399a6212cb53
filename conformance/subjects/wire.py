"""The shapes of the JSON lines of spec/protocol.md."""

import math
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ..dtypes import Array

PROTOCOL = 1


class Tensor(Struct, forbid_unknown_fields=True):
    """An array in row-major order. Null is NaN."""

    shape: list[int]
    data: list[float | Literal["nan", "inf", "-inf"] | None]

    def array(self) -> Array:
        if min(self.shape, default=0) < 0 or math.prod(self.shape) != len(self.data):
            raise ValueError(f"an array of shape {self.shape} has {len(self.data)} numbers")
        return np.array(self.data, dtype=np.float64).reshape(self.shape)


class Greeting(Struct, forbid_unknown_fields=True):
    """The result of `describe`."""

    protocol: Literal[1]
    methods: dict[str, list[str]]
    name: str = ""
    constructor: list[Literal["betas", "alpha_bars"]] = []
    dtypes: list[str] = msgspec.field(default_factory=lambda: ["float32"])
    first_step: int = 0
    scalar_t: bool = False
    conventions: dict[str, Any] = {}
    data_rank: int | None = None
    data_shape: list[int] | None = None


class ModelRequest(Struct, forbid_unknown_fields=True):
    x_t: Tensor
    t: float | Tensor


class Answer(Struct, forbid_unknown_fields=True):
    """A line from the subject. It has exactly one of these members."""

    result: Any = UNSET
    error: str | UnsetType = UNSET
    refused: str | UnsetType = UNSET
    unsupported: str | UnsetType = UNSET
    model: ModelRequest | UnsetType = UNSET


def wire(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "data": value.ravel().tolist()}
    raise NotImplementedError
