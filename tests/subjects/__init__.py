"""Subjects for the tests: right ones in many styles, and wrong ones made by editing their source."""

import inspect
import textwrap
from pathlib import Path

import pytest

from alphabar.conformance.ops import ARGUMENTS

STUBS = Path(__file__).parents[1] / "stubs"


def edited(base, *edits, only=None, **members):
    """A subclass of `base` with each `old` in its source replaced: edited(Base, old, new, old, new).

    `only` names the methods of the contract that it keeps, so that a test pays for no others.
    """
    methods = {}
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        found = False
        for name, function in inspect.getmembers(base, inspect.isfunction):
            source, scope = methods.get(name) or (
                textwrap.dedent(inspect.getsource(function)),
                function.__globals__,
            )
            if old in source:
                methods[name], found = (source.replace(old, new), scope), True
        assert found, f"{base.__name__} has no {old!r}"
    for name, (source, scope) in methods.items():
        defined = {}
        exec(source, scope, defined)
        members[name] = defined[name]
    dropped = {name: None for name in ARGUMENTS if only is not None and name not in only.split()}
    return type(base.__name__, (base,), members | dropped)


def slow(names, *slowest):
    """The names as parameters, with those that only `-m slow` runs marked."""
    assert set(slowest) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slowest)) for name in names]
