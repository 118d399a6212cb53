"""Splits a traced JAX function into what it computes and the values that it closed over."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, Literal, Var, subjaxprs

from alphabar.backends.adapters.base import Array, Captured, Function


def capture(fn: Function, *example: Array) -> tuple[Captured, list[Array]]:
    """Arrays, and Python numbers such as a guidance scale, both become arguments."""
    jaxpr = jax.make_jaxpr(fn)(*example)
    literals = [atom for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, Literal)]
    variables = [Var(literal.aval) for literal in literals]
    unused = iter(variables)
    eqns = [
        eqn.replace(invars=[next(unused) if isinstance(atom, Literal) else atom for atom in eqn.invars])
        for eqn in jaxpr.eqns
    ]
    inputs = [*jaxpr.constvars, *variables, *jaxpr.invars]
    pure = Jaxpr([], inputs, jaxpr.outvars, eqns, jaxpr.effects, jaxpr.debug_info.with_unknown_names())

    def call(values: Sequence[Array], *arrays: Array) -> Any:
        return jax.core.eval_jaxpr(pure, [], *values, *arrays)

    return Captured(_structure(pure), _operations(pure), call), [
        *jaxpr.consts,
        *(literal.val for literal in literals),
    ]


def _operations(jaxpr: Jaxpr) -> int:
    return len(jaxpr.eqns) + sum(map(_operations, subjaxprs(jaxpr)))


def _structure(part: Any) -> Hashable:
    """Equal for two traces that compute the same thing. JAX itself compares traces by identity."""
    if isinstance(part, tuple | list):
        return tuple(map(_structure, part))
    if not isinstance(part, Jaxpr):
        hashable: Hashable = part
        return hashable
    places: dict[Var, int] = {}

    def named(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            (a.aval, a.val.tobytes() if hasattr(a.val, "tobytes") else repr(a.val))
            if isinstance(a, Literal)
            else (a.aval, places.setdefault(a, len(places)))
            for a in atoms
        )

    def settings(eqn: Any) -> Hashable:
        # A custom derivative's rules are new objects in each trace, and change no value.
        custom = eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        return _structure(eqn.params["call_jaxpr"] if custom else list(eqn.params.items()))

    inputs = named([*part.constvars, *part.invars])
    eqns = tuple((eqn.primitive, settings(eqn), named(eqn.invars), named(eqn.outvars)) for eqn in part.eqns)
    # Only a function that the model compiles keeps arrays. The trace holds them, so no id is reused.
    return inputs, eqns, named(part.outvars), tuple(map(id, part.consts))
