"""Tracing a suite's reset and step, and finding one layout that holds what both return."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base import Key, PyTree, fix_dtype, is_key, named_leaves, same_structure
from enfold._base.contents import ByContents
from enfold._base.jit import note_trace, version_of
from enfold._compiler.entry import call_rewritten
from enfold._compiler.reading import reads_first_argument
from enfold._compiler.versions import enable_x64, result_shapes
from enfold.core import Info
from enfold.struct import copy_with, declared_fields

if TYPE_CHECKING:
    from enfold.adapters._base import SuiteAdapter

# The extra with which a step says that it told a timeout by the names of these fields.
GUESSED = "guessed_clocks"

_TO_32_BITS = {np.dtype(f"{kind}8"): np.dtype(f"{kind}4") for kind in "fiu"}


def code_version(env: SuiteAdapter) -> ByContents:
    """Differs once the adapter's settings, or anything that its code reads, have changed."""
    return version_of(_code_and_settings(env))


def _code_and_settings(env: SuiteAdapter) -> tuple[Any, ...]:
    static = (vars(env)[name] for name in declared_fields(type(env)).static)
    return type(env), type(env.env_params), *static


class _Mode(NamedTuple):
    """What a trace of the suite's code depends on, beside its arguments."""

    version: ByContents
    in_32_bits: bool


# Each of these is traced once for environments that are built alike.
@functools.partial(jax.jit, inline=True, static_argnums=0)
def raw_reset(mode: _Mode, env: SuiteAdapter, key: Key) -> tuple[PyTree, Info]:
    """`env.suite_reset`, in the suite's own types."""
    return _call(mode, type(env).suite_reset, env, key)


@functools.partial(jax.jit, inline=True, static_argnums=0)
def raw_step(
    mode: _Mode, key: Key, env: SuiteAdapter, state: PyTree, action: PyTree
) -> tuple[PyTree, Info]:
    """`env.suite_step`, in the suite's own types."""
    return _call(mode, type(env).suite_step, env, key, state, action)


def _call(mode: _Mode, method: Callable[..., Any], *args: PyTree) -> tuple[PyTree, Info]:
    """Call a suite; if `mode.in_32_bits`, as though x64 were off."""
    if mode.in_32_bits:
        args = jax.tree.map(
            lambda x: x.astype(_TO_32_BITS[x.dtype]) if x.dtype in _TO_32_BITS else x, args
        )
    with enable_x64(jax.config.values["jax_enable_x64"] and not mode.in_32_bits):
        result = call_rewritten(method, *args)
    note_trace(mode.version, _code_and_settings(args[0]))
    return result


class _Layout(NamedTuple):
    """Shapes and dtypes that hold what both the suite's reset and its step return."""

    state: PyTree
    info: Info
    uses_key: bool
    mode: _Mode


def layout_of(env: SuiteAdapter) -> _Layout:
    """Trace the suite; nothing is computed."""
    # With x64 on, many suites give the branches of a cond unlike types. They run in 32 bits.
    try:
        return _trace_layout(env, _Mode(code_version(env), in_32_bits=False))
    except TypeError:
        if not jax.config.values["jax_enable_x64"]:
            raise
    return _trace_layout(env, _Mode(code_version(env), in_32_bits=True))


def _trace_layout(env: SuiteAdapter, mode: _Mode) -> _Layout:
    key = jax.eval_shape(jax.random.key, 0)
    state, first = raw_reset.eval_shape(mode, env, key)
    state = _join(state, state, "state")
    action = env.action_space.template
    while True:  # A leaf that a step widens may widen others on the next.
        traced = raw_step.trace(mode, key, env, state, action)
        stepped, info = result_shapes(traced)
        state, before = _join(state, stepped, "state"), state
        if jax.tree.leaves(state) == jax.tree.leaves(before):
            break
    shown = {
        name: _join(value, info.get(name), name) for name, value in shown_at_start(first).items()
    }
    if info.get(GUESSED):
        _warn_of_guess(env, list(info.get(GUESSED)))
    info = copy_with(info.without(GUESSED), **shown)
    return _Layout(state, info, reads_first_argument(traced), mode)


def _warn_of_guess(env: SuiteAdapter, clocks: list[str]) -> None:
    """Warn once for an adapter and all its copies, which share the holder of the suite's object."""
    holder = vars(env)["suite_env"]
    if not getattr(holder, "warned", False):
        warnings.warn(
            f"{type(env.suite_env).__name__} ends an episode on {' or '.join(clocks)}, and enfold "
            "guesses from the name that this is a timeout. Say which ends are timeouts with "
            "adapt(obj, is_timeout=lambda state: ...), or that none is with is_timeout=False.",
            stacklevel=6,  # the caller of `adapt`
        )
        holder.warned = True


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
