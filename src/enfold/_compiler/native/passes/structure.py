"""The pass `structure`: find the symmetric products, and the factors that are triangles already.

It assumes that constants are folded. It keeps every result to rounding: the two halves of
`(j.T * weights) @ j` differ only in the order of their factors.
"""

import numpy as np

from enfold._compiler.native.ir.program import RESHAPES, Op, Region, Value, unbroadcast


def structure(region: Region) -> Region:
    """The region with `is_symmetric` on such products, and no mask on a Cholesky factor."""
    makers: dict[Value, Op] = {}

    def visit(region: Region) -> Region:
        ops = []
        for op in region.ops:
            if op.regions:
                op = op._replace(regions=list(map(visit, op.regions)))
            elif op.name == "enfold_matmul" and op.outputs[0].shape[0] == 1:
                a, b = op.inputs
                if _unscaled(makers, a, 1, 2) == _unscaled(makers, b, 2, 1):
                    op = op._replace(params={"is_symmetric": True})
            elif op.name == "select_n" and _keeps_a_factor(makers, *op.inputs):
                op = Op("reshape", op.inputs[2:], op.outputs, {})
            makers[op.outputs[0]] = op
            ops.append(op)
        return Region(region.inputs, ops, region.outputs)

    return visit(region)


def _keeps_a_factor(makers: dict[Value, Op], mask: Value, *cases: Value) -> bool:
    """Whether a select is `tril` of a Cholesky factor."""
    if cases[-1] not in makers or makers[cases[-1]].name != "enfold_cholesky":
        return False
    if len(cases) != 2 or mask.known is None or cases[0].known is None or not mask.shape:
        return False
    is_lower = np.array_equal(mask.known, np.tri(mask.shape[0]))
    return is_lower and not unbroadcast(cases[0].known).any()


def _unscaled(makers: dict[Value, Op], x: Value, kept: int, summed: int) -> tuple[Value, int, int]:
    """The matrix that a factor is made of, by moving axes and by weights along the summed axis.

    Returns:
        That matrix, its axis that the product keeps, and its axis that the product sums.
    """
    while (op := makers.get(x)) and x.shape[kept] > 1 < x.shape[summed]:
        if op.name == "transpose":
            x, order = op.inputs[0], op.params["permutation"]
            kept, summed = order[kept], order[summed]
        elif op.name in RESHAPES and _long(op.inputs[0], op) == _long(x, op) != []:
            axes = [axis for axis, n in enumerate(op.inputs[0].shape) if n > 1]
            x, (kept, summed) = op.inputs[0], axes if kept < summed else axes[::-1]
        elif op.name == "mul" and (
            matrices := [y for y in op.inputs if not _is_level(makers, y, kept)]
        ):
            if len(matrices) > 1 or matrices[0].shape != x.shape:
                break
            x = matrices[0]
        else:
            break
    return x, kept, summed


def _long(x: Value, op: Op) -> list[int]:
    """The axes' lengths above 1, if the operation keeps their order."""
    axes = list(op.params.get("broadcast_dimensions", ()))
    return [n for n in x.shape if n > 1] if axes == sorted(axes) else []


def _is_level(makers: dict[Value, Op], x: Value, axis: int) -> bool:
    """Whether an operand is the same all along an axis."""
    if not x.shape or x.shape[axis] == 1:
        return True
    if x.known is not None:
        return unbroadcast(x.known).shape[axis] == 1
    op = makers.get(x)
    is_spread = op is not None and op.name == "broadcast_in_dim"
    return is_spread and axis not in op.params["broadcast_dimensions"]  # type: ignore[union-attr]
