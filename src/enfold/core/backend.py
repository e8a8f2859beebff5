"""The backend of a stack, which the environment beneath all its wrappers holds."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from enfold._base import PyTree, is_traced
from enfold._compiler.entry import call_on
from enfold._compiler.settings import Backend
from enfold.struct import NOTE, copy_with

EnvT = TypeVar("EnvT")


def backend_of(env: Any) -> Backend:
    """What was set, or else "xla"."""
    return vars(env.unwrapped).get(NOTE, "xla")


def noted(env: EnvT, backend: Backend) -> EnvT:
    """`with_backend`, with no checks."""
    if backend_of(env) == backend:
        return env
    base = env.unwrapped  # type: ignore[attr-defined]
    changed = copy_with(base, **{NOTE: backend})
    if backend == "xla":
        del vars(changed)[NOTE]
    return jax.tree.map(lambda x: changed if x is base else x, env, is_leaf=lambda x: x is base)


def on_backend(env: Any, fn: Callable[..., PyTree], *args: PyTree, starts: bool = False) -> PyTree:
    """Call `fn(env, *args)` for one instance, so that any `vmap` round it uses its backend.

    `fn` gets the stack without a backend, so only the outermost call counts. A batch is passed on
    as it is, until the engine reaches its instances. If `fn` only `starts` an episode, XLA runs
    what "native" cannot compile.
    """
    backend = backend_of(env)
    if backend == "xla" or env.batch_shape:
        return fn(env, *args)
    bound = functools.partial(fn, noted(env, "xla"))
    if not is_traced((env, args)):
        return bound(*args)
    return call_on(backend, bound, *args, required=not starts)
