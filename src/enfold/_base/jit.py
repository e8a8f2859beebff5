"""Compiling a call that would be slow if it ran eagerly."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from enfold._base.trees import PyTree, is_traced

_TRACED = (jax.Array, np.ndarray, np.floating, float)


class SetsShapes:
    """Marks a pytree whose leaves may set shapes, so that `call_compiled` keeps their values."""


def call_compiled(fn: Callable[..., Any], setup: PyTree, *args: PyTree) -> Any:
    """Call `fn(setup, *args)`, through `jit` unless some argument is already traced.

    A loop or branch that runs eagerly is compiled anew on each call, which this avoids. Of
    `setup`, arrays and floats are traced. Integers, functions and `SetsShapes` nodes keep their
    values, since they may set shapes.
    """
    if is_traced((setup, args)):
        return fn(setup, *args)
    leaves, tree = jax.tree.flatten(setup, is_leaf=lambda node: isinstance(node, SetsShapes))
    arrays = [x if isinstance(x, _TRACED) else None for x in leaves]
    rest = tuple(None if isinstance(x, _TRACED) else (type(x), x) for x in leaves)
    return _call_rebuilt(fn, tree, rest, arrays, args)


@jax.jit(static_argnums=(0, 1, 2))
def _call_rebuilt(fn: Callable[..., Any], tree: Any, rest: Any, arrays: Any, args: Any) -> Any:
    leaves = [a if r is None else r[1] for a, r in zip(arrays, rest, strict=True)]
    return fn(jax.tree.unflatten(tree, leaves), *args)
