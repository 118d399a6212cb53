"""One configuration of a diffusers scheduler: by name, or from a file, a model or a live object."""

import copy
import difflib
import importlib.util
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..files import read_json
from ..limits import MAX_STEPS

_PLACES = ("scheduler_config.json", "scheduler/scheduler_config.json")
_INDEX = "model_index.json"


def _require_diffusers() -> None:
    if importlib.util.find_spec("diffusers") is None:
        raise CannotRun("diffusers is not installed. Install it with: pip install diffusers torch")


def _covered(names: list[str]) -> str:
    """The first of these classes that there is an adapter for."""
    _require_diffusers()
    from . import diffusers_parts, diffusers_samplers
    from .diffusers_ import why_left_out

    known = (*diffusers_parts.SCHEDULERS, *diffusers_samplers.SCHEDULERS)
    if found := [name for name in names if name in known]:
        return found[0]
    if reason := why_left_out(names[0]):
        raise CannotRun(f"{names[0]} is not covered: {reason}")
    near = difflib.get_close_matches(names[0], known, 1, 0)
    raise CannotRun(f"diffusers has no scheduler {names[0]!r}; did you mean {near[0]}?")


def from_name(name: str, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    return _from_config({"_class_name": name}, name, steps, dtypes)


def from_hub(model: str, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    """Only the scheduler's settings are fetched."""
    _require_diffusers()
    import huggingface_hub as hub

    found, reason = {}, ""
    for name in (_INDEX, *_PLACES[::-1]):
        try:
            found[name] = Path(hub.hf_hub_download(model, name))
        except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
            reason = str(error).splitlines()[0]
        if name != _INDEX and name in found:
            return _from_files(found[name], found.get(_INDEX), steps, dtypes)
    raise CannotRun(
        f"{model} is no file or folder, and the Hugging Face hub gave no scheduler for it: {reason}"
    )


def from_path(path: Path, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    folder = path.parent if path.name == _INDEX else path
    if not folder.is_dir():
        return _from_files(path, None, steps, dtypes)
    if not (found := [folder / place for place in _PLACES if (folder / place).is_file()]):
        raise CannotRun(f"{folder} holds neither {' nor '.join(_PLACES)}, nor the arrays of a recorded run")
    return _from_files(found[0], folder / _INDEX if (folder / _INDEX).is_file() else None, steps, dtypes)


def _from_files(path: Path, index: Path | None, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    config = read_json(path, dict[str, Any], "a scheduler's configuration")
    match read_json(index, dict[str, Any], "a model's index") if index else {}:
        case {"scheduler": [_, str(name)]}:  # this is the class that a pipeline loads
            config["_class_name"] = name
    if not isinstance(config.get("_class_name"), str):
        raise CannotRun(f"{path} has no _class_name, so it does not say which scheduler it configures")
    return _from_config(config, str(path), steps, dtypes)


def _from_config(config: dict[str, Any], place: str, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    total = config.get("num_train_timesteps", 1000)
    if not isinstance(total, int) or not 1 <= total <= MAX_STEPS:
        raise CannotRun(
            f"num_train_timesteps is {total!r}; alphabar takes an integer from 1 to {MAX_STEPS:,}"
        )
    name = _covered([config["_class_name"].removeprefix("Flax")])
    kind = getattr(importlib.import_module("diffusers"), name)
    for key, parameter in inspect.signature(kind.__init__).parameters.items():
        default, value = parameter.default, config.get(key, parameter.default)
        wanted = (
            str if isinstance(default, str) else int | float | None
        )  # a number that is not used may be null
        if isinstance(default, int | float | str) and not isinstance(value, wanted):
            raise CannotRun(f"{key} is {value!r} in {place}, where a value such as {default!r} belongs")
    try:
        scheduler = kind.from_config(config)
    except Exception as error:
        raise CannotRun(f"diffusers refuses the settings of {place}: {error}") from error
    return _subjects(scheduler, {"step_counts": (steps,)} if steps else {}, dtypes)


def from_scheduler(scheduler: Any, steps: int | None, dtypes: Sequence[str]) -> list[type]:
    """Unless `steps` says otherwise, it is checked on the list that it was last given."""
    timesteps: Any = getattr(scheduler, "timesteps", ())
    custom = getattr(scheduler, "custom_timesteps", False)
    count = len(timesteps) if custom else getattr(scheduler, "num_inference_steps", None)
    if steps or not count:
        return _subjects(scheduler, {"step_counts": (steps,)} if steps else {}, dtypes)
    own: dict[str, Any] = {
        "list_options": {"mu": 1.0} if scheduler.config.get("use_dynamic_shifting") else {}
    }
    if custom:
        own["list_options"] = {"num_inference_steps": None, "timesteps": timesteps.tolist()}
    elif hasattr(scheduler, "sigmas"):
        own["own_list"] = {"timesteps": timesteps.cpu().clone(), "sigmas": scheduler.sigmas.cpu().clone()}
    return _subjects(scheduler, {"step_counts": (count,)}, dtypes, own)


def described(scheduler: Any) -> tuple[str, dict[str, Any]]:
    """Its class in diffusers, and those of its settings that are not the default."""
    from .diffusers_parts import settings_of

    name = _covered([kind.__name__ for kind in type(scheduler).__mro__])
    defaults = settings_of(name, {})
    return name, {k: x for k, x in scheduler.config.items() if k in defaults and _differs(x, defaults[k])}


def _subjects(
    scheduler: Any, members: dict[str, Any], dtypes: Sequence[str], own: dict[str, Any] | None = None
) -> list[type]:
    """Copies are checked, so a subclass or an edited table counts, and the original is untouched."""
    from . import diffusers_parts, diffusers_samplers

    name, config = described(scheduler)
    members |= {"build": lambda **_: copy.deepcopy(scheduler), "dtypes": tuple(dtypes) or ("float32",)}
    if name in diffusers_parts.SCHEDULERS:
        if not getattr(scheduler, "custom_timesteps", False) or own is None:
            return diffusers_parts.configured(name, config, **members)
        members["conventions"] = {"sampler": "ddpm"}
    return diffusers_samplers.samplers(name, config, **members, **(own or {}))


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)
