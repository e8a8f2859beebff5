"""Switches for those who test the compiler, or look for a fault in it.

In a process that is started from a shell, `ENFOLD_NATIVE_WITHOUT=fold,lanes` leaves out passes, and
`ENFOLD_NATIVE_DUMP=folder` writes each kernel there as it is after each pass.
"""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

PASSES = ("loop", "fold", "structure", "update", "branch", "unroll", "defer", "refill", "lanes")


class Options(NamedTuple):
    """How kernels are compiled.

    Attributes:
        lanes: The instances that run side by side. With None, the compiler chooses.
        without: The names of the passes to leave out.
        dump: A folder for the program after each pass.
        unrolled: Whether all code for lanes is unrolled, and not only the scans that gain from it.
    """

    lanes: int | None = None
    without: Collection[str] = ()
    dump: str | None = None
    unrolled: bool = False


_chosen: list[Options] = []


@contextlib.contextmanager
def compiling(*args: Any, **named: Any) -> Iterator[None]:
    """Use these options in the block. A program that JAX has compiled before keeps its kernels."""
    _chosen.append(Options(*args, **named))
    try:
        yield
    finally:
        _chosen.pop()


def options() -> Options:
    """Those of the innermost `compiling`, or else those of the environment variables."""
    without = os.environ.get("ENFOLD_NATIVE_WITHOUT", "").replace(",", " ").split()
    chosen = (
        _chosen[-1] if _chosen else Options(None, without, os.environ.get("ENFOLD_NATIVE_DUMP"))
    )
    if unknown := set(chosen.without) - set(PASSES):
        raise ValueError(f"The native compiler has no pass {min(unknown)!r}. Choose from {PASSES}.")
    return chosen
