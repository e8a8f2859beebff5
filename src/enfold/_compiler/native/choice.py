"""What `backend="auto"` takes for a jaxpr on a CPU."""

import sys
from typing import Literal, NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.native.codegen.emission import check_supported
from enfold._compiler.native.cpu import xla
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.program import Region, rounds, work

_SIDE = 48  # the least rows and columns of a large matrix
_ROWS = 4  # the least instances for which XLA multiplies matrices, and not vectors one by one
_DENSE = 4  # A product's instructions are so much cheaper than the others.


class Choice(NamedTuple):
    """A backend, and a phrase that says why."""

    backend: Literal["xla", "native"]
    reason: str


def choose(jaxpr: ClosedJaxpr, size: int) -> Choice:
    """The backend for `size` instances that each run `jaxpr`."""
    try:
        check_supported(region := flatten(jaxpr))
    except NotImplementedError as error:
        return Choice("xla", str(error))
    dense = _dense_work(region)
    if size >= _ROWS and dense > _DENSE * (sum(map(work, region.ops)) - dense):
        return Choice(
            "xla", "the step is mostly products of large matrices, at which XLA is faster"
        )
    return Choice("native", "every operation has a native rule")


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


def unusable() -> str | None:
    """Why no kernel can run in this process, if that is so."""
    if sys.platform == "win32":
        return "kernels do not run on Windows"
    try:
        xla.interface()
    except (OSError, ValueError) as error:
        return f"this jaxlib's C interface is not the one that kernels know: {error}"
    return None
