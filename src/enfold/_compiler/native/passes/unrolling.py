"""The pass `unroll`: choose the scans whose arrays are written out element by element.

A robot's substep works on arrays of some hundred elements, of which most are constant zeros, copies
or never read. Written out, each such element costs nothing, and `codegen/products.py` sees the
zeros. So a scan with a matrix product gets a `limit`: the elements of the largest array to write
out. It is as high as it can be with code that grows no faster than the program.
"""

from enfold._compiler.native.ir.code import SMALL
from enfold._compiler.native.ir.program import Region, all_ops, is_separate

LIMITS = (2**14, 2**12, 2**9, 2**7)
_ELEMENTS_AN_OP = 48  # LLVM takes as long for so many elements as XLA takes for one operation.
_USUAL_ELEMENTS_AN_OP, _FREE = 12, 5_000  # The free ones take LLVM half a second.
_FEWEST_OPS = 256  # A short body has little to gain, and its dense loops are fast.


def unroll(region: Region) -> Region:
    """The region with a `limit` on each outermost scan that is to be unrolled."""
    ops = []
    for op in region.ops:
        if op.name == "scan" and (limit := limit_for(op.regions[0])):
            op = op._replace(params=op.params | {"limit": limit})
        elif op.regions and not is_separate(op):
            op = op._replace(regions=list(map(unroll, op.regions)))
        ops.append(op)
    return Region(region.inputs, ops, region.outputs)


def limit_for(body: Region) -> int | None:
    """The limit for a scan with this body, if it is to be unrolled."""
    ops = list(all_ops(body))
    if len(ops) < _FEWEST_OPS or not any(op.name == "enfold_matmul" for op in ops):
        return None
    sizes = [op.outputs[0].size for op in ops if not op.regions]
    budget = _ELEMENTS_AN_OP * len(ops)
    return next((x for x in LIMITS if sum(n for n in sizes if n <= x) <= budget), None)


def usual_limit(region: Region) -> int:
    """The limit outside those scans. It is low if a long program has many arrays just below it."""
    sizes = [op.outputs[0].size for op in all_ops(region)]
    is_long = sum(n for n in sizes if n <= SMALL) > _USUAL_ELEMENTS_AN_OP * len(sizes) + _FREE
    return SMALL // 4 if is_long else SMALL
