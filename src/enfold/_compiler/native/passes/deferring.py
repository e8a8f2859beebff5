"""The pass `defer`: take the auto-reset out of a step that will run in lanes.

Left in, the reset would run for all lanes whenever one instance needs it. Taken out, the step runs
as if no episode ended, and the instances that did end wait until they fill the lanes of the reset.
The pass keeps every result bit for bit.
"""

from collections.abc import Collection
from typing import NamedTuple

from enfold._compiler.native.ir.program import Op, Region, constant
from enfold._compiler.native.passes.folding import fold


class Deferred(NamedTuple):
    """A step and its reset. A place counts the step's inputs, and then its outputs.

    Attributes:
        step: It gives the usual outputs, whether to reset, and what else the reset reads.
        reset: It gives outputs that replace some of the step's.
        places: For each input of the reset, and then each output, its place in the step.
    """

    step: Region
    reset: Region
    places: list[int]


def defer(region: Region, overwritten: Collection[int]) -> Deferred | None:
    """Split the region, if it has a reset. The step will write over some of its inputs."""
    reset = next((op for op in reversed(region.ops) if op.params.get("is_reset")), None)
    if reset is None or (flag := reset.inputs[0]).dtype != bool:
        return None
    changed, before, after = set(reset.outputs), [], []
    for op in region.ops:
        if not changed.isdisjoint(op.reads):
            changed.update(op.outputs)
            after.append(op)
        elif op is not reset:
            before.append(op)

    def rest(is_done: bool) -> list[Op]:
        return [reset._replace(inputs=[constant(is_done, bool)]), *after]

    targets = [i for i, x in enumerate(region.outputs) if x in changed]
    again = fold(Region([], rest(True), [region.outputs[i] for i in targets]))
    step = fold(Region(region.inputs, before + rest(False), [*region.outputs, flag, *again.free]))

    count = len(region.outputs) + 1
    outputs, reads = step.outputs[:count], step.outputs[count:]
    places = {x: len(step.inputs) + i for i, x in enumerate(outputs)}
    places |= {x: i for i, x in enumerate(step.inputs) if i not in overwritten}
    for x in reads:
        if x not in places:
            places[x] = len(step.inputs) + len(outputs)
            outputs.append(x)
    return Deferred(
        Region(step.inputs, step.ops, outputs),
        Region(again.free, again.ops, again.outputs),
        [*(places[x] for x in reads), *(len(step.inputs) + i for i in targets)],
    )
