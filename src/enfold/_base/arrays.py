"""Dtypes, and selecting between trees of arrays."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from enfold._base.keys import is_key
from enfold._base.trees import PyTree

Shape: TypeAlias = tuple[int, ...]


def default_float() -> np.dtype:
    """float64 with x64 on, else float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def fix_dtype(value: Any, dtype: Any = None) -> Any:
    """Return a JAX array that is not weakly typed: the same object, if it already is one."""
    is_fixed = isinstance(value, jax.Array) and not jax.typeof(value).weak_type
    if is_fixed and (dtype is None or is_key(value) or dtype == value.dtype):
        return value
    value = jnp.asarray(value)
    return jax.lax.convert_element_type(value, value.dtype if dtype is None else dtype)


def fix_dtypes(tree: PyTree) -> PyTree:
    """Apply `fix_dtype` to every leaf."""
    return jax.tree.map(fix_dtype, tree)


def select(mask: Any, chosen: PyTree, other: PyTree) -> PyTree:
    """Take `chosen` where `mask` holds, else `other`. The mask spans the leading axes."""

    def pick(a: Any, b: Any) -> Any:
        if a is b:
            return a
        if is_key(a):  # as bits, which JAX's check for reused keys does not count as a use
            data = pick(jax.random.key_data(a), jax.random.key_data(b))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(a))
        if 0 < jnp.ndim(mask) < jnp.ndim(a) - 1 and jnp.shape(a) == jnp.shape(b):
            # On a CPU, a short last axis is slow.
            rows = (*jnp.shape(mask), math.prod(a.shape[jnp.ndim(mask) :]))
            return pick(a.reshape(rows), b.reshape(rows)).reshape(a.shape)
        return jnp.where(jnp.expand_dims(mask, range(jnp.ndim(mask), jnp.ndim(a))), a, b)

    return jax.tree.map(pick, chosen, other)


def zeros_like(tree: PyTree) -> PyTree:
    """Zeros in the shapes and dtypes of a tree of arrays or of `ShapeDtypeStruct`s."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum, and its exact error (Knuth). Carrying the error keeps a long sum right."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def accumulate(total: PyTree, lost: PyTree, term: PyTree) -> tuple[PyTree, PyTree]:
    """Add to a long sum. Gives the new total, and what that has rounded away."""

    def add(a: jax.Array, error: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        new = a + (b + error)
        finite = (jnp.where(jnp.isfinite(new), x, 0) for x in (a, b + error))
        return new, two_sum(*finite)[1]

    pairs = jax.tree.map(add, total, lost, term)
    return jax.tree.transpose(jax.tree.structure(total), None, pairs)
