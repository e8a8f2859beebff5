"""Writing the text of one LLVM function: names, loops, branches and index arithmetic."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from enfold._base import Shape

Scalar: TypeAlias = str | int  # an operand; an integer that is known stays a Python int
Index: TypeAlias = Sequence[Scalar]

SMALL = 32  # Up to this many elements, an array lives in registers and a loop is written out.


def refusal(what: str) -> NotImplementedError:
    """The error for something that has no rule here."""
    return NotImplementedError(
        f'backend="native" cannot compile {what}, which this environment or one of its wrappers '
        'uses. Use backend="xla".'
    )


class Code:
    """A function's body. `lines` may hold lists, which can be filled in later."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[Any] = []
        self.declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def text(self) -> str:
        """The body so far."""

        def walk(lines: list[Any]) -> Iterator[str]:
            for line in lines:
                yield from [line] if isinstance(line, str) else walk(line)

        return "\n".join(walk([self.entry, self.lines]))

    def name(self) -> str:
        """A new name, for a label or, after a `%`, for a value."""
        return f"n{next(self._numbers)}"

    def do(self, *statements: str) -> None:
        """Add statements that have no result."""
        self.lines += statements

    def let(self, instruction: str) -> str:
        """Add an instruction, and give its result."""
        result = f"%n{next(self._numbers)}"
        self.lines.append(f"{result} = {instruction}")
        return result

    def call(self, function: str, kind: str, *args: tuple[str, Scalar]) -> str:
        """Call a pure function of LLVM's or of the C library's; each argument has its type."""
        if not function.startswith("llvm."):
            kinds = ", ".join(own for own, _ in args)
            attributes = "nounwind willreturn speculatable memory(none)"
            self.declarations[f"declare {kind} @{function}({kinds}) {attributes}"] = None
        return self.let(f"call {kind} @{function}({', '.join(f'{k} {x}' for k, x in args)})")

    def slot(self) -> list[Any]:
        """Keep this place for lines that are written later."""
        self.lines.append(lines := [])  # type: ignore[var-annotated]
        return lines

    @contextlib.contextmanager
    def writing(self, lines: list[Any]) -> Iterator[None]:
        """Write to a slot, or to the entry."""
        outer, self.lines = self.lines, lines
        yield
        self.lines = outer

    def variable(self, kind: str) -> str:
        """The address of a variable on the stack."""
        with self.writing(self.entry):
            return self.let(f"alloca {kind}, align 8")

    @contextlib.contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """Run the block if the condition holds."""
        if condition == 1:
            yield
            return
        then, end = self.name(), self.name()
        self.do(f"br i1 {condition}, label %{then}, label %{end}", f"{then}:")
        yield
        self.do(f"br label %{end}", f"{end}:")

    @contextlib.contextmanager
    def loop(self, count: int) -> Iterator[str]:
        """Run the block `count` times, at least once."""
        before, head, latch, end, i, following = (self.name() for _ in range(6))
        self.do(f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:")
        self.do(f"%{i} = phi i64 [0, %{before}], [%{following}, %{latch}]")
        yield f"%{i}"
        self.do(f"br label %{latch}", f"{latch}:", f"%{following} = add nuw nsw i64 %{i}, 1")
        more = self.let(f"icmp ult i64 %{following}, {count}")
        self.do(f"br i1 {more}, label %{head}, label %{end}", f"{end}:")

    def for_each(self, shape: Shape, body: Callable[[Index], None], work: int = 1) -> None:
        """Write `body` for each index in order; as loops, if that is much `work` in all."""
        if math.prod(shape) * max(work, 1) <= SMALL:
            for index in np.ndindex(*shape):
                body(index)
            return
        with contextlib.ExitStack() as loops:
            body([0 if n == 1 else loops.enter_context(self.loop(n)) for n in shape])

    def add(self, a: Scalar, b: Scalar) -> Scalar:
        """The sum of two indices."""
        if isinstance(a, int) and isinstance(b, int):
            return a + b
        return a if b == 0 else b if a == 0 else self.let(f"add nsw i64 {a}, {b}")

    def scale(self, a: Scalar, factor: int) -> Scalar:
        """A multiple of an index."""
        if isinstance(a, int):
            return a * factor
        return a if factor == 1 else self.let(f"mul nsw i64 {a}, {factor}")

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
        a = self.call("llvm.smax.i64", "i64", ("i64", a), ("i64", 0))
        return self.call("llvm.smin.i64", "i64", ("i64", a), ("i64", highest))

    def within(self, index: Index, highest: Sequence[int]) -> Scalar:
        """Whether each coordinate is from 0 to its `highest`."""
        inside: Scalar = 1
        for i, limit in zip(index, highest, strict=True):
            if not isinstance(i, int):
                inside = self.select(self.let(f"icmp ule i64 {i}, {limit}"), "i1", inside, 0)
            elif not 0 <= i <= limit:
                return 0
        return inside

    def select(self, condition: Scalar, kind: str, a: Scalar, b: Scalar) -> Scalar:
        """`a` if the condition holds, else `b`."""
        if isinstance(condition, int) or a == b:
            return a if condition else b
        return self.let(f"select i1 {condition}, {kind} {a}, {kind} {b}")
