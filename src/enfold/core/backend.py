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

DEFAULT: Backend = "auto"


def backend_of(env: Any) -> Backend:
    """What was set, or else the default."""
    return vars(env.unwrapped).get(NOTE, DEFAULT)


def noted(env: EnvT, backend: Backend) -> EnvT:
    """`with_backend`, with no checks."""
    if backend_of(env) == backend:
        return env
    base = env.unwrapped  # type: ignore[attr-defined]
    changed = copy_with(base, **noted_parts(base, backend), **{NOTE: backend})
    if backend == DEFAULT:
        del vars(changed)[NOTE]
    return jax.tree.map(lambda x: changed if x is base else x, env, is_leaf=lambda x: x is base)


@functools.singledispatch
def noted_parts(env: Any, backend: Backend) -> dict[str, Any]:
    """The fields in which an environment holds others, with those on the backend too."""
    return {}


def on_backend(env: Any, fn: Callable[..., PyTree], *args: PyTree, starts: bool = False) -> PyTree:
    """Call `fn(env, *args)` for one instance, so that any `vmap` round it uses its backend.

    `fn` gets the stack on "xla", so only the outermost call counts. A batch is passed on as it is,
    until the engine reaches its instances. If `fn` only `starts` an episode, XLA runs what "native"
    cannot compile.
    """
    backend = backend_of(env)
    if backend == "xla" or env.batch_shape or not is_traced((args, env)):
        return fn(env, *args)
    return call_on(backend, functools.partial(fn, noted(env, "xla")), *args, required=not starts)
