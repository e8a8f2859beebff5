"""The cores and the memory that this process may use, inside a container or a job too."""

import functools
import math
import os
import sys
from pathlib import Path

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that this process may keep busy, given its affinity and its quotas."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def host_memory() -> float:
    """The most bytes that this process may hold."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [size for (size,) in _limits("memory", "memory.max", "memory.limit_in_bytes")]
    return min(limit for limit in limits if limit > 0)


def check_room(needed: float, limit: float, what: str, remedy: str) -> None:
    """Raise a `MemoryError` that gives the bytes needed, if they are more than the `limit`."""
    if needed > limit:
        raise MemoryError(
            f"{what} would need {needed / 2**30:,.1f} GiB, but there are {limit / 2**30:,.1f} GiB. "
            + remedy
        )


@functools.cache
def _limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in these files, for each control group that holds this process and has a limit.

    A container shows its own group as the root, so each group above the named one counts too.
    """
    found = []
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, group = line.split(":", 2)  # Version 2 names no controller.
        if not controllers or controller in controllers.split(","):
            root, own = _GROUPS / (controllers and controller), Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                words = " ".join(_text(root / folder / name) for name in files).split()
                found += [list(map(int, words))] if words and words[0].isdigit() else []
    return found


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
