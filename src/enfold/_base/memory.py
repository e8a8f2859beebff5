"""Refusing work that cannot fit in memory, before any is allocated."""

import math
import os
import sys
from pathlib import Path

import jax

from enfold._base.trees import PyTree

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def size_of(tree: PyTree) -> int:
    """The bytes in a tree of arrays or of `ShapeDtypeStruct`s."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def memory_limit(devices: int | None = None) -> float:
    """The most bytes that may be held on so many devices, by default all of them."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit * (devices or jax.device_count())
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0) * jax.process_count()


def check_fits(needed: float, what: str, remedy: str, devices: int | None = None) -> None:
    """Raise a `MemoryError` that gives the size needed, if that is more than there is."""
    if needed > (limit := memory_limit(devices)):
        raise MemoryError(
            f"{what} would need {needed / 2**30:,.1f} GiB, but there are {limit / 2**30:,.1f} GiB. "
            + remedy
        )
