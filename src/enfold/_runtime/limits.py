"""The cores and the memory that this process may use, inside a container too."""

import functools
import math
import os
import sys
from pathlib import Path

_CPU_QUOTA, _MEMORY_QUOTA = Path("/sys/fs/cgroup/cpu.max"), Path("/sys/fs/cgroup/memory.max")


def cores() -> int:
    """The cores that this process may keep busy, given its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    match _container_limit(_CPU_QUOTA):
        case [quota, period]:
            return min(count or 1, math.ceil(quota / period))
    return count or 1


def host_memory() -> float:
    """The most bytes that this process may hold."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += _container_limit(_MEMORY_QUOTA)
    return min(limit for limit in limits if limit > 0)


def check_room(needed: float, limit: float, what: str, remedy: str) -> None:
    """Raise a `MemoryError` that gives the bytes needed, if they are more than the `limit`."""
    if needed > limit:
        raise MemoryError(
            f"{what} would need {needed / 2**30:,.1f} GiB, but there are {limit / 2**30:,.1f} GiB. "
            + remedy
        )


@functools.cache
def _container_limit(path: Path) -> list[int]:
    """The numbers in a control group's file; none if there is no limit."""
    words = path.read_text().split() if path.exists() else ["max"]
    return [] if words[0] == "max" else list(map(int, words))
