"""The function that a kernel exports, which runs a range of the instances in a batch.

    void instances(void **arrays, void *scratch, int64 start, int64 stop)

`arrays` holds the address of each operand, then of each result. That of a result which is written
over an operand is not read. A key is two 32-bit words. Threads may run ranges at the same time,
each with scratch space of its own. As under XLA, subnormal floats count as zero while the function
runs. It restores the caller's mode.
"""

import string
from collections.abc import Sequence
from typing import NamedTuple

from enfold._compiler.native.codegen.printing import ALIGNMENT, Module
from enfold._compiler.native.ir.instructions import Function, Storage


class Argument(NamedTuple):
    """One instance's row of the array at `place`. So many instances share a row; all, if 0."""

    row: Storage
    place: int
    repeats: int


class Part(NamedTuple):
    """A function for `lanes` instances. It takes each argument's first row, and the scratch."""

    function: Function
    arguments: Sequence[Argument]
    lanes: int

    def call(self, pointers: Sequence[str], count: str | int) -> str:
        last = [f"i32 {count}"] if self.lanes > 1 else []
        args = [*(f"ptr {x}" for x in pointers), "ptr %scratch", *last]
        return f"call void @{self.function.name}({', '.join(args)})"


def write_batch(triple: str, arrays: int, step: Part, reset: Part | None = None) -> Module:
    """The kernel's functions.

    Args:
        triple: LLVM's name for the processor and the system.
        arrays: The number of the kernel's operands and results.
        step: What runs for each instance.
        reset: What runs afterwards, where the step's result at the place `arrays` is true. The
            step's results from that place on are only for the reset, and lie in the scratch space.
    """
    writer = _Writer(step, arrays, reset)
    text = writer.steps(reset is not None) + (writer.resets(reset) if reset else "")
    return writer.kernel(triple, text)


def _copy(target: str, source: str, size: str | int) -> str:
    return f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {size}, i1 0)"


def row_of(name: str, array: str, number: str, size: int) -> str:
    """The line that gives a name to the address of an array's row."""
    return f"{name} = getelementptr [{size} x i8], ptr {array}, i64 {number}"


class Layout:
    """The parts of a kernel, and the lines that find its arrays and its places in scratch space."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.module = Module()
        for part in parts:
            self.module.add(part.function)
        self.scratch = self.module.scratch
        self.addresses: list[str] = []

    def find(self, name: str, place: int) -> None:
        """Give a name to the address of an operand or a result."""
        self.addresses.append(f"{name}.at = getelementptr ptr, ptr %arrays, i64 {place}")
        self.addresses.append(f"{name} = load ptr, ptr {name}.at")

    def reserve(self, name: str, size: int) -> str:
        """The line that gives a name to so many new bytes."""
        start, self.scratch = self.scratch, self.scratch + size + -size % ALIGNMENT
        return f"{name} = getelementptr i8, ptr %scratch, i64 {start}"

    def fill(self, template: str, **parts: int | str | list[str]) -> str:
        """The template with these parts, and with the `addresses`."""
        texts = {k: "\n".join(x) if isinstance(x, list) else x for k, x in parts.items()}
        return string.Template(template).substitute(texts, addresses="\n".join(self.addresses))

    def kernel(self, triple: str, text: str) -> Module:
        """The whole kernel, given a text that defines `@range`."""
        flush, restore = _MODE_ON_X86 if triple.startswith("x86_64") else _MODE_ON_ARM
        entry = self.fill(_ENTRY, alignment=ALIGNMENT, flush=flush, restore=restore)
        self.module.parts["instances"], self.module.scratch = entry + text, self.scratch + ALIGNMENT
        return self.module


class _Writer(Layout):
    def __init__(self, step: Part, arrays: int, reset: Part | None) -> None:
        super().__init__([step, reset] if reset else [step])
        self.step, self.arrays = step, arrays
        self.addresses.append(self.reserve("%queue", 8 * (ALIGNMENT + 1)))  # a count, the instances
        for row, i, _ in step.arguments:
            if i < arrays:
                self.find(f"%array{i}", i)
            else:
                self.addresses.append(self.reserve(f"%array{i}", step.lanes * row.size))

    def steps(self, has_reset: bool) -> str:
        """The last instances may not fill the lanes. They run on a copy, which does."""
        step, rows, before, after, pointers, spares = self.step, [], [], [], [], []
        for row, i, repeats in step.arguments:
            is_own = repeats and i < self.arrays
            rows.append(f"%number{i} = udiv i64 {'%i' if is_own else 0}, {repeats or 1}")
            rows.append(row_of(f"%row{i}", f"%array{i}", f"%number{i}", row.size))
            pointers.append(f"%row{i}")
            spares.append(f"%spare{i}" if is_own else f"%row{i}")
            if is_own and step.lanes > 1:
                before.append(self.reserve(f"%spare{i}", step.lanes * row.size))
                before.append(f"%size{i} = mul i64 %count, {row.size}")
                before.append(_copy(f"%spare{i}", f"%row{i}", f"%size{i}"))
                after += [_copy(f"%row{i}", f"%spare{i}", f"%size{i}")] * row.is_mutable
        return self.fill(
            _STEPS,
            lanes=step.lanes,
            rows=rows,
            whole=step.call(pointers, step.lanes),
            part=[*before, step.call(spares, "%few"), *after] if step.lanes > 1 else [],
            collect=["call void @collect(ptr %arrays, ptr %scratch, i64 %i, i64 %count)"]
            * has_reset,
            finish=["call void @finish(ptr %arrays, ptr %scratch)"] * has_reset,
        )

    def resets(self, reset: Part) -> str:
        """What the reset reads is copied to a queue, and what it gives is copied back."""
        copies: tuple[list[str], list[str]] = [], []
        pointers = []
        for k, (row, i, repeats) in enumerate(reset.arguments):
            pointers.append(f"%queued{k}" if repeats else f"%array{i}")
            if repeats:
                self.addresses.append(self.reserve(f"%queued{k}", reset.lanes * row.size))
                ends = f"%slot{k}", f"%row{k}"
                copies[row.is_mutable].extend(
                    [
                        row_of(ends[0], f"%queued{k}", "%slot", row.size),
                        row_of(
                            ends[1], f"%array{i}", "%i" if i < self.arrays else "%lane", row.size
                        ),
                        _copy(ends[row.is_mutable], ends[not row.is_mutable], row.size),
                    ]
                )
        return self.fill(
            _RESETS,
            lanes=reset.lanes,
            flags=f"%array{self.arrays}",
            copy_in=copies[0],
            reset=reset.call(pointers, "%few"),
            copy_out=copies[1],
        )


# The bits 15 and 6 of MXCSR flush results and operands. The bit 24 of FPCR does both.
_MODE_ON_X86 = (
    [
        "%old.at = alloca i32",
        "%new.at = alloca i32",
        "call void @llvm.x86.sse.stmxcsr(ptr %old.at)",
        "%old = load i32, ptr %old.at",
        "%new = or i32 %old, u0x8040",
        "store i32 %new, ptr %new.at",
        "call void @llvm.x86.sse.ldmxcsr(ptr %new.at)",
    ],
    "call void @llvm.x86.sse.ldmxcsr(ptr %old.at)",
)
_MODE_ON_ARM = (
    [
        "%old = call i64 @llvm.aarch64.get.fpcr()",
        "%new = or i64 %old, u0x1000000",
        "call void @llvm.aarch64.set.fpcr(i64 %new)",
    ],
    "call void @llvm.aarch64.set.fpcr(i64 %old)",
)

_ENTRY = """
define void @instances(ptr %arrays, ptr %space, i64 %start, i64 %stop) nounwind {
  $flush
  %beyond = getelementptr i8, ptr %space, i64 $alignment
  %scratch = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -$alignment)
  call void @range(ptr %arrays, ptr %scratch, i64 %start, i64 %stop)
  $restore
  ret void
}
"""

_STEPS = """
define internal void @range(ptr %arrays, ptr %scratch, i64 %start, i64 %stop) nounwind noinline {
entry:
  $addresses
  store i64 0, ptr %queue
  br label %loop
loop:
  %i = phi i64 [%start, %entry], [%next, %stepped]
  %left = sub i64 %stop, %i
  %is.left = icmp sgt i64 %left, 0
  br i1 %is.left, label %step, label %end
step:
  %count = call i64 @llvm.smin.i64(i64 %left, i64 $lanes)
  $rows
  %is.whole = icmp eq i64 %count, $lanes
  br i1 %is.whole, label %whole, label %part
whole:
  $whole
  br label %stepped
part:
  %few = trunc i64 %count to i32
  $part
  br label %stepped
stepped:
  $collect
  %next = add i64 %i, $lanes
  br label %loop
end:
  $finish
  ret void
}
"""

_RESETS = """
define internal void @collect(ptr %arrays, ptr %scratch, i64 %first, i64 %count) nounwind {
entry:
  $addresses
  br label %look
look:
  %lane = phi i64 [0, %entry], [%next, %looked]
  %flag.at = getelementptr i8, ptr $flags, i64 %lane
  %flag = load i8, ptr %flag.at
  %has.ended = icmp ne i8 %flag, 0
  br i1 %has.ended, label %add, label %looked
add:
  %i = add i64 %first, %lane
  %slot = load i64, ptr %queue
  %waiting = add i64 %slot, 1
  store i64 %waiting, ptr %queue
  %i.at = getelementptr i64, ptr %queue, i64 %waiting
  store i64 %i, ptr %i.at
  $copy_in
  %is.full = icmp eq i64 %waiting, $lanes
  br i1 %is.full, label %full, label %looked
full:
  call void @finish(ptr %arrays, ptr %scratch)
  br label %looked
looked:
  %next = add i64 %lane, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %look, label %end
end:
  ret void
}

define internal void @finish(ptr %arrays, ptr %scratch) nounwind noinline {
entry:
  $addresses
  %waiting = load i64, ptr %queue
  %is.empty = icmp eq i64 %waiting, 0
  br i1 %is.empty, label %end, label %reset
reset:
  store i64 0, ptr %queue
  %few = trunc i64 %waiting to i32
  $reset
  br label %give
give:
  %slot = phi i64 [0, %reset], [%next, %give]
  %next = add i64 %slot, 1
  %i.at = getelementptr i64, ptr %queue, i64 %next
  %i = load i64, ptr %i.at
  $copy_out
  %more = icmp ult i64 %next, %waiting
  br i1 %more, label %give, label %end
end:
  ret void
}
"""
