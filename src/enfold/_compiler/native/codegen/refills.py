"""The loop over a batch in which a lane that is done takes the next instance.

The stages of `passes/refilling.py` keep each array in the scratch space, as one vector an element.
An instance is copied into its lane when it starts, and out of it when it has finished.

A start takes as long for one lane as for all. So idle lanes wait for others, until the time that
they have lost would have paid for it.
"""

import math
from collections.abc import Mapping, Sequence

from enfold._compiler.native.codegen.batch import Layout, Part, row_of
from enfold._compiler.native.codegen.printing import Module
from enfold._compiler.native.codegen.transposing import lane_copy


def write_refills(
    triple: str,
    counts: tuple[int, int],
    reused: Mapping[int, int],
    stages: Sequence[Part],
    patience: float,
) -> Module:
    """The kernel's functions.

    Args:
        triple: LLVM's name for the processor and the system.
        counts: The number of the kernel's operands, and of its results.
        reused: For an operand, the result that is written over it.
        stages: The start, the turn and the finish.
        patience: The turns that take as long as a start and a finish.
    """
    layout, lanes, arrays = Layout(stages), stages[0].lanes, sum(counts)
    over = {counts[0] + result: operand for operand, result in reused.items()}
    copies: tuple[list[str], list[str]] = [], []
    for i in range(arrays):
        layout.find(f"%array{i}", over.get(i, i))
    for i, (row, _, repeats) in {x.place: x for part in stages for x in part.arguments}.items():
        if repeats:
            layout.addresses.append(layout.reserve(f"%wide{i}", lanes * row.size))
        if repeats and i < arrays and row.count:
            is_result = i >= counts[0]
            layout.module.add(copy := lane_copy(row.type, row.count, lanes, not is_result))
            copies[is_result].extend(
                [
                    row_of(f"%row{i}", f"%array{i}", "%owner" if is_result else "%next", row.size),
                    f"call void @{copy.name}(ptr %row{i}, ptr %wide{i}, i32 %lane)",
                ]
            )
    start, turn, finish = (
        part.call([f"%{'wide' if n else 'array'}{i}" for _, i, n in part.arguments], "%count")
        for part in stages
    )
    layout.addresses.append(layout.reserve("%owners", 8 * lanes))
    text = layout.fill(
        _REFILLS,
        lanes=lanes,
        is_new=f"%wide{arrays}",
        goes_on=f"%wide{arrays + 1}",
        copy_in=copies[0],
        copy_out=copies[1],
        start=start,
        turn=turn,
        finish=finish,
        patience=max(math.ceil(patience * lanes), 1),
    )
    return layout.kernel(triple, text)


# A lane's owner is its instance, or -1. A lane with no owner holds a carry whose loop has ended.
_REFILLS = """
define internal void @range(ptr %arrays, ptr %scratch, i64 %start, i64 %stop) nounwind noinline {
entry:
  $addresses
  %size = sub i64 %stop, %start
  %used = call i64 @llvm.smin.i64(i64 %size, i64 $lanes)
  %count = trunc i64 %used to i32
  %beyond = shl i32 1, %count
  %in.use = sub i32 %beyond, 1
  store <$lanes x i64> splat (i64 -1), ptr %owners, align 8
  store <$lanes x i8> zeroinitializer, ptr $goes_on
  %is.empty = icmp sle i64 %size, 0
  br i1 %is.empty, label %end, label %look
look:
  %lane = phi i32 [0, %entry], [0, %finish], [%next.lane, %looked]
  %next = phi i64 [%start, %entry], [%waiting, %finish], [%waiting, %looked]
  %busy = phi i1 [0, %entry], [0, %finish], [%is.busy, %looked]
  %flag.at = getelementptr i8, ptr $goes_on, i32 %lane
  %flag = load i8, ptr %flag.at
  %new.at = getelementptr i8, ptr $is_new, i32 %lane
  store i8 0, ptr %new.at
  %owner.at = getelementptr i64, ptr %owners, i32 %lane
  %owner = load i64, ptr %owner.at
  %is.running = icmp ne i8 %flag, 0
  br i1 %is.running, label %looked, label %done
done:
  %has.owner = icmp sge i64 %owner, 0
  br i1 %has.owner, label %give, label %free
give:
  $copy_out
  store i64 -1, ptr %owner.at
  br label %free
free:
  %is.left = icmp slt i64 %next, %stop
  br i1 %is.left, label %take, label %looked
take:
  $copy_in
  store i64 %next, ptr %owner.at
  store i8 1, ptr %new.at
  %after = add i64 %next, 1
  br label %looked
looked:
  %waiting = phi i64 [%next, %look], [%next, %free], [%after, %take]
  %is.busy = phi i1 [1, %look], [%busy, %free], [1, %take]
  %next.lane = add i32 %lane, 1
  %more = icmp ult i32 %next.lane, %count
  br i1 %more, label %look, label %filled
filled:
  br i1 %is.busy, label %begin, label %end
begin:
  $start
  %are.waiting = icmp slt i64 %waiting, %stop
  br label %turn
turn:
  %lost = phi i64 [0, %begin], [%all.lost, %turn]
  $turn
  %flags = load <$lanes x i8>, ptr $goes_on
  %ended = icmp eq <$lanes x i8> %flags, zeroinitializer
  %few.bits = bitcast <$lanes x i1> %ended to i$lanes
  %bits = zext i$lanes %few.bits to i32
  %idle.bits = and i32 %bits, %in.use
  %idle = call i32 @llvm.ctpop.i32(i32 %idle.bits)
  %now.lost = zext i32 %idle to i64
  %all.lost = add i64 %lost, %now.lost
  %is.enough = icmp uge i64 %all.lost, $patience
  %should.fill = and i1 %is.enough, %are.waiting
  %all.idle = icmp eq i32 %idle, %count
  %stops = or i1 %should.fill, %all.idle
  br i1 %stops, label %finish, label %turn
finish:
  $finish
  br label %look
end:
  ret void
}
"""
