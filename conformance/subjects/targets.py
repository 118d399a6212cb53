"""Turns a target into subject classes. This imports the user's code, so it runs where the subject does."""

import functools
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from alphabar.backends import BACKENDS, Backend, Diffusion, Flow, get_backend

from ..errors import CannotRun
from ..libraries import LIBRARIES
from ..ops import ARGUMENTS, TABLES
from . import scripts

ENTRY_POINTS = "alphabar.subjects"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Resolved:
    subjects: list[Any]  # classes, or one instance
    packages: tuple[str, ...] = ()  # whose versions the report states
    code: str = ""  # for reproductions: it sets `subject` to the class or the instance, from any folder
    target: str = ""  # and code that sets `target` to what `alphabar.check` takes
    left_out: list[str] = field(default_factory=list)


def installed_backends(device: str = "cpu") -> list[str]:
    """Those that can have arrays on that kind of device."""
    names = [
        name for name in BACKENDS if importlib.util.find_spec(name) and (name, device) != ("numpy", "gpu")
    ]
    if not names:
        raise CannotRun("NumPy has no GPU, and none of torch, jax and tensorflow is installed")
    return names


def name_of(target: Any) -> str:
    if isinstance(target, str | Path):
        return str(target)
    if isinstance(target, dict):
        return str(target.get("__name__", "namespace"))
    return str(
        target.__name__ if inspect.isclass(target) or inspect.ismodule(target) else type(target).__name__
    )


def is_known(target: Any) -> bool:
    """Whether loading it runs no code of the user's."""
    return isinstance(target, str) and (target in BACKENDS or target.partition(":")[0] in LIBRARIES)


def backend(framework: str, device: str) -> Backend:
    try:
        return get_backend(framework, device)
    except (ImportError, RuntimeError) as error:  # not installed, or no GPU
        raise CannotRun(str(error)) from error


def device_name(backend: Backend) -> str:
    """As the framework takes it. JAX and TensorFlow know "cpu" and "gpu"; PyTorch has other names."""
    return str(backend.native_device if backend.name == "torch" else backend.device)


def is_a(target: Any, *names: str) -> bool:
    """Whether it is, or is of, a class of one of these names, whose library need not be imported for that."""
    return any(
        base.__name__ in names for base in (target if inspect.isclass(target) else type(target)).__mro__
    )


def _library(module: str) -> Any:
    return importlib.import_module(f"alphabar.conformance.libraries.{module}")


def resolve(
    target: Any, steps: int | None = None, device: str = "cpu", dtypes: Sequence[str] = ()
) -> Resolved:
    if isinstance(target, str | Path):
        return _from_text(str(target), steps, device, dtypes)
    kind = target if inspect.isclass(target) else type(target)
    module = sys.modules.get(kind.__module__)
    if inspect.isclass(target) and module and getattr(module, kind.__qualname__, None) is kind:
        return _from_object(target, steps, dtypes, _import_code(module, kind.__qualname__))
    return _from_object(target, steps, dtypes)


def _import_code(module: Any, name: str) -> str:
    """Code that sets `subject` to a member of a module. A script that is running has none."""
    if module.__name__ == "__main__" or not getattr(module, "__file__", None):
        return ""
    path = Path(module.__file__).resolve()
    depth = module.__name__.count(".") + (path.stem == "__init__")
    if (
        path.stem in ("__init__", module.__name__.rpartition(".")[2])
        and module.__name__.replace(".", "").isidentifier()
    ):
        found = f"importlib.import_module({module.__name__!r})"
    else:
        found = f"types.SimpleNamespace(**runpy.run_path({str(path)!r}))"
    tools = "importlib, sys" if "import_module" in found else "runpy, sys, types"
    return (
        f"import {tools}\nsys.path.insert(0, {str(path.parents[depth])!r})\nsubject = {found}"
        + f".{name}" * bool(name)
    )


def _from_object(target: Any, steps: int | None, dtypes: Sequence[str], code: str = "") -> Resolved:
    if is_a(target, "DiffusionPipeline", "ModularPipeline") and not inspect.isclass(target):
        target = getattr(target, "scheduler", target)
    kind = target if inspect.isclass(target) else type(target)
    if is_a(target, "SchedulerMixin"):
        scheduler = target() if inspect.isclass(target) else target
        return Resolved(_library("diffusers_config").from_scheduler(scheduler, steps, dtypes), ("diffusers",))
    if isinstance(target, Diffusion | Flow):
        target = _library("processes").subject(target)
        code = (
            code and f"{code}\nfrom {type(target).__module__} import subject as wrap\nsubject = wrap(subject)"
        )
    elif isinstance(target, dict) or inspect.ismodule(target):
        target = scripts.subject_of(target if isinstance(target, dict) else vars(target), name_of(target))
    elif isinstance(target, list | tuple) and target and all(map(inspect.isclass, target)):
        return Resolved(list(target), code=code)  # the configurations of one subject
    if not inspect.isclass(target) and not _looks_like_subject(target):
        raise CannotRun(f"a {kind.__name__} is not a subject: it has none of {', '.join(ARGUMENTS)}")
    return Resolved([target], code=code, target=code and f"{code}\ntarget = subject")


def _from_text(target: str, steps: int | None, device: str, dtypes: Sequence[str]) -> Resolved:
    by_name = f"target = {target!r}"
    if target in BACKENDS:
        backend(target, device)
        return Resolved(_library("backends").subjects(target), target=by_name)
    if target in LIBRARIES:
        adapter, package = LIBRARIES[target]
        if importlib.util.find_spec(package) is None:
            raise CannotRun(f"{target} is not installed. Install it with: pip install {target} torch")
        left_out: list[str] = getattr(_library(adapter), "left_out", list)()
        return Resolved(_library(adapter).subjects(), (target,), target=by_name, left_out=left_out)
    if target.startswith("diffusers:"):
        subjects = _library("diffusers_config").from_name(target.removeprefix("diffusers:"), steps, dtypes)
        return Resolved(subjects, ("diffusers",), target=by_name)
    for entry in metadata.entry_points(group=ENTRY_POINTS, name=target):
        return Resolved(list(entry.load()()), (entry.dist.name,) if entry.dist else (), target=by_name)
    if target.lower().endswith(".json") or Path(target).is_dir():
        subjects = _library("diffusers_config").from_path(Path(target), steps, dtypes)
        return Resolved(subjects, ("diffusers",), target=f"target = {str(Path(target).resolve())!r}")
    if target.endswith(".ipynb"):
        return _from_script(scripts.run_notebook(Path(target)), target)
    if _HUB_ID.fullmatch(target) and not target.endswith(".py") and not Path(target).parent.exists():
        return Resolved(
            _library("diffusers_config").from_hub(target, steps, dtypes), ("diffusers",), target=by_name
        )
    place, colon, name = (target, "", "") if target.endswith(".py") else target.rpartition(":")
    if place.endswith(".py"):
        module = _import_file(Path(place))
        if not name and not _subjects_in(module):
            return _from_script(module, place)
        name = name or _only_subject(module, place)
    elif colon and place and name:
        sys.path.insert(0, str(Path.cwd()))
        module = importlib.import_module(place)
    else:
        registered = [entry.name for entry in metadata.entry_points(group=ENTRY_POINTS)]
        names = ", ".join([*BACKENDS, *LIBRARIES, *registered])
        raise CannotRun(
            f"unknown target {target!r}. Give file.py:Class, module:Class, a scheduler_config.json, "
            f"a model's folder or hub id, diffusers:Scheduler, a recorded run, or one of: {names}"
        )
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        subjects = ", ".join(_subjects_in(module)) or "none"
        raise CannotRun(f"{place} has no {name!r}. Its subjects: {subjects}") from None
    resolved = _from_object(found, steps, dtypes, _import_code(module, name))
    if place.endswith(".py"):  # by name, it runs in a process of its own
        return replace(resolved, target=f"target = {f'{Path(place).resolve()}:{name}'!r}")
    return resolved


def _from_script(module: Any, place: str) -> Resolved:
    path = str(Path(place).resolve())
    code = f"from {__name__} import resolve\n(subject,) = resolve({path!r}).subjects"
    return Resolved([scripts.subject_of(vars(module), place)], code=code, target=f"target = {path!r}")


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
