"""Choosing, at trace time, how a batch is reset. No choice here changes a result."""

import math
from typing import Any, Literal, TypeAlias

Strategy: TypeAlias = Literal["auto", "sparse", "select"]
STRATEGIES = ("auto", "sparse", "select")


def measure_work(jaxpr: Any) -> int:
    """Estimate a computation's cost for one instance, in array elements written."""
    total = 0
    for eqn in jaxpr.eqns:
        total += sum(math.prod(getattr(out.aval, "shape", ())) for out in eqn.outvars)
    return total


def choose_tiers(
    size: int, *, work: int, strategy: Strategy, chunk_size: int | None
) -> tuple[int, ...]:
    """The chunk sizes for a batch, largest first; none for the plain select."""
    if strategy == "select":
        return ()
    if chunk_size is not None:
        return (chunk_size,)
    return (size, max(1, size // 16)) if size > 1 else (1,)
