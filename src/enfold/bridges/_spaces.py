"""enfold's spaces as Gymnasium's."""

from typing import Any

import numpy as np
from gymnasium import spaces

from enfold._base import PyTree
from enfold.bridges._trees import plain
from enfold.spaces import BatchedSpace, Continuous, Discrete, Space, flatten_space, map_space

# Libraries one-hot encode a Discrete observation, which suits a category but not a counter.
_MAX_CATEGORY = 2**16


def one_instance(space: Space) -> Space:
    """The space of one instance; where instances differ, the least that holds them all."""
    if not isinstance(space, BatchedSpace):
        return space
    if not space.per_instance:
        return space.space
    return map_space(
        lambda leaf: leaf.replace(low=np.min(leaf.low, axis=0), high=np.max(leaf.high, axis=0)),
        space.space,
    )


def convert_leaves(space: Space, role: str) -> PyTree:
    """A Gymnasium space for each array of an "observation" or "action", in dicts and tuples."""
    leaves, structure = flatten_space(space)
    return plain(structure.unflatten([_convert(leaf, role) for leaf in leaves]))


def join(tree: PyTree) -> spaces.Space:
    """Dicts and tuples of Gymnasium spaces as one."""
    if isinstance(tree, dict):
        return in_order([(name, join(part)) for name, part in tree.items()])
    return spaces.Tuple(map(join, tree)) if isinstance(tree, tuple) else tree


def in_order(entries: list[tuple[Any, spaces.Space]]) -> spaces.Dict:
    """Gymnasium sorts the keys of a dict, which would flatten it in another order than enfold's."""
    space = spaces.Dict(entries)
    space.sort_keys = False  # From Gymnasium 1.4 on, its own functions keep the order then.
    return space


def convert_space(space: Space, role: str) -> spaces.Space:
    """A new Gymnasium space, with random numbers of its own."""
    return join(convert_leaves(space, role))


def numpy_dtype(dtype: Any) -> np.dtype:
    """The dtype itself, or float32 for one that NumPy lacks, such as bfloat16."""
    return np.dtype(dtype if np.dtype(dtype).isbuiltin == 1 else np.float32)


def _convert(leaf: Any, role: str) -> spaces.Space:
    if not isinstance(leaf, Discrete | Continuous):
        raise TypeError(
            f"The {role} space {leaf!r} has no Gymnasium counterpart. Describe the {role} with "
            "Discrete, Continuous and PyTreeSpace."
        )
    dtype = numpy_dtype(leaf.dtype)
    low, high = np.array(leaf.low, dtype), np.array(leaf.high, dtype)
    if isinstance(leaf, Discrete):
        if not leaf.shape and (role == "action" or max(-int(low), int(high)) < _MAX_CATEGORY):
            return spaces.Discrete(int(leaf.n), start=int(low))
        if dtype.kind == "b" and np.all(low < high):
            return spaces.MultiBinary(leaf.shape[0] if len(leaf.shape) == 1 else leaf.shape)
        if role == "action":
            return spaces.MultiDiscrete(np.asarray(leaf.n), start=low.astype(np.int64))
    return spaces.Box(low, high, leaf.shape, dtype.type)
