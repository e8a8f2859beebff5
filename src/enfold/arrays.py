"""Helpers for keys, dtypes and trees of arrays that every layer shares."""

import math
import numbers
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from enfold.struct import PyTree, is_traced, summarize

Key: TypeAlias = jax.Array
Shape: TypeAlias = tuple[int, ...]


def is_key(value: Any) -> bool:
    """Whether `value` is an array of typed PRNG keys."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_legacy_key(value: Any) -> bool:
    """Whether `value` looks like what `jax.random.PRNGKey` returns."""
    return getattr(value, "dtype", None) == np.uint32 and np.shape(value)[-1:] in ((2,), (4,))


def as_key(key: Any) -> Key:
    """Return a typed key, given a typed or a legacy one."""
    if is_legacy_key(key):
        return jax.random.wrap_key_data(key)
    if not is_key(key):
        raise TypeError(
            f"Expected a PRNG key, got {summarize(key)}. Make one with jax.random.key(seed)."
        )
    return key


def instance_keys(key: Key, batch_shape: Shape) -> Key:
    """Return keys for the outermost batch axis, given one key or one per instance."""
    if key.shape != batch_shape[: key.ndim]:
        raise ValueError(
            f"Got keys of shape {key.shape} for a batch of shape {batch_shape}. "
            "Pass one key, or one per instance."
        )
    return jax.random.split(key, batch_shape[0]) if batch_shape and not key.ndim else key


def default_float() -> np.dtype:
    """float64 with x64 on, else float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def strong(value: Any, dtype: Any = None) -> Any:
    """Return a JAX array that is not weakly typed: the same object, if it already is one."""
    if isinstance(value, jax.Array) and (
        is_key(value)
        or (not jax.typeof(value).weak_type and (dtype is None or dtype == value.dtype))
    ):
        return value
    value = jnp.asarray(value)
    return jax.lax.convert_element_type(value, value.dtype if dtype is None else dtype)


def strong_tree(tree: PyTree) -> PyTree:
    """Apply `strong` to every leaf."""
    return jax.tree.map(strong, tree)


def select(mask: Any, chosen: PyTree, other: PyTree) -> PyTree:
    """Take `chosen` where `mask` holds, else `other`. The mask spans the leading axes."""

    def pick(a: Any, b: Any) -> Any:
        if a is b:
            return a
        if 0 < jnp.ndim(mask) < jnp.ndim(a) - 1 and jnp.shape(a) == jnp.shape(b):
            # On a CPU, a short last axis is slow.
            rows = (*jnp.shape(mask), math.prod(a.shape[jnp.ndim(mask) :]))
            return pick(a.reshape(rows), b.reshape(rows)).reshape(a.shape)
        return jnp.where(jnp.expand_dims(mask, range(jnp.ndim(mask), jnp.ndim(a))), a, b)

    return jax.tree.map(pick, chosen, other)


def same_leaves(a: PyTree, b: PyTree) -> bool:
    """Whether two trees hold the very same objects, which can be told while tracing."""
    return list(map(id, jax.tree.leaves(a))) == list(map(id, jax.tree.leaves(b)))


def zeros_like(tree: PyTree) -> PyTree:
    """Zeros in the shapes and dtypes of a tree of arrays or of `ShapeDtypeStruct`s."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def named_leaves(tree: PyTree, root: str = "") -> dict[str, Any]:
    """The leaves by path, as in `state.inner_state.time`."""
    return {root + jax.tree_util.keystr(p): x for p, x in jax.tree.leaves_with_path(tree)}


def mismatch(first: PyTree, second: PyTree, root: str, sources: tuple[str, str]) -> str | None:
    """Say where two trees differ in structure, shape or dtype; None if they do not."""
    ours, theirs = named_leaves(first, root), named_leaves(second, root)
    for have, lack, (a, b) in ((ours, theirs, sources), (theirs, ours, sources[::-1])):
        if missing := [name for name in have if name not in lack]:
            return f"{missing[0]} comes from {a} but not from {b}"
    for name in ours:
        a, b = (f"{jnp.result_type(x)}{list(np.shape(x))}" for x in (ours[name], theirs[name]))
        if a != b:
            return f"{name} is {a} from {sources[0]} but {b} from {sources[1]}"
    if jax.tree.structure(first) != jax.tree.structure(second):  # type: ignore[operator]
        return f"the containers or static fields of {root} differ in {' and '.join(sources)}"
    return None


def is_default(max_steps: Any) -> bool:
    """Whether `max_steps` asks for the suite's own limit."""
    return isinstance(max_steps, str) and max_steps == "default"


def check_count(name: str, value: Any, *, traceable: bool = False) -> None:
    """Refuse anything but a positive integer. A `traceable` one may be an array or a tracer."""
    if traceable and is_traced(value):
        return
    if traceable and isinstance(value, jax.Array | np.ndarray):
        valid = jnp.issubdtype(value.dtype, jnp.integer) and bool(np.all(np.asarray(value) > 0))
    else:
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        valid = is_integer and 0 < value < 2**31
    if not valid:
        raise ValueError(f"{name} must be a positive integer below 2**31, got {summarize(value)}.")
