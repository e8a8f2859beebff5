"""The pass `refill`: cut a program at its main loop, so that a lane can take the next instance.

In lanes, a loop goes on until its last lane has finished. Where each instance plays an episode,
most lanes would stand idle. So the program becomes three, which hand on a *state*: the loop's
carry, and what else is made before the loop and read later. `codegen/refills.py` calls them. The
pass keeps every result to rounding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from enfold._compiler.native.ir.program import Op, Region, Value, prune
from enfold._compiler.native.passes.folding import fold

_BOOL = np.dtype(bool)
_ROUNDS = 32  # The loop is the main one if so many rounds outweigh all else.
_LEAST_WORK = 64  # of a round; a shorter one would not repay the call
_COPY = 8  # the work of moving one element into a lane or out of it


class Stage(NamedTuple):
    """A region, and the place of each input and then each output.

    The places count the program's inputs and outputs, then the flags `is_new` and `goes_on`, then
    the state. An output at the place of an input is written over it.
    """

    region: Region
    places: list[int]


class Refilled(NamedTuple):
    """A program in three stages.

    Attributes:
        start: It makes the state, if `is_new`.
        turn: It runs one round of the loop, if that has not ended, and gives `goes_on`.
        finish: It gives the program's outputs, unless `goes_on`.
        patience: The turns that take as long as a start and a finish.
    """

    start: Stage
    turn: Stage
    finish: Stage
    patience: float


def refill(region: Region, repeats: Sequence[int]) -> Refilled | None:
    """Cut the region, if it is mostly one loop whose count differs between instances."""
    loops = [i for i, op in enumerate(region.ops) if op.name == "while"]
    if not loops:
        return None
    cut = max(loops, key=lambda i: region.ops[i].regions[1].work)
    before, loop, after = region.ops[:cut], region.ops[cut], region.ops[cut + 1 :]
    (condition, body), own = (
        loop.regions,
        {x for x, n in zip(region.inputs, repeats, strict=True) if n},
    )
    moved = sum(x.size for x in (*own, *region.outputs))
    others = Region([], before + after, []).work + _COPY * moved
    if body.work < max(_LEAST_WORK, others / _ROUNDS) or not _differs(before, loop, own):
        return None

    later = Region(region.inputs, [loop, *after], region.outputs).free
    state, is_new, goes_on = [*loop.outputs, *later], Value((), _BOOL), Value((), _BOOL)
    first = len(region.inputs) + len(region.outputs)
    places = {x: i for i, x in enumerate(region.inputs)}
    places |= {x: i for i, x in enumerate([is_new, goes_on, *state], first)}

    def stage(ops: list[Op], outputs: list[Value], results: Sequence[int]) -> Stage:
        reads = (inner := prune(Region([], ops, outputs))).free
        return Stage(Region(reads, inner.ops, outputs), [*(places[x] for x in reads), *results])

    def applied(inner: Region, carry: list[Value]) -> Region:
        return fold(
            Region([], inner.ops, inner.outputs), dict(zip(inner.inputs, carry, strict=True))
        )

    def either(flag: Value, if_false: Region, if_true: Region) -> Op:
        return Op("cond", [flag], [x.fresh() for x in if_true.outputs], {}, [if_false, if_true])

    made = fold(Region([], before, [*loop.inputs, *later]))
    start = either(is_new, Region([], [], state), made)
    test = applied(condition, loop.outputs)
    turn = either(test.outputs[0], Region([], [], loop.outputs), applied(body, loop.outputs))
    again = applied(condition, turn.outputs)
    nothing = [x.fresh() for x in region.outputs]
    skipped = Region([], [Op("undefined", [], [x], {}) for x in nothing], nothing)
    finish = either(goes_on, Region([], after, region.outputs), skipped)
    carried = [places[x] for x in (*loop.outputs, goes_on)]
    return Refilled(
        stage([start], start.outputs, [places[x] for x in state]),
        stage([*test.ops, turn, *again.ops], turn.outputs + again.outputs, carried),
        stage([finish], finish.outputs, range(len(region.inputs), first)),
        Region([], before + after, []).work / body.work,
    )


def _differs(before: list[Op], loop: Op, own: set[Value]) -> bool:
    """Whether the loop's condition depends on the values that each instance has for itself."""
    needed = prune(Region([], [*before, loop], loop.regions[0].outputs))
    return not own.isdisjoint(needed.free)
