"""alphabar: is this implementation of DDPM or DDIM right, and if not, what is wrong?

Names are imported on first use, so that the command line and the pytest plugin start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alphabar.backends import Diffusion, schedules
    from alphabar.conformance.report import Report
    from alphabar.conformance.runner import check

__all__ = ["Diffusion", "Report", "check", "schedules"]

_HOMES = {
    "Diffusion": "alphabar.backends",
    "Report": "alphabar.conformance.report",
    "check": "alphabar.conformance.runner",
    "schedules": "alphabar.backends",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alphabar' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
