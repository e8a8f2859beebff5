"""Refusing work that cannot fit in memory, before any is allocated."""

import math

import jax

from enfold._base.trees import PyTree
from enfold._runtime.limits import check_room, host_memory


def size_of(tree: PyTree) -> int:
    """The bytes in a tree of arrays or of `ShapeDtypeStruct`s."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def memory_limit(devices: int | None = None) -> float:
    """The most bytes that may be held on so many devices, by default all of them."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit * (devices or jax.device_count())
    return host_memory() * jax.process_count()


def check_fits(needed: float, what: str, remedy: str, devices: int | None = None) -> None:
    """Raise a `MemoryError` that gives the size needed, if that is more than there is."""
    check_room(needed, memory_limit(devices), what, remedy)
