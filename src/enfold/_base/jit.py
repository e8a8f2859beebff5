"""Compiling a call that would be slow if it ran eagerly."""

import re
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from enfold._base.contents import ByContents, SetsShapes
from enfold._base.trees import PyTree, is_traced

_TRACED = (jax.Array, np.ndarray, np.floating, float)
_CACHE_SIZE = 128
_INTERRUPTED = re.compile(r"^KeyboardInterrupt\b", re.MULTILINE)

_programs: dict[Hashable, "_Program"] = {}  # the least recently used first
_before_tracing: dict[ByContents, ByContents] = {}  # the oldest first


def call_compiled(fn: Callable[..., Any], setup: PyTree, *args: PyTree) -> Any:
    """Call `fn(setup, *args)`, through `jit` unless some argument is already traced.

    A loop or branch that runs eagerly is compiled anew on each call, which this avoids. Of
    `setup`, arrays and floats are traced. Integers, functions and `SetsShapes` nodes keep their
    values, since they may set shapes. A program is used again only while all that those hold, and
    all that their code reads, is unchanged.
    """
    if is_traced((setup, args)):
        return fn(setup, *args)
    leaves, tree = jax.tree.flatten(setup, is_leaf=lambda node: isinstance(node, SetsShapes))
    split = [_split(leaf) for leaf in leaves]
    fixed = tuple(rest for _, rest in split)

    def key() -> Hashable:
        return fn, tree, tuple(map(_identify, fixed)), ByContents((tree, fixed))

    known = key()
    program = _programs.pop(known, None) or _Program(fn, tree, fixed)
    traces = program.traces
    try:
        result = program.run([arrays for arrays, _ in split], args)
    except jax.errors.JaxRuntimeError as error:
        if _INTERRUPTED.search(str(error)):  # JAX passes on what a callback raises as its own.
            raise KeyboardInterrupt from None
        raise
    # Tracing may itself change what a function holds, as by filling a cache.
    _programs[known if program.traces == traces else key()] = program
    if len(_programs) > _CACHE_SIZE:
        _programs.pop(next(iter(_programs)), None)
    return result


def version_of(value: Any) -> ByContents:
    """A static argument for `jit` that changes with what `value` holds, and what its code reads."""
    now = ByContents(value)
    return _before_tracing.get(now, now)


def note_trace(version: ByContents, value: Any) -> None:
    """Let what a trace has just changed in `value`, as by filling a cache, count as no change."""
    if (now := ByContents(value)) != version:
        _before_tracing[now] = version
        if len(_before_tracing) > _CACHE_SIZE:
            _before_tracing.pop(next(iter(_before_tracing)), None)


class _Method(NamedTuple):
    """A method of a pytree, such as a Flax NNX module, less that pytree's arrays."""

    function: Callable[..., Any]
    tree: Any
    others: tuple[Any, ...]


def _split(leaf: Any) -> tuple[Any, Any]:
    """The part of a leaf that is traced, and the part that is not."""
    if isinstance(leaf, _TRACED):
        return leaf, None
    if isinstance(leaf, types.MethodType) and not jax.tree_util.all_leaves([leaf.__self__]):
        parts, tree = jax.tree.flatten(leaf.__self__)
        arrays = [x if isinstance(x, jax.Array) else None for x in parts]
        others = tuple(None if isinstance(x, jax.Array) else x for x in parts)
        return arrays, _Method(leaf.__func__, tree, others)
    return None, leaf


def _join(traced: Any, fixed: Any) -> Any:
    if not isinstance(fixed, _Method):
        return traced if fixed is None else fixed
    return types.MethodType(fixed.function, fixed.tree.unflatten(map(_join, traced, fixed.others)))


def _identify(value: Any) -> Hashable:
    """Equal contents are not enough: a callback writes to one list, and not to an equal one."""
    if isinstance(value, _Method):
        return value.function, value.tree, tuple(map(_identify, value.others))
    try:
        hash(value)
    except TypeError:
        return id(value)  # The program keeps the value alive.
    return cast(Hashable, (type(value), value))


class _Program:
    def __init__(self, fn: Callable[..., Any], tree: Any, fixed: tuple[Any, ...]) -> None:
        self.traces = 0

        def run(traced: list[Any], args: tuple[PyTree, ...]) -> Any:
            self.traces += 1
            return fn(tree.unflatten(map(_join, traced, fixed)), *args)

        run.__name__ = fn.__name__
        self.run = jax.jit(run)
