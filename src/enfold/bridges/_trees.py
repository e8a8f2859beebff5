"""Pytrees as the dicts and tuples that Gymnasium and PettingZoo know."""

from typing import Any

import jax

from enfold._base import PyTree
from enfold.spaces import Space


def children(node: PyTree) -> tuple[list[tuple[Any, Any]], Any]:
    """A node's children with their paths, and its structure. A leaf has one, with no path."""
    return jax.tree.flatten_with_path(node, is_leaf=lambda x: x is not node)


def plain(tree: PyTree, tuples: bool = True) -> PyTree:
    """Lists and tuples as tuples, every other node as a dict by field, and nothing that is empty.

    Without `tuples`, all nodes become dicts with string keys, as infos need.
    """
    if isinstance(tree, Space) or jax.tree_util.all_leaves([tree]):
        return tree
    parts = {
        _name(path[0], as_string=not tuples): plain(child, tuples)
        for path, child in children(tree)[0]
        if jax.tree.leaves(child)
    }
    return tuple(parts.values()) if tuples and type(tree) in (list, tuple) else parts


def _name(entry: Any, as_string: bool) -> Any:
    if isinstance(entry, jax.tree_util.DictKey) and not as_string:
        return entry.key
    return jax.tree_util.keystr((entry,), simple=True)
