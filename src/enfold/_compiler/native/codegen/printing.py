"""Writing instructions as LLVM's text, and giving each local storage its place in memory.

A storage has its place only from its first statement to its last, so others use the same bytes
before and after. The blocks of a switch count as running in turn, as they do in lanes.
"""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Sequence

from enfold._compiler.native.ir.code import ON_STACK, SMALL
from enfold._compiler.native.ir.instructions import (
    Block,
    Function,
    Instruction,
    Loop,
    Routine,
    Storage,
    Switch,
    Typed,
    While,
    extents,
    instructions,
    storages,
)

ALIGNMENT = 64

_CASTS = {"trunc", "zext", "sext", "bitcast", "fpext", "fptrunc"}
_CASTS |= {"sitofp", "uitofp", "fptosi", "fptoui"}
_FULLY_TYPED = {"select", "insertelement", "extractelement", "shufflevector"}
_STACK_FOR_ARRAYS = 2**16
# LLVM must flush subnormals where it folds constants, as the processor does elsewhere.
_ATTRIBUTES = 'nounwind "denormal-fp-math"="preserve-sign,preserve-sign"'
# LLVM's time grows with the square of a block's length. So a long one is cut into pieces, by a jump
# that it cannot remove, and is not scheduled a second time, as it would be for some processors.
_LONG_BLOCK, _PIECE = 3_000, 1_500
_CUT, _NO_SECOND_SCHEDULE = (
    'callbr void asm sideeffect "", ""() to label %{} []',
    '"tune-cpu"="generic"',
)


class Module:
    """Functions, with all that they call and read.

    Attributes:
        scratch: The bytes that the functions need at the pointer `%scratch`.
        routines: The text of each routine that they call, and its lanes.
    """

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}
        self.routines: dict[str, int] = {}
        self.scratch = 0

    def add(self, function: Function) -> None:
        """Define a function, unless one has that name."""
        if function.name not in self.parts:
            self.parts[function.name] = _Writer(self, function).text()

    def text(self) -> str:
        return "\n".join(self.parts.values())


def pointers_to(rows: Sequence[Storage]) -> list[Typed]:
    """The parameters of a function that takes these storages, and then the scratch space."""
    own = [("ptr noalias", x.pointer) for x in rows]
    return [*own, (f"ptr noalias align {ALIGNMENT}", "%scratch")]


@functools.lru_cache(maxsize=2)
def _module_of(routine: Routine) -> Module:
    (module := Module()).add(routine)
    return module


def _typed(args: Sequence[Typed]) -> str:
    return ", ".join([f"{type} {x}" for type, x in args])


class _Writer:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function, self.extents = module, function, extents(function.body)
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.names = (f"p{number}" for number in itertools.count())
        self.pointers: dict[Storage, str] = {}
        self.taken: list[tuple[int, int]] = []  # the parts of the scratch space, in order
        self.spans: dict[Storage, tuple[int, int]] = {}
        self.stack = self.longest = 0
        self.indexed = {
            storage
            for each in instructions(function.body)
            for storage in storages(each)
            if each.op not in ("load", "store") or not isinstance(each.args[1][1], int)
        }

    def text(self) -> str:
        function, result = self.function, self.function.result
        self.block(function.body)
        head = f"{result[0] if result else 'void'} @{function.name}({_typed(function.parameters)})"
        end = f"ret {_typed([result]) if result else 'void'}"
        tuning = _NO_SECOND_SCHEDULE * (self.longest > _LONG_BLOCK)
        linkage = "dso_local" if isinstance(function, Routine) else "internal"
        head = f"define {linkage} {head} {_ATTRIBUTES} {function.attributes} {tuning} {{"
        return "\n".join([head, *self.entry, *self.lines, end, "}"])

    def block(self, block: Block) -> None:
        self.longest = max(self.longest, len(block))
        for i, statement in enumerate(block):
            for storage in self.extents.starts.get((id(block), i), ()):
                self.pointers[storage] = self.place(storage)
            if i % _PIECE == _PIECE - 1 and len(block) > _LONG_BLOCK:
                self.lines += _CUT.format(label := next(self.names)), f"{label}:"
            if isinstance(statement, Instruction):
                self.instruction(*statement)
            elif isinstance(statement, Loop):
                self.loop(statement)
            elif isinstance(statement, While):
                self.repeat(statement)
            else:
                self.switch(statement)
            for storage in self.extents.ends.get((id(block), i), ()):
                if storage in self.spans:
                    self.taken.remove(self.spans[storage])

    def place(self, storage: Storage) -> str:
        if storage.pointer is not None:
            return storage.pointer
        if storage.data is not None:
            name = "@c" + hashlib.sha256(storage.data).hexdigest()[:32]
            value = f'[{len(storage.data)} x i8] c"\\' + storage.data.hex("\\")
            self.module.parts[name] = f'{name} = private constant {value}", align 16'
            return name
        name, size = f"%{next(self.names)}", storage.size
        is_in_registers = storage not in self.indexed and storage.count <= SMALL
        if is_in_registers or (size <= ON_STACK and self.stack < _STACK_FOR_ARRAYS):
            self.stack += 0 if is_in_registers else size
            self.entry.append(f"{name} = alloca [{storage.count} x {storage.type}]")
            return name
        start, size = 0, size + -size % ALIGNMENT
        for low, high in self.taken:
            if low >= start + size:
                break
            start = high
        self.spans[storage] = start, start + size
        bisect.insort(self.taken, self.spans[storage])
        self.module.scratch = max(self.module.scratch, start + size)
        self.entry.append(f"{name} = getelementptr inbounds i8, ptr %scratch, i64 {start}")
        return name

    def address(self, storage: Storage, offset: Typed, type: str | None = None) -> str:
        pointer = self.pointers[storage]
        return f"getelementptr inbounds {type or storage.type}, ptr {pointer}, {_typed([offset])}"

    def instruction(
        self, name: str | None, op: str | Function, type: str, args: Sequence[Typed]
    ) -> None:
        first = args[0][1]
        if op in ("load", "store"):
            pointer = self.pointers[first]
            if args[1][1] != 0:
                self.lines.append(f"{(pointer := f'%{next(self.names)}')} = ")
                self.lines[-1] += self.address(first, args[1])
            what = type if op == "load" else _typed(args[2:])
            is_other = (type if op == "load" else args[2][0]) != first.type
            text = f"{op} {what}, ptr {pointer}{', align 1' * is_other}"
        elif op == "address":  # A vector of offsets counts the elements of single lanes.
            element = first.type.rstrip(">").split()[-1] if type != "ptr" else None
            text = self.address(first, args[1], element)
        elif op == "copy":
            pointers = _typed([("ptr", self.pointers[x]) for _, x in args])
            text = f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {first.size}, i1 0)"
        elif isinstance(op, Routine):
            text = self.routine(op, args)
        elif isinstance(op, Function):
            self.module.add(op)
            text = f"call {type} @{op.name}({_typed(args)})"
        elif op[0] == "@":
            pure = "" if op.startswith("@llvm") else "nounwind willreturn speculatable memory(none)"
            if op not in self.module.parts:
                self.module.parts[op] = (
                    f"declare {type} {op}({', '.join(x for x, _ in args)}) {pure}"
                )
            text = f"call {type} {op}({_typed(args)})"
        elif op in _CASTS:
            text = f"{op} {args[0][0]} {first} to {type}"
        elif op in _FULLY_TYPED:
            text = f"{op} {_typed(args)}"
        else:
            text = f"{op} {args[0][0]} {first}" + (f", {args[1][1]}" if len(args) > 1 else "")
        self.lines.append(f"{name} = {text}" if name else text)

    def routine(self, routine: Routine, args: Sequence[Typed]) -> str:
        """Its scratch space starts after all that is in use."""
        own, module = _module_of(routine), self.module
        count = len(routine.reads) + len(routine.writes)
        module.routines |= own.routines | {own.text(): routine.lanes}
        name, start = f"%{next(self.names)}", self.taken[-1][1] if self.taken else 0
        module.scratch = max(module.scratch, start + own.scratch)
        self.entry.append(f"{name} = getelementptr i8, ptr %scratch, i64 {start}")
        given = [
            *(("ptr", self.pointers[x]) for _, x in args[:count]),
            ("ptr", name),
            *args[count:],
        ]
        types = ", ".join(type for type, _ in given)
        module.parts[routine.name] = f"declare dso_local void @{routine.name}({types}) nounwind"
        return f"call void @{routine.name}({_typed(given)})"

    def loop(self, loop: Loop) -> None:
        before, head, latch, end, following, more = itertools.islice(self.names, 6)
        self.lines += f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:"
        self.lines.append(f"{loop.counter} = phi i32 [0, %{before}], [%{following}, %{latch}]")
        self.block(loop.blocks[0])
        self.lines += f"br label %{latch}", f"{latch}:"
        self.lines.append(f"%{following} = add nuw nsw i32 {loop.counter}, 1")
        self.lines.append(f"%{more} = icmp ult i32 %{following}, {loop.times}")
        self.lines += f"br i1 %{more}, label %{head}, label %{end}", f"{end}:"

    def repeat(self, loop: While) -> None:
        head, again, end = itertools.islice(self.names, 3)
        self.lines += f"br label %{head}", f"{head}:"
        self.block(loop.blocks[0])
        self.lines += f"br i1 {loop.condition[1]}, label %{again}, label %{end}", f"{again}:"
        self.block(loop.blocks[1])
        self.lines += f"br label %{head}", f"{end}:"

    def switch(self, switch: Switch) -> None:
        end, *labels = itertools.islice(self.names, len(switch.blocks) + 1)
        type, index = switch.condition
        cases = " ".join(f"{type} {i}, label %{label}" for i, label in enumerate(labels[:-1]))
        self.lines.append(f"switch {type} {index}, label %{labels[-1]} [{cases}]")
        for label, block in zip(labels, switch.blocks, strict=True):
            self.lines.append(f"{label}:")
            self.block(block)
            self.lines.append(f"br label %{end}")
        self.lines.append(f"{end}:")
