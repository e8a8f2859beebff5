"""Pytrees: naming, comparing and describing their leaves."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

PyTree: TypeAlias = Any


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def same_leaves(a: PyTree, b: PyTree) -> bool:
    """Whether two trees hold the very same objects, which can be told while tracing."""
    return list(map(id, jax.tree.leaves(a))) == list(map(id, jax.tree.leaves(b)))


def named_leaves(tree: PyTree, root: str = "") -> dict[str, Any]:
    """The leaves by path, as in `state.inner_state.time`."""
    return {root + jax.tree_util.keystr(p): x for p, x in jax.tree.leaves_with_path(tree)}


def plain_names(tree: PyTree) -> dict[str, Any]:
    """The leaves by their fields and keys alone, as in `sys.gravity`."""
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(p, simple=True, separator="."): x for p, x in pairs}


def same_structure(a: PyTree, b: PyTree) -> bool:
    """Whether two trees have the same containers and static fields."""
    return bool(jax.tree.structure(a) == jax.tree.structure(b))  # type: ignore[operator]


def split_leaves(setup: PyTree, kinds: Any, whole: Any = ()) -> tuple[list[Any], Any]:
    """The leaves of some kinds, and all the rest. A node of the class `whole` is one leaf."""
    leaves, tree = jax.tree.flatten(setup, is_leaf=lambda node: isinstance(node, whole))
    others = [None if isinstance(x, kinds) else x for x in leaves]
    return [x if isinstance(x, kinds) else None for x in leaves], (tree, others)


def bound(fn: Callable[..., Any], rest: Any) -> Callable[..., Any]:
    """`fn`, which takes the first part from `split_leaves` in place of the whole tree."""
    tree, others = rest

    def run(traced: list[Any], *args: PyTree) -> Any:
        leaves = (b if a is None else a for a, b in zip(traced, others, strict=True))
        return fn(tree.unflatten(leaves), *args)

    run.__name__ = fn.__name__
    return run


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
    if not same_structure(first, second):
        return f"the containers or static fields of {root} differ in {' and '.join(sources)}"
    return None


def summarize(value: Any) -> str:
    """Describe a value briefly: small arrays by value, large ones by dtype and shape."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {summarize(v)}" for k, v in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(summarize, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(summarize, value))}{',' * (len(value) == 1)})"
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        parts = (f"{k}={summarize(v)}" for k, v in zip(value._fields, value, strict=True))
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if (
            value.size <= 4
            and is_readable(value)
            and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        ):
            return np.array2string(
                np.asarray(value),
                separator=", ",
                formatter={"float_kind": "{:.4g}".format, "int_kind": str, "bool": str},
            ).replace("\n", "")
        return f"{value.dtype}{list(value.shape)}"
    return str(getattr(value, "__name__", None) or repr(value))


def is_readable(array: Any) -> bool:
    """Whether this process can read an array's values now."""
    if is_traced(array):
        return False
    return not isinstance(array, jax.Array) or (
        array.is_fully_addressable and not array.is_deleted()
    )
