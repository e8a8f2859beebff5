"""Spaces: what observations and actions look like.

Bounds that are known stay NumPy arrays, so they can be read inside `jit` and a space costs no
device work. Bounds that come from traced parameters are JAX arrays.
"""

from enfold.spaces.base import Space, integer_range, namespace
from enfold.spaces.composite import BatchedSpace, PyTreeSpace, as_space, flatten_space, map_space
from enfold.spaces.continuous import Continuous
from enfold.spaces.discrete import Discrete

__all__ = [
    "BatchedSpace",
    "Continuous",
    "Discrete",
    "PyTreeSpace",
    "Space",
    "as_space",
    "flatten_space",
    "integer_range",
    "map_space",
    "namespace",
]
