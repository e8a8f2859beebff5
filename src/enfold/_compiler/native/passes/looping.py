"""The pass `loop`: inline a scan of one round, and leave to a scan's last round what only it needs.

Physics carries its whole state through its substeps, though each computes most of it anew: sensors,
contacts and matrices. Such a value gets a select on "this is the last round", and the pass `branch`
then moves its work there. The pass keeps every result bit for bit.
"""

import numpy as np

from enfold._compiler.native.ir.program import Op, Region, Value


def loop(region: Region) -> Region:
    """The region with those scans rewritten."""
    ops: list[Op] = []
    for op in region.ops:
        if op.regions:
            op = op._replace(regions=list(map(loop, op.regions)))
        length = op.params["length"] if op.name == "scan" else 0
        ops += _inlined(op) if length == 1 else _with_last_round(op) if length else [op]
    return Region(region.inputs, ops, region.outputs)


def _inlined(scan: Op) -> list[Op]:
    def moved(sources: list[Value], targets: list[Value]) -> list[Op]:
        return [Op("reshape", [x], [y], {}) for x, y in zip(sources, targets, strict=True)]

    (body,) = scan.regions
    return [*moved(scan.inputs, body.inputs), *body.ops, *moved(body.outputs, scan.outputs)]


def _with_last_round(scan: Op) -> list[Op]:
    (body,), length = scan.regions, scan.params["length"]
    read = set(Region([], body.ops, body.outputs).free)
    unread = [i for i in range(scan.params["num_carry"]) if body.inputs[i] not in read]
    if not unread or length > 2**12:
        return [scan]
    flags = np.arange(length) == (0 if scan.params["reverse"] else length - 1)
    is_last, before, after = Value((), flags.dtype), [], []
    starts, outputs = list(scan.inputs), list(body.outputs)
    for i in unread:
        starts[i], outputs[i] = starts[i].fresh(), outputs[i].fresh()
        before.append(Op("undefined", [], [starts[i]], {}))
        after.append(Op("select_n", [is_last, body.inputs[i], body.outputs[i]], [outputs[i]], {}))
    body = Region([*body.inputs, is_last], body.ops + after, outputs)
    starts.append(Value(flags.shape, flags.dtype, flags))
    return [*before, scan._replace(inputs=starts, regions=[body])]
