"""Trees of dicts and tuples. Anything else is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

Tree: TypeAlias = Any


def map_tree(fn: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Call `fn` on each leaf, and on what the `others` have in its place."""
    if isinstance(tree, dict):
        return {key: map_tree(fn, x, *[other[key] for other in others]) for key, x in tree.items()}
    if type(tree) is tuple:
        return tuple(map_tree(fn, *parts) for parts in zip(tree, *others, strict=True))
    return fn(tree, *others)


def leaves_by_path(tree: Tree) -> dict[tuple[Any, ...], Any]:
    """The leaves in order, each under the keys that lead to it."""
    if not isinstance(tree, dict) and type(tree) is not tuple:
        return {(): tree}
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {(key, *path): x for key, part in parts for path, x in leaves_by_path(part).items()}


def with_leaves(tree: Tree, leaves: Iterable[Any]) -> Tree:
    """The tree with other leaves, in order."""
    rest = iter(leaves)
    return map_tree(lambda _: next(rest), tree)


def rows_of(tree: Tree, indices: np.ndarray) -> list[Tree]:
    """Some instances of a batch, each as a tree of new NumPy values."""
    if isinstance(tree, dict):
        rows: list[Tree] = [{} for _ in range(len(indices))]
        for key, part in tree.items():
            for row, value in zip(rows, rows_of(part, indices), strict=True):
                row[key] = value
        return rows
    if type(tree) is tuple:
        return list(zip(*[rows_of(part, indices) for part in tree], strict=True))
    return list(np.asarray(tree)[indices])
