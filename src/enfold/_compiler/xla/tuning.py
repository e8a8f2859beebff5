"""Choosing, at trace time, how a batch is reset. No choice here changes a result.

A chunk of K resets takes about `overhead + K * each`: a fixed cost for launching its operations,
and a cost for the elements that they write. Both are estimated from the reset's jaxpr, so the
choices carry over to any environment. The unit is the time to write one element on a CPU.
"""

import math
from typing import Any, NamedTuple

import jax

from enfold._compiler.settings import Strategy

_LAUNCH = 125  # for one operation, given that several fuse into a kernel
_LOOP_TRIPS = 16  # for a while loop, whose count is unknown
_TYPICAL_LENGTH = 100  # of an episode, which is unknown too
_SLACK = 1.3  # the factor by which a wider chunk may slow a typical step
_HASHES = ("random_bits", "random_split", "random_fold_in")
_UNVECTORIZED = ("gather", "scatter", "dynamic", "sort", "cum", "arg", "reduce")


class Cost(NamedTuple):
    """What a chunk of resets costs."""

    overhead: float
    each: float
    moving: float = 0  # one instance's gathers and scatters, which the select does not pay


class Tier(NamedTuple):
    """Reset `chunk` instances at a time, while at least `least` are left."""

    chunk: int
    least: int = 1


def estimate_cost(jaxpr: Any, written: list[int]) -> Cost:
    """The cost of a reset that scatters into leaves of the `written` sizes."""
    overhead, each, _ = _cost_of(jaxpr)
    overhead += _LAUNCH * (60 + 12 * len(written))
    return Cost(overhead, max(each, 1), sum(20 + 2 * size for size in written))


def _cost_of(jaxpr: Any) -> Cost:
    overhead = each = 0.0
    varying = set(map(id, jaxpr.invars))
    for eqn in jaxpr.eqns:
        if varying.isdisjoint(map(id, eqn.invars)):
            continue  # a constant, which is the same for the whole chunk
        varying.update(map(id, eqn.outvars))
        name = eqn.primitive.name
        inner = [
            _cost_of(getattr(param, "jaxpr", param))
            for param in jax.tree.leaves(list(eqn.params.values()))
            if hasattr(param, "eqns")
        ]
        size = max((math.prod(getattr(var.aval, "shape", ())) for var in eqn.outvars), default=0)
        if inner:
            trips = _LOOP_TRIPS if name == "while" else eqn.params.get("length", 1)
            overhead += trips * sum(cost.overhead for cost in inner)
            each += trips * sum(cost.each for cost in inner)
        elif name in _HASHES:
            overhead, each = overhead + 200 * _LAUNCH, each + 40 * size
        elif name == "sort":
            length = eqn.outvars[0].aval.shape[eqn.params["dimension"]]
            overhead, each = overhead + _LAUNCH, each + 60 * size * math.log2(max(length, 1))
        else:
            weight = 4 if name.startswith(_UNVECTORIZED) else 1
            overhead, each = overhead + _LAUNCH, each + size * weight
    return Cost(overhead, each)


def choose_tiers(
    size: int, *, cost: Cost, strategy: Strategy, chunk_size: int | None, platform: str
) -> list[Tier]:
    """The tiers for a batch, largest first; none for the plain select."""
    if strategy == "select":
        return []
    if chunk_size is not None:
        return [Tier(chunk_size)]
    if platform != "cpu":
        return _for_accelerator(size, cost, strategy)
    each, ends = cost.each + cost.moving, size / _TYPICAL_LENGTH
    break_even = cost.overhead / each  # the chunk whose work equals its overhead

    def typical_step(chunk: int) -> float:
        stepping = size * cost.moving / 2  # The step writes the same leaves.
        return stepping + math.ceil(ends / chunk) * (cost.overhead + chunk * each)

    # For the usual few ends, overhead and unused rows cost least at this size.
    best = _power_of_two(math.sqrt(2 * ends * break_even), size)
    # When most instances end at once, a chunk must pass the break-even to keep up with the select.
    # It is wider still where that costs a typical step little.
    chunk = max(best, _power_of_two(1.5 * break_even, size))
    while chunk < _power_of_two(5 * break_even, size):
        if typical_step(2 * chunk) > _SLACK * typical_step(best):
            break
        chunk = min(2 * chunk, size)
    # From so many ends on, resetting everyone in place is cheaper than gathering them. That
    # compiles the reset twice, so it is only for a reset that is little more than its writes.
    many = math.ceil(size * (cost.each + cost.moving / 4) / (each + cost.overhead / chunk))
    if cost.each < 4 * cost.moving and chunk < many < size:
        return [Tier(size, many), Tier(chunk)]
    return [Tier(chunk)]


def _power_of_two(target: float, limit: int) -> int:
    return min(limit, 2 ** max(0, round(math.log2(target))))


def _for_accelerator(size: int, cost: Cost, strategy: Strategy) -> list[Tier]:
    """Unmeasured, so cautious: branch only for an expensive reset, and run it once in a step."""
    if strategy == "auto" and cost.overhead < 1e6 and size * cost.each < 1e8:
        return []
    chunk = size // 8
    return [Tier(size, chunk + 1), Tier(chunk)] if chunk else [Tier(size)]
