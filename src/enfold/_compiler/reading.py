"""Questions about a trace. Where JAX will not say, each gives its cautious answer."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax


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


@cautiously(None)
def outermost_trace() -> Hashable | None:
    """A token that is equal throughout one outermost `jit`, `vmap` or the like, and never after."""
    from jax._src import core

    token, trace = None, core.trace_ctx.trace
    while trace is not None and not isinstance(trace, core.EvalTrace):
        # An older JAX's `jit` does not know the trace around it.
        token, trace = weakref.ref(trace), getattr(trace, "parent_trace", None)
    return token


def _own(flags: list[bool], traced: jax.stages.Traced) -> list[bool]:
    """Those for the arguments. The tracers that a function closes over come before them."""
    return flags[len(flags) - len(jax.tree.leaves(traced.args_info)) :]
