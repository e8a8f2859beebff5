"""Counting one instance's work by its kind, from the operations alone."""

import collections
import json
from collections.abc import Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.choices import reason_from
from enfold._compiler.native.codegen.emission import check_supported
from enfold._compiler.native.cpu import cache
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import Op, Region, Value, rounds, work
from enfold._compiler.progress import waiting

_HEAVY = 256  # the least work of one operation that counts as shared, or as a layer
_RESETS = 0.05  # a guess at the share of steps that end an episode
_FEW_ROWS = 8  # A product reads a shared matrix once for so many rows of one instance.
_LONG_SUM = 2**12  # terms; a kernel has no register tiles for a longer one


class Estimate(NamedTuple):
    """One instance's work, in instructions. The kinds from `shared` on do not overlap.

    Attributes:
        refusal: Why no kernel can do it, if that is so.
        operations: How many of them it runs.
        movable: The part of `shared` that `split_shared` should be able to take out.
        shared: Heavy work that is the same for all instances.
        layers: Products of a few rows with a shared matrix, as in a neural network.
        long_sums: Other products, whose sums are very long.
        rest: All other work.
    """

    refusal: str | None = None
    operations: float = 0
    movable: float = 0
    shared: float = 0
    layers: float = 0
    long_sums: float = 0
    rest: float = 0

    @property
    def total(self) -> float:
        return self.shared + self.layers + self.long_sums + self.rest


def estimate(jaxpr: ClosedJaxpr, shared: Sequence[bool]) -> Estimate:
    """That of a jaxpr whose `shared` operands are the same for all instances."""

    @waiting("reading the program")
    def count() -> bytes:
        region, refusal = flatten(jaxpr), None
        try:
            check_supported(region)
        except NotImplementedError as error:
            refusal = reason_from(error)
        common = {x for x, is_shared in zip(region.inputs, shared, strict=True) if is_shared}
        return json.dumps({"refusal": refusal, **_count(region, common)}).encode()

    return Estimate(**json.loads(cache.remembered(cache.name_for(jaxpr, list(shared)), count)))


def _count(region: Region, common: set[Value]) -> dict[str, float]:
    """What the region computes from constants and the `common` values is added to those."""
    counts: dict[str, float] = collections.defaultdict(float)
    products = {op.outputs[0] for op in region.ops if op.name == "mul"}
    for op in region.ops:
        own = [x for x in op.reads if x.known is None and x not in common]
        if own and op.regions:
            inner = [_count(x, common) for x in op.regions]
            times = _RESETS if op.params.get("is_reset") else rounds(op)
            for part in inner:
                for kind, amount in part.items():
                    counts[kind] += times * amount * (kind != "movable" or op.name == "scan")
            continue
        cost = work(op)
        counts["operations"] += 1
        if not own:
            common.update(op.outputs)
            counts["movable"] += cost * (cost >= _HEAVY)
        kind = _kind(op, own, products) if cost >= _HEAVY else "rest"
        counts[kind] += cost
        if kind == "long_sums":  # It includes its multiplications.
            counts["rest"] -= cost
    return counts


def _kind(op: Op, own: list[Value], products: set[Value]) -> str:
    if not own:
        return "shared"
    if op.name == "enfold_matmul" and len(own) == 1:
        matrix = next(x for x in op.inputs if x is not own[0])
        return "layers" if work(op) < _FEW_ROWS * matrix.size else "rest"
    if op.name == "reduce_sum" and op.inputs[0] in products:
        sums = op.outputs[0].size
        return "long_sums" if sums > 1 and op.inputs[0].size > _LONG_SUM * sums else "rest"
    return "rest"
