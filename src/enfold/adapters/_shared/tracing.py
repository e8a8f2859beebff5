"""Tracing a suite's reset and step, and finding one layout that holds what both return."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, fix_dtype, is_key, named_leaves, same_structure
from enfold._base.contents import is_fixed
from enfold._compiler.progress import waiting
from enfold._compiler.reading import outermost_trace, reads_first_argument
from enfold._compiler.settings import SUITE_RESET
from enfold._compiler.versions import enable_x64, result_shapes
from enfold.core import Info
from enfold.core.backend import noted
from enfold.struct import copy_with

_TO_32_BITS = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "fiu"}


class Traced(NamedTuple):
    """An adapter's `suite_reset` and `suite_step`, with types that hold what both return."""

    reset: Callable[[Key], tuple[PyTree, Info]]
    step: Callable[[Key, PyTree, PyTree], tuple[PyTree, Info]]
    state: PyTree
    info: Info
    uses_key: bool


def trace_suite(env: Any) -> Traced:
    """Trace an adapter's suite; nothing is computed.

    A suite that cannot change is traced once. Any other is traced once in each outermost trace.
    """
    env = noted(env, "xla")
    if is_fixed(env):  # Levels and ids that share an object share its trace.
        env, functions = copy_with(env, id=None), _FOR_EVER
    else:
        functions = _functions_within(outermost_trace() or object())
    # With x64 on, many suites give the branches of a cond unlike types. They run in 32 bits.
    try:
        return _trace(env, *functions, in_32_bits=False)
    except TypeError:
        if not jax.config.values["jax_enable_x64"]:
            raise
    return _trace(env, *functions, in_32_bits=True)


def _new_functions() -> tuple[Any, Any]:
    def suite_reset(in_32_bits: bool, key: Key, env: Any) -> Any:
        return _call(in_32_bits, type(env).suite_reset, env, key)

    def suite_step(in_32_bits: bool, key: Key, env: Any, state: PyTree, action: PyTree) -> Any:
        return _call(in_32_bits, type(env).suite_step, env, key, state, action)

    suite_reset.__name__ = SUITE_RESET
    return jax.jit(suite_reset, static_argnums=0), jax.jit(suite_step, static_argnums=0)


_FOR_EVER = _new_functions()


@functools.lru_cache(maxsize=4)
def _functions_within(scope: Hashable) -> tuple[Any, Any]:
    return _new_functions()


def _call(in_32_bits: bool, method: Callable[..., Any], *args: PyTree) -> tuple[PyTree, Info]:
    """Call a suite; if `in_32_bits`, as though x64 were off."""
    if in_32_bits:
        args = jax.tree.map(
            lambda x: x.astype(_TO_32_BITS[x.dtype]) if x.dtype in _TO_32_BITS else x, args
        )
    is_wide = jax.config.values["jax_enable_x64"] and not in_32_bits
    with waiting("tracing the environment"), enable_x64(is_wide):
        return method(*args)


def _trace(env: Any, reset: Any, step: Any, in_32_bits: bool) -> Traced:
    key = jax.eval_shape(jax.random.key, 0)
    state, first = reset.eval_shape(in_32_bits, key, env)
    state = _join(state, state, "state")
    action = env.action_space.template
    while True:  # A leaf that a step widens may widen others on the next.
        traced = step.trace(in_32_bits, key, env, state, action)
        stepped, info = result_shapes(traced)
        state, before = _join(state, stepped, "state"), state
        if jax.tree.leaves(state) == jax.tree.leaves(before):
            break
    shown = {
        name: _join(value, info.get(name), name) for name, value in shown_at_start(first).items()
    }
    return Traced(
        lambda key: reset(in_32_bits, key, env),
        lambda key, state, action: step(in_32_bits, key, env, state, action),
        state,
        copy_with(info, **shown),
        reads_first_argument(traced),
    )


def shown_at_start(first: Info) -> dict[str, PyTree]:
    """The fields of a reset's Info that do not become zeros."""
    blank = ("reward", "terminated", "truncated", "suite")
    return {name: value for name, value in first.items() if name not in blank}


def _join(started: PyTree, stepped: PyTree, root: str) -> PyTree:
    if not same_structure(started, stepped):
        odd = sorted(named_leaves(started, root).keys() ^ named_leaves(stepped, root).keys())
        raise TypeError(
            f"The suite's reset and step disagree on {odd[0] if odd else f'the type of {root}'}. "
            "Make them return the same fields."
        )

    def widen(a: Any, b: Any) -> jax.ShapeDtypeStruct:
        shape = a.shape if a.size == b.size else np.broadcast_shapes(a.shape, b.shape)
        with jax.numpy_dtype_promotion("standard"):
            return jax.ShapeDtypeStruct(
                shape, a.dtype if is_key(a) else jnp.result_type(a.dtype, b.dtype)
            )

    return jax.tree.map(widen, started, stepped)


def cast_to(tree: PyTree, layout: PyTree) -> PyTree:
    """The tree in the layout's shapes and dtypes."""

    def cast(leaf: Any, like: Any) -> jax.Array:
        leaf = fix_dtype(leaf, like.dtype)
        if leaf.shape == like.shape:
            return leaf
        fits = leaf.size == like.size
        return leaf.reshape(like.shape) if fits else jnp.broadcast_to(leaf, like.shape)

    return jax.tree.map(cast, tree, layout)
