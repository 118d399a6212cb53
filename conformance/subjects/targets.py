"""Turns a target into subject classes. This imports the user's code, so it runs where the subject does."""

import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from alphabar.backends import BACKENDS, Backend, get_backend

from ..errors import CannotRun
from ..libraries import LIBRARIES
from ..ops import ARGUMENTS, TABLES

ENTRY_POINTS = "alphabar.subjects"


@dataclass
class Resolved:
    subjects: list[Any]  # classes, or one instance
    packages: tuple[str, ...] = ()  # whose versions the report states
    expression: str = ""  # code that evaluates to the class, for reproductions


def installed_backends() -> list[str]:
    return [name for name in BACKENDS if importlib.util.find_spec(name)]


def name_of(target: Any) -> str:
    if isinstance(target, str | Path):
        return str(target)
    return str(target.__name__ if inspect.isclass(target) else type(target).__name__)


def is_known(target: Any) -> bool:
    """Whether loading it runs no code of the user's."""
    return isinstance(target, str) and (target in BACKENDS or target in LIBRARIES)


def backend(framework: str, device: str) -> Backend:
    try:
        return get_backend(framework, device)
    except (ImportError, RuntimeError) as error:  # not installed, or no GPU
        raise CannotRun(str(error)) from error


def _library(module: str) -> Any:
    return importlib.import_module(f"alphabar.conformance.libraries.{module}")


def resolve(target: Any, steps: int | None = None, device: str = "cpu") -> Resolved:
    if isinstance(target, str | Path):
        return _from_text(str(target), steps, device)
    return _from_object(target, steps)


def _from_object(target: Any, steps: int | None, expression: str = "") -> Resolved:
    kind = target if inspect.isclass(target) else type(target)
    if any(base.__name__ == "SchedulerMixin" for base in kind.__mro__):
        scheduler = target() if inspect.isclass(target) else target
        return Resolved(_library("diffusers_config").from_scheduler(scheduler, steps), ("diffusers",))
    if isinstance(target, list | tuple):
        return Resolved(list(target))
    if not inspect.isclass(target) and not _looks_like_subject(target):
        raise CannotRun(f"a {kind.__name__} is not a subject: it has none of {', '.join(ARGUMENTS)}")
    importable = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
    if not expression and importable and kind.__module__ != "__main__":
        expression = f"importlib.import_module({kind.__module__!r}).{kind.__qualname__}"
    return Resolved([target], expression=expression if inspect.isclass(target) else "")


def _from_text(target: str, steps: int | None, device: str) -> Resolved:
    if target in BACKENDS:
        backend(target, device)
        return Resolved(_library("backends").subjects(target))
    if target in LIBRARIES:
        adapter, package = LIBRARIES[target]
        if importlib.util.find_spec(package) is None:
            raise CannotRun(f"{target} is not installed. Install it with: pip install {target} torch")
        return Resolved(_library(adapter).subjects(), (target,))
    for entry in metadata.entry_points(group=ENTRY_POINTS, name=target):
        return Resolved(list(entry.load()()), (entry.dist.name,) if entry.dist else ())
    if target.lower().endswith(".json") or Path(target).is_dir():
        return Resolved(_library("diffusers_config").from_path(Path(target), steps), ("diffusers",))
    place, colon, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if place.endswith(".py"):
        module, expression = _import_file(Path(place)), f"runpy.run_path({place!r})"
        name = name or _only_subject(module, place)
        expression += f"[{name!r}]"
    elif colon and place and name:
        sys.path.insert(0, str(Path.cwd()))
        module, expression = importlib.import_module(place), f"importlib.import_module({place!r}).{name}"
    else:
        registered = [entry.name for entry in metadata.entry_points(group=ENTRY_POINTS)]
        raise CannotRun(
            f"unknown target {target!r}. Give file.py:Class, module:Class, a scheduler_config.json, "
            f"a model folder, or one of: {', '.join([*BACKENDS, *LIBRARIES, *registered])}"
        )
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise CannotRun(
                f"{place} has no {name!r}. Its subjects: {', '.join(_subjects_in(module)) or 'none'}"
            )
        found = getattr(found, part)
    return _from_object(found, steps, expression)


def _import_file(path: Path) -> Any:
    if not path.is_file():
        raise CannotRun(f"there is no file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # as `python file.py` would
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_under_check"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _looks_like_subject(thing: Any) -> bool:
    return any(hasattr(thing, name) for name in (*ARGUMENTS, *TABLES))


def _subjects_in(module: Any) -> list[str]:
    return [
        name
        for name, thing in vars(module).items()
        if inspect.isclass(thing) and thing.__module__ == module.__name__ and _looks_like_subject(thing)
    ]


def _only_subject(module: Any, place: str) -> str:
    names = _subjects_in(module)
    if len(names) != 1:
        raise CannotRun(f"name the class, as in {place}:Class. Its subjects: {', '.join(names) or 'none'}")
    return names[0]
