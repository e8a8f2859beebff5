"""enfold's spaces as the bounds that the runtime takes."""

from typing import Any

import numpy as np

from enfold._base import PyTree
from enfold._runtime.spaces import Bounds
from enfold.bridges._trees import plain
from enfold.core.agents import hull
from enfold.spaces import BatchedSpace, Continuous, Discrete, Space, flatten_space


def instance_space(space: Space) -> Space:
    """The space of one instance; where instances differ, the least that holds them all."""
    if not isinstance(space, BatchedSpace):
        return space
    return hull(space.space) if space.per_instance else space.space


def bounds_of(space: Space, role: str) -> PyTree:
    """The `Bounds` of each array of an "observation" or "action", in dicts and tuples."""
    leaves, structure = flatten_space(space)
    return plain(structure.unflatten([_bounds(leaf, role) for leaf in leaves]))


def numpy_dtype(dtype: Any) -> np.dtype:
    """The dtype itself, or float32 for one that NumPy lacks, such as bfloat16."""
    return np.dtype(dtype if np.dtype(dtype).isbuiltin == 1 else np.float32)


def _bounds(leaf: Any, role: str) -> Bounds:
    if not isinstance(leaf, Discrete | Continuous):
        raise TypeError(
            f"The {role} space {leaf!r} has no Gymnasium counterpart. Describe the {role} with "
            "Discrete, Continuous and PyTreeSpace."
        )
    low, high = (np.array(x, numpy_dtype(leaf.dtype), order="C") for x in (leaf.low, leaf.high))
    return Bounds(low, high, isinstance(leaf, Discrete), str(leaf))
