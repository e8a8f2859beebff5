"""Tracing an environment's own code once, for several programs that are made together."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator

import jax

from enfold._base import PyTree, is_traced
from enfold._base.trees import bound, split_leaves
from enfold.core import Environment, Result, call

_traces: contextvars.ContextVar[dict[Hashable, Callable[..., Result]]] = contextvars.ContextVar("")


@contextlib.contextmanager
def tracing_once() -> Iterator[None]:
    """In the block, `call_once` repeats a method's first trace. No trace outlives the block."""
    token = _traces.set({})
    try:
        yield
    finally:
        _traces.reset(token)


def call_once(env: Environment, method: str, *args: PyTree) -> Result:
    """Call `init`, `reset` or `step` of the environment beneath the layers."""
    if (traces := _traces.get(None)) is None or not is_traced(args):
        return call(env, method, *args)
    if method == "reset" and type(env).reset is Environment.reset:
        method, args = "init", args[:1]
    traced, (structure, fixed) = split_leaves(env, jax.core.Tracer)
    run = bound(lambda env, *args: call(env, method, *args), (structure, fixed))
    known = method, structure, *map(id, fixed)
    return traces.setdefault(known, jax.jit(run, inline=True))(traced, *args)
