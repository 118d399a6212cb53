"""One thin adapter for each framework, imported on demand."""

import functools
import importlib
import importlib.util

from alphabar.backends.adapters.base import Backend

BACKENDS = ("numpy", "torch", "jax", "tensorflow")
DEVICES = ("cpu", "gpu")


def require(module: str, purpose: str) -> None:
    """Raise ImportError, with the install command, unless the extra `module` is installed."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(
            f"{purpose} needs {module}, which is not installed. "
            f'In a clone of alphabar, run: pip install ".[{module}]"'
        )


def get_backend(name: str, device: str = "cpu") -> Backend:
    """The adapter for framework `name`, placing arrays on `device`."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {name!r}")
    if device not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}; got {device!r}")
    return _load(name, device)


@functools.cache
def _load(name: str, device: str) -> Backend:
    require(name, f"the {name} backend")
    backend: Backend = importlib.import_module(f"{__name__}._{name}").Adapter(device)
    return backend
