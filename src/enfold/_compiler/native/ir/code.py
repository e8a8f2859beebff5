"""Building a block of instructions: names, loops, branches and index arithmetic."""

import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.ir.instructions import (
    Function,
    Instruction,
    Loop,
    Scalar,
    Storage,
    Switch,
    Typed,
    tidy,
)

Index: TypeAlias = Sequence[Scalar]  # of 32-bit integers

SMALL = 32  # Up to this many elements, an array lives in registers and a loop is written out.
ON_STACK = 256  # bytes; once its loops are unrolled, LLVM may keep such a storage in registers


def refusal(what: str) -> NotImplementedError:
    """The error for something that has no rule here."""
    return NotImplementedError(
        f'backend="native" cannot compile {what}, which this environment or one of its wrappers '
        'uses. Use backend="auto" or "xla".'
    )


class Code:
    """The block that is being built. It may hold lists, which can be filled in later.

    An instruction that equals an earlier one is not added again. For a load, that one must be in
    the same block, with no write to any storage between them.

    Attributes:
        register: The bytes of a vector that one instance may use. In code for lanes, 0.
        limit: The elements of the largest array to write out. It is above `SMALL` in unrolled code.
        zeros: The floats that are zero, as long as all that they were made of is finite.
    """

    def __init__(self, prefix: str = "%n", register: int = 0, limit: int = SMALL) -> None:
        self.register, self.limit = register, limit
        self.zeros: set[Scalar] = set()
        self.block: list[Any] = []
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._known: dict[Hashable, str] = {}
        self._writes = 0

    @property
    def is_unrolled(self) -> bool:
        return self.limit > SMALL

    @property
    def small(self) -> int:
        """Up to this many elements, every array and every loop is written out."""
        return min(self.limit, SMALL)

    def width(self, size: int) -> int:
        """How many elements of so many bytes one instance may put in a vector."""
        return max(self.register // size, 1)

    def let(self, op: str | Function, type: str, *args: Typed) -> str:
        """Add an instruction, and give its result."""
        key = op, type, args, self._writes if op == "load" and args[0][1].is_mutable else 0
        # A storage keeps its place only up to the last instruction that names it.
        if (name := self._known.get(key)) is None or op == "address":
            name = self._known[key] = next(self._names)
            self.block.append(Instruction(name, op, type, args))
        return name

    def do(self, op: str | Function, *args: Typed) -> None:
        """Add an instruction that has no result."""
        self._writes += 1
        self.block.append(Instruction(None, op, "void", args))

    def apply(self, op: str, type: str, *args: Scalar) -> str:
        """Add an instruction whose operands all have this type."""
        return self.let(op, "i1" if op[1:4] == "cmp" else type, *[(type, x) for x in args])

    def load(self, storage: Storage, offset: Scalar = 0, type: str | None = None) -> str:
        """Read an element, or from there on a value of another type."""
        return self.let("load", type or storage.type, ("ptr", storage), ("i32", offset))

    def store(self, storage: Storage, offset: Scalar, x: Scalar, type: str | None = None) -> None:
        """Write an element, or from there on a value of another type."""
        self.do("store", ("ptr", storage), ("i32", offset), (type or storage.type, x))

    def splat(self, x: Typed, count: int) -> str:
        """A vector whose elements are all `x`."""
        vector = f"<{count} x {x[0]}>"
        if not str(x[1]).startswith("%"):
            return f"splat ({x[0]} {x[1]})"
        one = self.let("insertelement", vector, (vector, "poison"), x, ("i32", 0))
        zeros = f"<{count} x i32>", "zeroinitializer"
        return self.let("shufflevector", vector, (vector, one), (vector, "poison"), zeros)

    def function(
        self, name: str, parameters: Sequence[Typed], result: Typed | None, attributes: str
    ) -> Function:
        """The function whose body is this block."""
        return Function(
            name, parameters, tidy(self.block, {result and result[1]}), result, attributes
        )

    def slot(self) -> list[Any]:
        """Keep this place for instructions that are added later."""
        self.block.append(block := [])  # type: ignore[var-annotated]
        return block

    @contextlib.contextmanager
    def inner(self) -> Iterator[list[Any]]:
        """Add to a new block, which the caller puts in a statement at this place."""
        outer, self.block, count = self.block, [], len(self._known)
        self._writes += 1
        yield self.block
        while len(self._known) > count:
            self._known.popitem()
        self.block = outer

    @contextlib.contextmanager
    def writing(self, block: list[Any]) -> Iterator[None]:
        """Add to a slot, or to the end of a finished block."""
        outer, self.block, self._known = (self.block, self._known), block, {}
        yield
        self.block, self._known = outer

    @contextlib.contextmanager
    def when(self, condition: Scalar, odds: float = 1) -> Iterator[None]:
        """Run the block if the condition holds, which it does with about these odds."""
        with self.inner() as block:
            yield
        switch = Switch(("i1", condition), ([], block), (1 - odds, odds))
        self.block.append(switch if isinstance(condition, str) else block if condition else [])

    @contextlib.contextmanager
    def loop(self, count: Scalar, mean: float = 1) -> Iterator[Scalar]:
        """Run the block `count` times, which is about `mean` if it is not known.

        Such a count may depend on the counters of outer loops, and on nothing else.
        """
        runs: Scalar
        if isinstance(count, int):
            runs, mean = int(count > 0), count
        else:
            runs = self.apply("icmp sgt", "i32", count, 0)
        with self.when(runs):
            if count == 1:
                yield 0
                return
            with self.inner() as block:
                yield (counter := next(self._names))
            self.block.append(Loop(counter, count, (block,), mean))

    def for_each(self, shape: Shape, body: Callable[[Index], None], work: int = 1) -> None:
        """Write `body` for each index in order; as loops, if that is much `work` in all."""
        if math.prod(shape) * max(work, 1) <= self.small:
            for index in np.ndindex(*shape):
                body(index)
            return
        with contextlib.ExitStack() as loops:
            body([loops.enter_context(self.loop(n)) for n in shape])

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        """The sum of two indices."""
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.apply("add nsw", "i32", a, b)

    def subtract(self, a: Scalar, b: Scalar) -> Scalar:
        """The difference of two indices."""
        return self.add(a, self.scale(b, -1))

    def pieces(self, length: Scalar, size: int) -> Scalar:
        """How many pieces of a size cover a length."""
        top = self.add(length, size - 1)
        return top // size if isinstance(top, int) else self.apply("udiv", "i32", top, size)

    def scale(self, a: Scalar, factor: int) -> Scalar:
        """A multiple of an index."""
        if isinstance(a, int):
            return a * factor
        return a if factor == 1 else self.apply("mul nsw", "i32", a, factor)

    def offset(self, index: Index, shape: Shape) -> Scalar:
        """An element's position in row-major order."""
        position: Scalar = 0
        for i, size in zip(index, shape, strict=True):
            position = self.add(self.scale(position, size), i)
        return position

    def clamp(self, a: Scalar, highest: int) -> Scalar:
        """The nearest index from 0 to `highest`."""
        if isinstance(a, int) or not highest:
            return min(max(a, 0), highest) if isinstance(a, int) else 0
        a = self.apply("@llvm.smax.i32", "i32", a, 0)
        return self.apply("@llvm.smin.i32", "i32", a, highest)

    def within(self, index: Index, highest: Sequence[int]) -> Scalar:
        """Whether each coordinate is from 0 to its `highest`."""
        inside: Scalar = 1
        for i, limit in zip(index, highest, strict=True):
            if not isinstance(i, int):
                inside = self.select(self.apply("icmp ule", "i32", i, limit), "i1", inside, 0)
            elif not 0 <= i <= limit:
                return 0
        return inside

    def select(self, condition: Scalar, type: str, a: Scalar, b: Scalar) -> Scalar:
        """`a` if the condition holds, else `b`."""
        if isinstance(condition, int) or a == b:
            return a if condition else b
        return self.let("select", type, ("i1", condition), (type, a), (type, b))
