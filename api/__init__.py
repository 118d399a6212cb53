"""alphabar: is this diffusion sampler right, and if not, what is wrong?

Names are imported on first use, so that the command line and the pytest plugin start at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alphabar.backends import Diffusion, Flow, schedules
    from alphabar.conformance.entry import check
    from alphabar.conformance.errors import CannotRun
    from alphabar.conformance.pytest_plugin import conformance_tests
    from alphabar.conformance.recordings.capturing import record
    from alphabar.conformance.reports.report import Report

__all__ = ["CannotRun", "Diffusion", "Flow", "Report", "check", "conformance_tests", "record", "schedules"]

_HOMES = {
    "CannotRun": "alphabar.conformance.errors",
    "Diffusion": "alphabar.backends",
    "Flow": "alphabar.backends",
    "Report": "alphabar.conformance.reports.report",
    "check": "alphabar.conformance.entry",
    "conformance_tests": "alphabar.conformance.pytest_plugin",
    "record": "alphabar.conformance.recordings.capturing",
    "schedules": "alphabar.backends",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alphabar' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
