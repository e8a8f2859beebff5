"""Switches for those who test the compiler, or look for a fault in it.

In a process that is started from a shell, `ENFOLD_NATIVE_WITHOUT=fold,lanes` leaves out passes, and
`ENFOLD_NATIVE_DUMP=folder` writes each kernel there as it is after each pass.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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
    without: frozenset[str] = frozenset()
    dump: str | None = None
    unrolled: bool = False


_chosen: list[Options] = []


@contextlib.contextmanager
def compiling(
    lanes: int | None = None,
    without: Iterable[str] = (),
    dump: str | None = None,
    unrolled: bool = False,
) -> Iterator[None]:
    """Use these options in the block. A program that JAX has compiled before keeps its kernels."""
    _chosen.append(_checked(lanes, without, dump)._replace(unrolled=unrolled))
    try:
        yield
    finally:
        _chosen.pop()


def options() -> Options:
    """Those of the innermost `compiling`, or else those of the environment variables."""
    if _chosen:
        return _chosen[-1]
    without = os.environ.get("ENFOLD_NATIVE_WITHOUT", "").replace(",", " ").split()
    return _checked(None, without, os.environ.get("ENFOLD_NATIVE_DUMP"))


def _checked(lanes: int | None, without: Iterable[str], dump: str | None) -> Options:
    result = Options(lanes, frozenset(without), dump)
    if unknown := result.without - set(PASSES):
        raise ValueError(f"The native compiler has no pass {min(unknown)!r}. Choose from {PASSES}.")
    return result
