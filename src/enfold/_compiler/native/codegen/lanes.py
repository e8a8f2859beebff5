"""The pass `lanes`: run several instances side by side, each in one lane of the vector registers.

A value that may differ between instances *varies*, and becomes a vector. A storage that varies
holds a vector for each element. Where a condition varies, every block that some lane needs runs,
under a *mask*: a store changes only the lanes in the mask, if its storage outlives the block.

No instruction mixes lanes, apart from the test of whether any is in a mask. So an instance's
results do not depend on its neighbours or its place. The pass assumes that a lane outside the mask
does no harm by computing on: an index is clamped, or tested by a branch, and no arithmetic traps.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

from enfold._compiler.native.codegen import mathematics
from enfold._compiler.native.codegen.transposing import numbers, transpose
from enfold._compiler.native.ir.code import Code
from enfold._compiler.native.ir.instructions import (
    Block,
    Function,
    Instruction,
    Loop,
    Routine,
    Scalar,
    Storage,
    Switch,
    Typed,
    While,
    extents,
    size_of,
)

_FEW = 8  # Up to so many elements, trying each is faster than a gather or a scatter.


def widen(
    function: Function,
    lanes: int,
    rows: Collection[Storage] = (),
    read: Collection[Storage] | None = (),
) -> Function:
    """The function for several instances.

    Args:
        function: What one instance does. A parameter that is no pointer varies.
        lanes: How many instances.
        rows: The arguments that have a row for each instance. With these, the function takes a last
            parameter: how many of the lanes hold an instance.
        read: Those of them whose first contents matter. With None, all rows lie in lanes already.
    """
    return _Widener(function, lanes, rows, read).result()


class _Widener:
    def __init__(
        self,
        function: Function,
        lanes: int,
        rows: Collection[Storage],
        read: Collection[Storage] | None,
    ) -> None:
        self.function, self.lanes, self.rows, self.read = function, lanes, rows, read
        self.code, self.extents = Code("%w"), extents(function.body, rows.__contains__)
        self.varying: set[Any] = {
            *rows,
            *(x for type, x in function.parameters if "ptr" not in type),
        }
        self.masked: set[int] = set()  # the ids of the stores and copies that need the mask
        self.written: set[Storage] = set()
        self.loaded: dict[Any, str] = {}
        self.wide: dict[Storage, Storage] = {}
        self.everyone = self.mask = "splat (i1 true)"
        count = -1
        while count < len(self.varying):  # A loop carries what varies back to its start.
            count = len(self.varying)
            self.survey(function.body, dict.fromkeys(rows, 0), 0)

    def survey(self, block: Block, levels: dict[Storage, int], level: int) -> None:
        """Find what varies. A level counts the masks around a statement, or around a storage."""
        varying = self.varying
        for i, statement in enumerate(block):
            for storage in self.extents.starts.get((id(block), i), ()):
                levels.setdefault(storage, level)
            if not isinstance(statement, Instruction):
                varies = not isinstance(statement, Loop) and statement.condition[1] in varying
                for inner in statement.blocks:
                    self.survey(inner, levels, level + varies)
                continue
            if isinstance(statement.op, Routine):
                varying.update(x for _, x in statement.args[len(statement.op.reads) :])
                continue
            varies = not varying.isdisjoint([x for _, x in statement.args])
            if statement.name is None:
                self.written.add(target := statement.args[0][1])
                if level > levels[target]:
                    self.masked.add(id(statement))
                    varies = True
            if varies:
                varying.add(statement.name or target)

    def result(self) -> Function:
        old = self.function
        parameters = [(self.vector(t) if x in self.varying else t, x) for t, x in old.parameters]
        if isinstance(old, Routine):
            parameters.append((self.vector("i1"), "%mask"))
            self.everyone = self.mask = "%mask"
        elif self.rows:
            parameters.append(("i32", "%count"))
            self.mask = self.apply("icmp ult", "i1", self.places(), self.spread(("i32", "%count")))
            self.everyone = self.mask
        self.block(old.body)
        result = old.result and self.spread(old.result)
        new = self.code.function(f"{old.name}.{self.lanes}", parameters, result, old.attributes)
        return dataclasses.replace(old, **vars(new))

    def vector(self, type: str) -> str:
        return f"<{self.lanes} x {type}>"

    def places(self) -> Typed:
        return numbers(range(self.lanes))

    def apply(self, op: str, type: str, *args: Typed) -> str:
        return self.code.let(op, self.vector(type), *args)

    def spread(self, arg: Typed) -> Typed:
        """An operand as a vector."""
        x, vector = arg[1], self.vector(arg[0])
        if x in self.varying:
            return vector, self.loaded.get(x, x)
        return vector, self.code.splat(arg, self.lanes)

    def select(self, mask: str, a: Typed, b: Typed) -> str:
        return self.code.let("select", a[0], (self.vector("i1"), mask), a, b)

    def among(self, mask: str, condition: str) -> str:
        flags = self.vector("i1")
        return self.select(mask, (flags, condition), (flags, "zeroinitializer"))

    def any_in(self, mask: str) -> Typed:
        name = f"@llvm.vector.reduce.or.v{self.lanes}i1"
        return "i1", self.code.let(name, "i1", (self.vector("i1"), mask))

    def inner(self, block: Block, mask: str) -> list[Any]:
        outer, self.mask = self.mask, mask
        with self.code.inner() as written:
            self.block(block)
        self.mask = outer
        return written

    def block(self, block: Block) -> None:
        code = self.code
        for i, statement in enumerate(block):
            for storage in self.extents.starts.get((id(block), i), ()):
                if storage in self.varying:
                    pointer = storage.pointer if self.read is None else None
                    vector = self.vector(storage.type)
                    self.wide[storage] = Storage(vector, storage.count, pointer=pointer)
                if self.read and storage in self.read:
                    transpose(code, storage, self.wide[storage], self.lanes, into_lanes=True)
            if isinstance(statement, Instruction):
                self.instruction(statement)
            elif isinstance(statement, Loop) or statement.condition[1] not in self.varying:
                blocks = [self.inner(inner, self.mask) for inner in statement.blocks]
                code.block.append(statement._replace(blocks=blocks))
            elif isinstance(statement, Switch):
                self.switch(statement)
            else:  # A lane that has left keeps its carry, so its condition stays false.
                with code.inner() as head:
                    self.block(statement.blocks[0])
                    goes_on = self.any_in(
                        mask := self.among(self.mask, self.spread(statement.condition)[1])
                    )
                code.block.append(While(goes_on, (head, self.inner(statement.blocks[1], mask))))
            for storage in self.extents.ends.get((id(block), i), ()):
                if self.read is not None and storage in self.rows and storage in self.written:
                    transpose(code, storage, self.wide[storage], self.lanes, into_lanes=False)

    def switch(self, switch: Switch) -> None:
        index = self.spread(switch.condition)
        for i, (block, odds) in enumerate(zip(switch.blocks, switch.odds, strict=True)):
            test = "icmp uge" if block is switch.blocks[-1] else "icmp eq"
            is_taken = self.apply(test, "i1", index, self.spread((switch.condition[0], i)))
            mask = self.among(self.mask, is_taken)
            with self.code.when(self.any_in(mask)[1], 1 - (1 - odds) ** self.lanes):
                self.code.block.append(self.inner(block, mask))

    def instruction(self, instruction: Instruction) -> None:
        (name, op, type, args), code = instruction, self.code
        first, mask = args[0][1], self.mask if id(instruction) in self.masked else None
        if isinstance(op, Routine):
            wide = _widened_routine(op, self.lanes, tuple(x in self.varying for _, x in args))
            given = [("ptr", self.wide.get(x, x)) for _, x in args]
            code.do(wide, *given, (self.vector("i1"), self.mask))
        elif name is None and first not in self.varying:
            code.do(op, *args)
        elif name is not None and name not in self.varying:
            code.block.append(instruction)
        elif op == "load":
            self.loaded[name] = self.load(first, args[1][1])[1]
        elif op == "store":
            self.store(first, args[1][1], self.spread(args[2]), mask)
        elif op == "copy" and mask is None and args[1][1] in self.varying:
            code.do("copy", *[("ptr", self.wide[x]) for _, x in args])
        elif op == "copy":
            with code.loop(first.count) as i:
                self.store(first, i, self.load(args[1][1], i), mask)
        else:
            args = [arg if arg[1] == "false" else self.spread(arg) for arg in args]
            code.block.append(Instruction(name, self.callee(instruction), self.vector(type), args))

    def callee(self, call: Instruction) -> str | Function:
        if isinstance(call.op, Function):
            return _widened(call.op, self.lanes)
        if call.op.startswith("@llvm"):
            return re.sub(r"\.([if]\d+)", rf".v{self.lanes}\1", call.op)
        if call.op[0] != "@":
            return call.op
        formula = mathematics.function(call.op)
        if formula is not None and formula is not self.function:
            return _widened(formula, self.lanes)
        return _in_each_lane(call.op, call.type, len(call.args), self.lanes)

    def load(self, storage: Storage, offset: Scalar) -> Typed:
        code, vector = self.code, self.vector(storage.type)
        if offset not in self.varying:
            if storage in self.varying:
                return vector, code.load(self.wide[storage], offset)
            return self.spread((storage.type, code.load(storage, offset)))
        if storage.count <= _FEW:
            value = self.load(storage, 0)
            for i in range(1, storage.count):
                value = vector, self.select(self.is_at(offset, i), self.load(storage, i), value)
            return value
        indices = self.spread(("i32", offset))
        if self.mask != self.everyone:
            indices = indices[0], self.select(self.mask, indices, self.spread(("i32", 0)))
        name, *args = self.addresses("gather", storage, indices, "splat (i1 true)")
        return vector, code.let(name, vector, *args, (vector, "poison"))

    def store(self, storage: Storage, offset: Scalar, value: Typed, mask: str | None) -> None:
        if offset not in self.varying:
            x = value[1] if mask is None else self.select(mask, value, self.load(storage, offset))
            self.code.store(self.wide[storage], offset, x)
        elif storage.count <= _FEW:
            for i in range(storage.count):
                self.store(storage, i, value, self.among(self.mask, self.is_at(offset, i)))
        else:
            name, *args = self.addresses(
                "scatter", storage, self.spread(("i32", offset)), self.mask
            )
            self.code.do(name, value, *args)

    def is_at(self, offset: Scalar, place: int) -> str:
        return self.apply(
            "icmp eq", "i1", self.spread(("i32", offset)), self.spread(("i32", place))
        )

    def addresses(self, verb: str, storage: Storage, indices: Typed, mask: str) -> Sequence[Any]:
        """The name of LLVM's gather or scatter, and the operands that both have."""
        if storage in self.varying:
            scaled = self.apply("mul", "i32", indices, self.spread(("i32", self.lanes)))
            indices = indices[0], self.apply("add", "i32", (indices[0], scaled), self.places())
        pointers = self.apply("address", "ptr", ("ptr", self.wide.get(storage, storage)), indices)
        size, is_float = size_of(storage.type), storage.type[0] != "i"
        name = f"@llvm.masked.{verb}.v{self.lanes}{'if'[is_float]}{8 * size}.v{self.lanes}p0"
        return name, (self.vector("ptr"), pointers), ("i32", size), (self.vector("i1"), mask)


_widened = functools.cache(widen)


@functools.lru_cache(maxsize=2)
def _widened_routine(routine: Routine, lanes: int, varies: Sequence[bool]) -> Function:
    rows = set(itertools.compress([*routine.reads, *routine.writes], varies))
    name = f"{routine.name}.{sum(x << i for i, x in enumerate(varies)):x}"
    return widen(dataclasses.replace(routine, name=name, lanes=lanes), lanes, rows, None)


@functools.cache
def _in_each_lane(name: str, type: str, count: int, lanes: int) -> Function:
    """A function of the C library's, for vectors."""
    code, vector, result = Code(), f"<{lanes} x {type}>", "poison"
    parameters = [(vector, f"%x{i}") for i in range(count)]
    for lane in range(lanes):
        args = [code.let("extractelement", type, x, ("i32", lane)) for x in parameters]
        value = type, code.apply(name, type, *args)
        result = code.let("insertelement", vector, (vector, result), value, ("i32", lane))
    attributes = "noinline willreturn memory(none)"
    return code.function(f"{name[1:]}.each", parameters, (vector, result), attributes)
