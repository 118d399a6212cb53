"""A recorded run as named arrays. It is read and written without pickle."""

import io
import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..dtypes import DTYPES, Array
from ..errors import CannotRun
from ..files import write_atomically
from ..limits import MAX_STEPS

NAMES = ("x", "output", "t", "result", "betas", "alpha", "sigma", "noise")
_SUFFIXES = (".npz", ".safetensors")
_UNREADABLE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)
_FEWEST = 96  # numbers in x; fewer cannot tell a step's weights apart


@dataclass(eq=False)
class Recording:
    """What `alphabar.record` gives, and `alphabar.check` takes."""

    arrays: dict[str, Array] = field(default_factory=dict)
    conventions: dict[str, Any] = field(default_factory=dict)
    name: str = "recorded run"
    path: Path | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.npz` file that `alphabar check` takes."""
        if Path(path).suffix != ".npz":
            raise CannotRun(f"a run is saved as a .npz file; got {path}")
        content = io.BytesIO()
        arrays: dict[str, Any] = checked(self.arrays)
        np.savez(content, conventions=json.dumps(self.conventions), **arrays)
        write_atomically(Path(path), content.getvalue())


def is_recording(target: object) -> bool:
    if not isinstance(target, str | Path):
        return isinstance(target, Recording)
    path = Path(target)
    return path.suffix.lower() in _SUFFIXES or any(os.path.isfile(path / f"{name}.npy") for name in NAMES)


def read(path: Path) -> Recording:
    arrays, what = {}, str(path)
    try:
        if path.is_dir():
            for name in NAMES:
                if (file := path / f"{name}.npy").exists():
                    what = f"the array `{name}` in {path}"
                    with file.open("rb") as stream:
                        arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
        elif path.suffix.lower() == ".safetensors":
            arrays = safetensors.numpy.load_file(path)
        else:
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                for name in (each for each in (*NAMES, "conventions") if each in archive):
                    what = f"the array `{name}` in {path}"
                    arrays[name] = np.asarray(archive[name])
        conventions = dict(json.loads(str(arrays.pop("conventions", "{}"))))
    except FileNotFoundError:
        raise CannotRun(f"there is no file {path}") from None
    except (*_UNREADABLE, TypeError, safetensors.SafetensorError) as error:
        raise CannotRun(
            f"cannot read {what}; it may be cut off, or hold no plain numbers: {error}"
        ) from error
    return Recording(arrays, conventions, str(path), path)


def _numbers(name: str, array: Array) -> Array:
    if array.dtype == "V2":  # how NumPy saves bfloat16
        array = array.view(DTYPES["bfloat16"])
    if array.dtype.name not in DTYPES and (array.dtype.kind not in "iu" or name != "t"):
        raise CannotRun(f"the array `{name}` holds {array.dtype}, where floating-point numbers belong")
    if name in ("t", "betas", "alpha", "sigma") and not np.isfinite(array).all():
        raise CannotRun(f"the array `{name}` holds values that are not finite")
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def checked(given: dict[str, Array]) -> dict[str, Array]:
    """The arrays of the contract, or `CannotRun` with the name of one that breaks it."""
    on_levels = "alpha" in given or "sigma" in given
    for name in (*NAMES[:4], *(("alpha", "sigma") if on_levels else ("betas",))):
        if name not in given:
            raise CannotRun(
                f"the run has no array `{name}`. It needs x, output, t, "
                "result, and betas or else alpha and sigma"
            )
    arrays = {name: _numbers(name, given[name]) for name in NAMES if name in given}
    x = arrays["x"]
    if x.ndim < 2 or not len(x) or x[0].size < _FEWEST:
        raise CannotRun(
            f"the array `x` has shape {x.shape}; it must be (calls, ...), "
            f"with {_FEWEST} numbers or more a call"
        )
    for name in ("t", "alpha", "sigma"):  # a model is told its label once for each row
        each = arrays.get(name)
        if each is not None and each.ndim > 1 and each.size:
            rows = each.reshape(len(each), -1)
            arrays[name] = rows[:, 0] if (rows == rows[:, :1]).all() else each
    shapes = {"output": x.shape, "result": x.shape[1:]} | dict.fromkeys(("t", "alpha", "sigma"), x.shape[:1])
    shapes["noise"] = (*arrays.get("noise", x).shape[:1], *x.shape[1:])
    for name, shape in shapes.items():
        if name in arrays and arrays[name].shape != shape:
            raise CannotRun(
                f"the array `{name}` has shape {arrays[name].shape}, "
                f"but `x` has {x.shape}, so it must have {shape}"
            )
    if on_levels:
        alpha, sigma = arrays["alpha"], arrays["sigma"]
        if min(alpha.min(), sigma.min()) < -1e-6 or (alpha + sigma).min() <= 0:
            raise CannotRun("the arrays `alpha` and `sigma` must not be negative, nor both zero")
    if (betas := arrays.get("betas")) is not None:
        if betas.ndim != 1 or not 1 <= len(betas) <= MAX_STEPS:
            raise CannotRun(
                f"the array `betas` has shape {betas.shape}; it must be (T,), up to {MAX_STEPS:,}"
            )
        if betas.min() <= 0 or betas.max() > 1:
            raise CannotRun("the array `betas` must lie in (0, 1]")
    return arrays
