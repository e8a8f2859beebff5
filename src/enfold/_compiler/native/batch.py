"""The function that a kernel exports, which runs a range of the instances in a batch.

    void instances(void **arrays, void *scratch, int64 start, int64 stop)

`arrays` holds the address of each operand, then of each result. That of a result which is written
over an operand is not read. A key is two 32-bit words. Threads may run ranges at the same time,
each with scratch space of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from enfold._compiler.native.instructions import Function, Storage
from enfold._compiler.native.printing import ALIGNMENT, Module


class Argument(NamedTuple):
    """One instance's row of the array at `place`. So many instances share a row; all, if 0."""

    row: Storage
    place: int
    repeats: int


def write_batch(instance: Function, arguments: Sequence[Argument], lanes: int) -> tuple[str, int]:
    """LLVM's text of the kernel, and the bytes of scratch space that it needs."""
    module = Module()
    module.add(instance)
    entry, rows, before, after, pointers, spare = [], [], [], [], [], []
    scratch = module.scratch
    for row, i, repeats in arguments:
        entry.append(f"%place{i} = getelementptr ptr, ptr %arrays, i64 {i}")
        entry.append(f"%array{i} = load ptr, ptr %place{i}")
        rows.append(f"%number{i} = udiv i64 {'%i' if repeats else 0}, {repeats or 1}")
        rows.append(f"%row{i} = getelementptr [{row.size} x i8], ptr %array{i}, i64 %number{i}")
        pointers.append(f"ptr %row{i}, ")
        spare.append(f"ptr %spare{i}, " if repeats else pointers[-1])
        if repeats and lanes > 1:  # The last instances do not fill the lanes, so they are copied.
            before.append(f"%spare{i} = getelementptr i8, ptr %scratch, i64 {scratch}")
            before.append(f"%size{i} = mul i64 %left, {row.size}")
            before.append(_COPY.format(f"%spare{i}", f"%row{i}", i))
            after += [_COPY.format(f"%row{i}", f"%spare{i}", i)] * row.is_mutable
            scratch += lanes * row.size + -lanes * row.size % ALIGNMENT
    call = f"call void @{instance.name}({{}}ptr %scratch{{}})"
    whole = call.format("".join(pointers), f", i32 {lanes}" if lanes > 1 else "")
    last = [*before, call.format("".join(spare), ", i32 %count"), *after] if lanes > 1 else []
    text = _LOOP.format(
        entry="\n".join(entry), rows="\n".join(rows), whole=whole, last="\n".join(last), lanes=lanes
    )
    return module.text() + text, scratch + ALIGNMENT


_COPY = "call void @llvm.memcpy.p0.p0.i64(ptr {}, ptr {}, i64 %size{}, i1 0)"
_LOOP = f"""
define void @instances(ptr %arrays, ptr %space, i64 %start, i64 %stop) nounwind {{{{
entry:
%beyond = getelementptr i8, ptr %space, i64 {ALIGNMENT - 1}
%scratch = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -{ALIGNMENT})
{{entry}}
br label %loop
loop:
%i = phi i64 [%start, %entry], [%next, %whole]
%left = sub i64 %stop, %i
{{rows}}
%is.whole = icmp sge i64 %left, {{lanes}}
br i1 %is.whole, label %whole, label %rest
whole:
{{whole}}
%next = add i64 %i, {{lanes}}
br label %loop
rest:
%is.done = icmp sle i64 %left, 0
br i1 %is.done, label %end, label %last
last:
%count = trunc i64 %left to i32
{{last}}
br label %end
end:
ret void
}}}}
"""
