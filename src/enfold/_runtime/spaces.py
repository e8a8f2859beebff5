"""Gymnasium's spaces, from a tree of bounds."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from .trees import Tree, map_tree

# Libraries one-hot encode a Discrete observation, which suits a category but not a counter.
_MAX_CATEGORY = 2**16


@dataclasses.dataclass
class Bounds:
    """The inclusive bounds of one array, in its shape and dtype, and its space in words."""

    low: np.ndarray
    high: np.ndarray
    is_discrete: bool
    text: str

    @property
    def counts(self) -> np.ndarray:
        """The number of choices for each element of a discrete array."""
        return self.high.astype(np.int64) - self.low.astype(np.int64) + 1


def to_space(tree: Tree, role: str) -> spaces.Space:
    """A new space for an "observation" or "action", with random numbers of its own."""
    return join(map_tree(lambda leaf: leaf_space(leaf, role), tree))


def leaf_space(leaf: Bounds, role: str) -> spaces.Space:
    """The space of one array."""
    low, high = leaf.low, leaf.high
    if leaf.is_discrete:
        if not low.shape and (role == "action" or max(-int(low), int(high)) < _MAX_CATEGORY):
            return spaces.Discrete(int(leaf.counts), start=int(low))
        if low.dtype.kind == "b" and np.all(low < high):
            return spaces.MultiBinary(low.shape[0] if low.ndim == 1 else low.shape)
        if role == "action":
            return spaces.MultiDiscrete(leaf.counts, start=low.astype(np.int64))
    return spaces.Box(low.copy(), high.copy(), low.shape, low.dtype.type)


def join(tree: Tree) -> spaces.Space:
    """Dicts and tuples of Gymnasium spaces as one."""
    if isinstance(tree, dict):
        return _in_order([(name, join(part)) for name, part in tree.items()])
    return spaces.Tuple(map(join, tree)) if isinstance(tree, tuple) else tree


def batch_of(space: spaces.Space, size: int) -> spaces.Space:
    """Gymnasium's `batch_space`, which keeps the order of keys."""
    if isinstance(space, spaces.Dict):
        return _in_order([(name, batch_of(part, size)) for name, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(batch_of(part, size) for part in space)
    return batch_space(space, size)


def _in_order(entries: list[tuple[Any, spaces.Space]]) -> spaces.Dict:
    """Gymnasium sorts the keys of a dict, which would flatten it in another order than enfold's."""
    space = spaces.Dict(entries)
    space.sort_keys = False  # From Gymnasium 1.4 on, its own functions keep the order then.
    return space
