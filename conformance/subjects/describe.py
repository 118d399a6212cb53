"""Reads a subject's members, and refuses those that break the contract."""

import ast
import difflib
import functools
import inspect
import math
import textwrap
import types
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from alphabar.backends import BACKENDS

from .. import conventions
from ..dtypes import DTYPES
from ..errors import CannotRun
from ..limits import MAX_ROW
from ..ops import ARGUMENTS, OPS, needed_by
from .messages import Description

CONSTRUCTOR = ("betas", "alpha_bars", "array_dtype", "array_device")


class Members(msgspec.Struct, kw_only=True):
    """The plain members of a subject, in Python or in any other language."""

    framework: str = "numpy"
    dtypes: tuple[str, ...] | None = None
    first_step: int = 0
    scalar_t: bool = False
    conventions: dict[str, Any] = {}
    data_rank: int | None = None
    data_shape: tuple[int, ...] | None = None
    step_counts: tuple[int, ...] | None = None
    sweep_schedules: tuple[str, ...] | None = None
    subject_label: str = ""
    subject_component: str = ""


def description(
    raw: Mapping[str, Any],
    constructor: tuple[str, ...],
    methods: dict[str, tuple[str, ...]],
    optional: dict[str, tuple[str, ...]],
) -> Description:
    try:
        members = msgspec.convert(raw, Members)
    except msgspec.ValidationError as error:
        raise CannotRun(f"a member of the subject is wrong: {error}") from error
    if members.framework not in BACKENDS:
        raise CannotRun(f"framework is {members.framework!r}; it must be one of {', '.join(BACKENDS)}")
    dtypes = ("float32",) if members.dtypes is None else members.dtypes
    if not dtypes or set(dtypes) - set(DTYPES):
        raise CannotRun(f"dtypes is {dtypes!r}; it must be some of {', '.join(DTYPES)}")
    if members.data_rank is not None and not 2 <= members.data_rank <= 8:
        raise CannotRun(f"data_rank is {members.data_rank}; it counts the batch axis, and must be 2 to 8")
    if (
        members.data_shape is not None
        and not 1 <= min(members.data_shape, default=0) <= math.prod(members.data_shape) <= MAX_ROW
    ):
        raise CannotRun(
            f"data_shape is {members.data_shape}; it is that of one row, of 1 to {MAX_ROW:,} numbers"
        )
    if min(members.step_counts or [1]) < 1:
        raise CannotRun(f"step_counts is {members.step_counts}; each must be at least 1")
    for method, names in methods.items():
        if "steps" in names and method in OPS and "timesteps" not in methods:
            raise CannotRun(f"{method} names `steps`, so the subject needs a `timesteps` method")
        if missing := needed_by(method) - set(names):
            raise CannotRun(
                f"{method} must name {_listed(sorted(missing))}; it may name {_listed(ARGUMENTS[method])}"
            )
    return Description(
        label=members.subject_label,
        component=members.subject_component,
        framework=members.framework,
        dtypes=tuple(name for name in DTYPES if name in dtypes),
        dtypes_declared=members.dtypes is not None,
        first_step=members.first_step,
        scalar_t=members.scalar_t,
        conventions=conventions.declared(members.conventions, tuple(ARGUMENTS)),
        constructor=constructor,
        methods=methods,
        optional=optional,
        data_rank=members.data_rank,
        data_shape=members.data_shape,
        step_counts=members.step_counts,
        sweep_schedules=members.sweep_schedules,
    )


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Annotations are left as text, since they may name what is imported only for a type checker."""
    return list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())


def _refuse_misspellings(instance: Any) -> None:
    """A member that is nearly one of the contract's would leave code unchecked, and say nothing."""
    for name in set(dir(instance)) - set(ARGUMENTS):
        for meant in (each for each in (*ARGUMENTS, "conventions") if each[0] == name[0].lower()):
            near = difflib.SequenceMatcher(None, name.lower().replace("_", ""), meant.replace("_", ""))
            if near.ratio() < 0.86 or hasattr(instance, meant):
                continue
            member = getattr(instance, name)
            if meant == "conventions":
                alike = isinstance(member, dict)
            else:
                names = {each.name for each in _parameters(member)} if inspect.isroutine(member) else None
                alike = (
                    names is not None and needed_by(meant) <= names and bool(names & set(ARGUMENTS[meant]))
                )
            if alike:
                raise CannotRun(
                    f"`{name}` looks like `{meant}`, which is the name that alphabar reads. "
                    f"Rename it; if it is a helper, call it `_{name}`"
                )


def _named(what: str, function: Callable[..., Any], known: tuple[str, ...]) -> list[inspect.Parameter]:
    """The parameters of `function` that the contract can fill."""
    parameters = _parameters(function)
    for each in parameters:
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in known and each.default is each.empty and not variadic:
            raise CannotRun(f"{what} needs an argument `{each.name}`; it may name {_listed(known)}")
    return [each for each in parameters if each.name in known]


def constructor_arguments(subject: Any) -> tuple[str, ...]:
    if not inspect.isclass(subject):
        return ()
    return tuple(each.name for each in _named("the constructor", subject, CONSTRUCTOR))


def describe(subject: Any, instance: Any) -> Description:
    """Members are read from an instance, since a constructor may set them."""
    _refuse_misspellings(instance)
    raw = {name: getattr(instance, name) for name in Members.__struct_fields__ if hasattr(instance, name)}
    present = {name: getattr(instance, name) for name in ARGUMENTS if callable(getattr(instance, name, None))}
    named = {name: _named(name, method, ARGUMENTS[name]) for name, method in present.items()}
    result = description(
        raw,
        constructor_arguments(subject),
        {name: tuple(each.name for each in found) for name, found in named.items()},
        {
            name: tuple(each.name for each in found if each.default is not each.empty)
            for name, found in named.items()
        },
    )
    if setup := getattr(instance, "reproduction_setup", ""):
        bodies = {name: _body(method) for name, method in present.items() if name != "noise_level"}
        return replace(result, setup=setup, bodies=bodies)
    unfilled = [
        f"`{each.name}` of {name}"
        for name, method in present.items()
        for each in _parameters(method)
        if each.name not in ARGUMENTS[name] and each.default is not each.empty
    ]
    return replace(result, unfilled=tuple(unfilled))


class _Inline(ast.NodeTransformer):
    """Turns a method's body into a script: `self.x` becomes `x`, and `return y` becomes `got = y`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == "self":
            return ast.Name(node.attr)
        return self.generic_visit(node)

    def visit_Return(self, node: ast.Return) -> ast.AST:
        return ast.Assign([ast.Name("got")], self.visit(node.value or ast.Constant(None)), lineno=0)


def _body(method: Any) -> str:
    return _inlined(method.__code__)


@functools.cache
def _inlined(code: types.CodeType) -> str:
    function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    assert isinstance(function, ast.FunctionDef)
    statements = function.body[ast.get_docstring(function) is not None :]
    return "\n".join(ast.unparse(_Inline().visit(statement)) for statement in statements)
