"""A script, a notebook or a namespace as a subject: `betas`, and functions under the contract's names."""

import inspect
import re
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from alphabar.backends import BACKENDS

from ..errors import CannotRun
from ..ops import ARGUMENTS, TABLES
from .describe import Members

_PACKAGES = {**{name: name for name in BACKENDS}, "jaxlib": "jax"}
# IPython's own lines. The magics that only time or silence a cell leave its code to run.
_MAGIC = re.compile(r"^([ \t]*)(?:%time +|(?:\w+ *= *)?(?:%[%a-zA-Z]|!(?!=)).*|[\w.]+\?\??$)", re.MULTILINE)
_FOREIGN_CELL = re.compile(r"\s*%%(?!time\b|capture\b)")


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def run_notebook(path: Path) -> types.ModuleType:
    """Its code cells in order, as if they were a module that is imported."""
    try:
        cells = msgspec.json.decode(path.read_bytes(), type=_Notebook).cells
    except (OSError, msgspec.MsgspecError) as error:
        raise CannotRun(f"cannot read {path} as a notebook: {error}") from error
    module = sys.modules[f"{path.stem}_notebook"] = types.ModuleType(f"{path.stem}_notebook")
    sys.path.insert(0, str(path.resolve().parent))
    for number, cell in enumerate(cells, 1):
        source = "".join(cell.source)
        if cell.cell_type == "code" and not _FOREIGN_CELL.match(source):
            name = f"{path.name}, cell {number}"
            try:
                exec(_compiled(source, name), vars(module))
            except Exception as error:
                raise CannotRun(f"{name} raises {type(error).__name__}: {error}") from error
    return module


def _compiled(source: str, name: str) -> types.CodeType:
    try:
        return compile(source, name, "exec")
    except SyntaxError:
        plain = _MAGIC.sub(lambda found: found[1] + "pass" * (not found[0].endswith(" ")), source)
        return compile(plain, name, "exec")


def subject_of(names: Mapping[str, Any], place: str) -> types.SimpleNamespace:
    """Its other functions come along, so that a misspelt name is noticed."""
    if not any(callable(names.get(name)) for name in ARGUMENTS) and not set(TABLES) <= set(names):
        raise CannotRun(
            f"{place} has no subject: no class, and no function with a name such as q_sample, sample or "
            "training_loss. `alphabar init` writes one to fill in"
        )
    if not {*TABLES, "noise_level"} & set(names):
        raise CannotRun(f"{place} has functions to check, but no `betas`, `alpha_bars` or `noise_level(t)`")
    contract = {*ARGUMENTS, *TABLES, *Members.__struct_fields__}
    members = {
        name: value
        for name, value in names.items()
        if name in contract or (inspect.isfunction(value) and value.__globals__ is names)
    }
    return types.SimpleNamespace({"framework": _framework(names)} | members)


def _framework(names: Mapping[str, Any]) -> str:
    """That of its table. Without one, the framework that it imports, if that is only one."""
    tables = [type(names[name]).__module__ for name in TABLES if name in names][:1]
    imported = [each.__name__ for each in names.values() if inspect.ismodule(each)]
    found = {_PACKAGES.get(name.partition(".")[0], "numpy") for name in tables or imported} - {"numpy"}
    return found.pop() if len(found) == 1 else "numpy"
