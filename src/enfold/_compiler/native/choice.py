"""What `backend="auto"` takes for a jaxpr on a CPU."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.choices import reason_from
from enfold._compiler.native.codegen.emission import check_supported
from enfold._compiler.native.cpu import cache
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import Region, Value, rounds, work
from enfold._compiler.native.sharing import split_shared
from enfold._compiler.progress import waiting
from enfold._compiler.settings import Backend

EFFECTS = (
    "a kernel has no callbacks, checks or collectives, such as CheckWrapper and jax.debug.print use"
)

_SIDE = 48  # the least rows and columns of a large matrix
_ROWS = 4  # the least instances for which XLA multiplies matrices, and not vectors one by one
_DENSE = 4  # A product's instructions are so much cheaper than the others.
_HEAVY = 256  # the least work of one operation that is worth sharing


class Choice(NamedTuple):
    """A backend, and a phrase that says why."""

    backend: Literal["xla", "native"]
    reason: str


class Estimate(NamedTuple):
    """One instance's work, in instructions.

    Attributes:
        refusal: Why no kernel can do it, if that is so.
        dense: The part that is products of large matrices.
        shared: The part that is heavy, and the same for all instances.
    """

    refusal: str | None
    total: int
    dense: int
    shared: int

    @property
    def should_share(self) -> bool:
        """Whether the shared part is better done once, outside the kernel."""
        return 4 * self.shared > self.total


def estimate(jaxpr: ClosedJaxpr, shared: Sequence[bool]) -> Estimate:
    """That of a jaxpr whose `shared` operands are the same for all instances."""

    @waiting("reading the program")
    def measure() -> bytes:
        region, refusal = flatten(jaxpr), None
        try:
            check_supported(region)
        except NotImplementedError as error:
            refusal = reason_from(error)
        common = {x for x, is_shared in zip(region.inputs, shared, strict=True) if is_shared}
        parts = sum(map(work, region.ops)), _dense_work(region), _shared_work(region, common)
        return json.dumps([refusal, *parts]).encode()

    return Estimate(*json.loads(cache.remembered(cache.name_for(jaxpr, list(shared)), measure)))


def choose(each: Estimate, size: int) -> Choice:
    """The backend for `size` instances."""
    if each.refusal:
        return Choice("xla", each.refusal)
    if size >= _ROWS and each.dense > _DENSE * (each.total - each.dense):
        return Choice(
            "xla", "the step is mostly products of large matrices, at which XLA is faster"
        )
    return Choice("native", "every operation has a native rule")


def choose_for(backend: Backend, jaxpr: ClosedJaxpr, size: int) -> Choice:
    """What a backend takes for `size` instances that share no operand."""
    if jaxpr.effects:
        return Choice("xla", EFFECTS)
    if backend == "native":
        return Choice("native", "it was asked for")
    shared = [False] * len(jaxpr.in_avals)
    try:
        if estimate(jaxpr, shared).should_share:
            once, jaxpr = split_shared(jaxpr, shared)
            shared += [True] * len(once.out_avals)
        return choose(estimate(jaxpr, shared), size)
    except Exception as error:
        return Choice("xla", reason_from(error))


def _shared_work(region: Region, common: set[Value]) -> int:
    """The heavy work on constants and the `common` values, to which its results are added."""
    total = 0
    for op in region.ops:
        if all(x.known is not None or x in common for x in op.reads):
            common.update(op.outputs)
            total += cost if (cost := work(op)) >= _HEAVY else 0
        elif op.name == "scan":
            total += rounds(op) * _shared_work(op.regions[0], common)
    return total


def _dense_work(region: Region) -> int:
    """The part of the region's work that is products of large matrices."""
    products = {op.outputs[0] for op in region.ops if op.name == "mul"}
    total = 0
    for op in region.ops:
        if op.regions:
            total += rounds(op) * max(map(_dense_work, op.regions))
        elif op.name == "reduce_sum" and op.inputs[0] in products:
            whole, length = op.inputs[0].size, op.outputs[0].size
            total += 2 * whole if min(length, whole // max(length, 1)) >= _SIDE else 0
    return total
