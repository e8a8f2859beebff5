"""Questions about a traced function. Where JAX will not say, each gives its cautious answer."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from enfold._base import is_key
from enfold._base.contents import ByContents


def cautiously(answer: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give `answer` if the installed JAX lacks an internal that the function uses."""

    def decorate(question: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(question)
        def ask(*args: Any) -> Any:
            try:
                return question(*args)
            except (ImportError, AttributeError):
                return answer

        return ask

    return decorate


def arguments_read(jaxpr: Any) -> list[bool]:
    """For each argument, whether an equation or the result uses it."""
    used = {id(var) for eqn in jaxpr.eqns for var in eqn.invars} | set(map(id, jaxpr.outvars))
    return [id(var) in used for var in jaxpr.invars]


@cautiously(True)
def reads_first_argument(traced: jax.stages.Traced) -> bool:
    """Whether the first leaf among the arguments is used."""
    return _own(arguments_read(traced.jaxpr.jaxpr), traced)[0]


@cautiously(True)
def depends_on_later_arguments(traced: jax.stages.Traced) -> bool:
    """Whether a result depends on any leaf of the arguments but the first."""
    from jax.interpreters.partial_eval import dce_jaxpr

    jaxpr = traced.jaxpr.jaxpr
    return any(_own(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1], traced)[1:])


def _own(flags: list[bool], traced: jax.stages.Traced) -> list[bool]:
    """Those for the arguments. The tracers that a function closes over come before them."""
    return flags[len(flags) - len(jax.tree.leaves(traced.args_info)) :]


@cautiously(False)
def halves_are_equal(traced: jax.stages.Traced) -> bool:
    """Whether the first half of the results is computed just as the second half is."""
    jaxpr = traced.jaxpr.jaxpr
    numbers: dict[Hashable, int] = {}
    known = {var: _constant(x) for var, x in zip(jaxpr.constvars, traced.jaxpr.consts, strict=True)}

    def number(var: Any) -> Hashable:
        return _constant(var.val) if hasattr(var, "val") else known.get(var, id(var))

    for eqn in jaxpr.eqns:
        if (
            eqn.primitive.name == "convert_element_type"
            and eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype
        ):
            known[eqn.outvars[0]] = number(eqn.invars[0])
            continue
        params = tuple(
            id(x) if hasattr(x, "eqns") else repr(x) for x in jax.tree.leaves(eqn.params)
        )
        for i, var in enumerate(eqn.outvars):
            recipe = eqn.primitive, params, tuple(map(number, eqn.invars)), i
            known[var] = numbers.setdefault(recipe, len(numbers))
    results = list(map(number, jaxpr.outvars))
    return results[: len(results) // 2] == results[len(results) // 2 :]


def _constant(value: Any) -> Hashable:
    return ByContents(np.asarray(value) if np.ndim(value) == 0 and not is_key(value) else value)
