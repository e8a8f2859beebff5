"""Tracing a function on every call, and compiling it only when its jaxpr is new.

`jax.jit` knows a function by its identity, and so misses a change in anything that the function
reads. These see every change that plain Python would.
"""

import collections
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree
from enfold._compiler.fingerprints import callback_of, fingerprint
from enfold._compiler.reading import cautiously
from enfold._compiler.versions import is_tracing

_KEPT = 128

_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()  # the oldest first


def call_traced(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`jax.jit(fn)(*args)`, from a new trace.

    The arrays that `fn` closes over are operands too, so other values of them compile nothing.
    Inside another trace, this is a plain call.
    """
    if is_tracing() or jax.config.values["jax_disable_jit"]:
        return fn(*args)
    traced, structure = _trace(fn, args)
    jaxpr, operands = traced.jaxpr, [*traced.consts, *jax.tree.leaves(args)]
    jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
    key = _key(jaxpr)
    program = _programs.pop(key, None) or _Program(jaxpr, fn)  # No two calls hold one program.
    results = program.call(jaxpr, operands)
    _keep(key, program)
    return structure.unflatten(results)


def program_for(fn: Callable[..., PyTree], *args: PyTree, **options: Any) -> Callable[..., PyTree]:
    """`jax.jit(fn, **options)` for arguments like these, as `fn` and its constants are now."""
    traced, structure = _trace(fn, args)
    consts = [x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts]

    def run(*args: PyTree) -> list[jax.Array]:
        return jax.core.eval_jaxpr(traced.jaxpr, consts, *jax.tree.leaves(args))

    # Each call passes trees of leaves alone, since a user's node may compare by identity.
    counts = tuple(len(jax.tree.leaves(x)) for x in args)
    key = None if traced.effects else _key(traced, counts, *sorted(options.items()))
    program = _programs.pop(key, None) or jax.jit(_named(run, fn), **options)
    _keep(key, program)
    return lambda *args: structure.unflatten(program(*map(jax.tree.leaves, args)))


def forget_programs() -> None:
    """Make the next calls lower their programs again."""
    _programs.clear()


def _trace(fn: Callable[..., PyTree], args: PyTree) -> tuple[Any, Any]:
    fresh = _named(lambda *args: fn(*args), fn)  # JAX would reuse its trace of `fn` itself.
    traced, shapes = jax.make_jaxpr(fresh, return_shape=True)(*args)
    return traced, jax.tree.structure(shapes)


def _named(fn: Callable[..., Any], like: Callable[..., Any]) -> Callable[..., Any]:
    fn.__name__ = getattr(like, "__name__", "call")
    return fn


@cautiously(None)
def _key(jaxpr: Any, *settings: Hashable) -> Hashable:
    return fingerprint(jaxpr), settings


def _keep(key: Hashable, program: Any) -> None:
    if key is not None:
        _programs[key] = program
    if len(_programs) > _KEPT:
        _programs.popitem(last=False)


class _Program:
    """A compiled jaxpr, whose callbacks are those of the trace that it is called for."""

    def __init__(self, jaxpr: Any, fn: Callable[..., Any]) -> None:
        self.callbacks: list[Callable[..., Any]] = []

        def redirect(callback: Callable[..., Any]) -> Callable[..., Any]:
            place = len(self.callbacks)
            self.callbacks.append(callback)
            return lambda *args: self.callbacks[place](*args)

        jaxpr = _map_callbacks(jaxpr, redirect)
        self.run = jax.jit(_named(lambda *xs: jax.core.eval_jaxpr(jaxpr, [], *xs), fn))

    def call(self, jaxpr: Any, operands: list[Any]) -> list[jax.Array]:
        if not self.callbacks:
            return self.run(*operands)
        self.callbacks = []
        _map_callbacks(jaxpr, self.callbacks.append)
        results = jax.block_until_ready(self.run(*operands))
        jax.effects_barrier()  # The next call brings other callbacks.
        return results


def _map_callbacks(value: Any, swap: Callable[[Any], Any]) -> Any:
    """A jaxpr, or any other parameter, with `swap(callback)` for each callback in it."""
    if type(value) is tuple:
        return tuple(_map_callbacks(x, swap) for x in value)
    if not (hasattr(value, "eqns") and value.effects):
        return value
    if (jaxpr := getattr(value, "jaxpr", value)) is not value:
        return value.replace(jaxpr=_map_callbacks(jaxpr, swap))

    def swapped(eqn: Any) -> Any:
        if callback := callback_of(eqn):
            return eqn.replace(params=eqn.params | {"callback": swap(callback)})
        return eqn.replace(
            params={k: _map_callbacks(eqn.params[k], swap) for k in sorted(eqn.params)}
        )

    return jaxpr.replace(eqns=[swapped(x) if x.effects else x for x in jaxpr.eqns])
