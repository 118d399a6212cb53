"""One configuration of a diffusers scheduler as a subject: from a file, a model folder or a live object."""

import copy
import importlib.util
import inspect
from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..files import read_json
from ..limits import MAX_STEPS

SCHEDULERS = (
    "DDPMScheduler",
    "DDIMScheduler",
    "DDPMParallelScheduler",
    "DDIMParallelScheduler",
    "DDIMInverseScheduler",
)


def _require_in_spec(name: object) -> None:
    if name not in SCHEDULERS:
        raise CannotRun(f"{name} is outside the spec, which covers DDPM and DDIM: {', '.join(SCHEDULERS)}")


def from_path(path: Path, steps: int | None, dtypes: Any) -> list[type]:
    if path.is_dir():
        places = [path / "scheduler_config.json", path / "scheduler" / "scheduler_config.json"]
        if not (found := [place for place in places if place.is_file()]):
            raise CannotRun(f"{path} holds neither scheduler_config.json nor scheduler/scheduler_config.json")
        path = found[0]
    config = read_json(path, dict[str, Any], "a scheduler's configuration")
    if "_class_name" not in config:
        raise CannotRun(f"{path} has no _class_name, so it does not say which scheduler it configures")
    _require_in_spec(config["_class_name"])
    total = config.get("num_train_timesteps", 1000)
    if not isinstance(total, int) or not 1 <= total <= MAX_STEPS:
        raise CannotRun(
            f"num_train_timesteps is {total!r}; alphabar takes an integer from 1 to {MAX_STEPS:,}"
        )
    if importlib.util.find_spec("diffusers") is None:
        raise CannotRun("diffusers is not installed. Install it with: pip install diffusers torch")
    import diffusers

    kind = getattr(diffusers, config["_class_name"])
    for key, parameter in inspect.signature(kind.__init__).parameters.items():
        default, value = parameter.default, config.get(key, parameter.default)
        wanted = (
            (int | float | None)
            if isinstance(default, bool)
            else str
            if isinstance(default, str)
            else int | float
        )
        if isinstance(default, int | float | str) and not isinstance(value, wanted):
            raise CannotRun(f"{key} is {value!r} in {path}, where a value such as {default!r} belongs")
    return from_scheduler(kind.from_config(config), steps, dtypes)


def from_scheduler(scheduler: Any, steps: int | None, dtypes: Any) -> list[type]:
    """Copies are checked, so a subclass or an edited table counts, and the original is untouched."""
    import diffusers

    from . import diffusers_parts

    names = [kind.__name__ for kind in type(scheduler).__mro__]
    name = next((name for name in names if name in SCHEDULERS), names[0])
    _require_in_spec(name)
    defaults = inspect.signature(getattr(diffusers, name).__init__).parameters
    config = {
        key: x
        for key, x in scheduler.config.items()
        if key in defaults and _differs(x, defaults[key].default)
    }
    steps = steps or scheduler.num_inference_steps
    members: dict[str, Any] = {"step_counts": (steps,)} if steps else {}
    return diffusers_parts.configured(name, config, build=lambda **_: copy.deepcopy(scheduler), **members)


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)
