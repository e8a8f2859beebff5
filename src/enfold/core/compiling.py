"""Compiling a call that would be slow if it ran eagerly, without ever running a stale program."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from enfold._base import PyTree, is_traced
from enfold._base.contents import ByValue, SetsShapes, is_fixed
from enfold._base.trees import bound, split_leaves
from enfold._compiler.programs import call_traced, program_for

_NUMBERS = (jax.Array, np.ndarray, np.floating, float)
_INTERRUPTED = re.compile(r"^KeyboardInterrupt\b", re.MULTILINE)

Function = Callable[..., Any]


def call_compiled(fn: Function, setup: PyTree, *args: PyTree) -> Any:
    """Call `fn(setup, *args)`, compiled unless some argument is already traced.

    A loop or branch that runs eagerly is compiled anew on each call, which this avoids. Of
    `setup`, arrays and floats are traced. Integers, functions and `SetsShapes` nodes keep their
    values, since they may set shapes. A user's code is traced on every call, and enfold's once.
    """
    if is_traced((setup, args)):
        return fn(setup, *args)
    traced, rest = split_leaves(setup, _NUMBERS, SetsShapes)
    try:
        if is_fixed(setup):
            return _call_kept(fn, ByValue(rest), traced, *args)
        return call_traced(bound(fn, rest), traced, *args)
    except jax.errors.JaxRuntimeError as error:
        if _INTERRUPTED.search(str(error)):  # JAX passes on what a callback raises as its own.
            raise KeyboardInterrupt from None
        raise


def call_cached(fn: Function, setup: PyTree, *args: PyTree) -> Any:
    """Call `fn(setup, *args)` in a trace. Unless it has a user's code, later traces reuse this."""
    if not is_fixed(setup):
        return fn(setup, *args)
    traced, rest = split_leaves(setup, jax.core.Tracer)
    return _call_kept(fn, ByValue(rest), traced, *args)


def compiled_now(fn: Function, setup: PyTree, *args: PyTree) -> Function:
    """`call_compiled` for many calls with arguments like these, from a single trace."""
    traced, rest = split_leaves(setup, _NUMBERS, SetsShapes)
    return functools.partial(program_for(bound(fn, rest), traced, *args), traced)


def _call_kept(fn: Function, rest: ByValue, *args: PyTree) -> Any:
    # `rest` is an argument too, since an array in the first one may have changed by a later trace.
    return _jitted(fn, rest)(rest, *args)


@functools.lru_cache(maxsize=128)
def _jitted(fn: Function, _: ByValue) -> Function:
    def run(rest: ByValue, *args: PyTree) -> Any:
        return bound(fn, rest.value)(*args)

    run.__name__ = fn.__name__
    return jax.jit(run, static_argnums=0)
