"""Where a kernel's arrays are stored, and when one may be overwritten."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from enfold._base import Shape
from enfold._compiler.native.arrays import Array, Buffer, Storage
from enfold._compiler.native.code import Code
from enfold._compiler.native.scalars import Kind

_ON_STACK = 256  # bytes; LLVM may keep such a buffer in registers
_ALIGNMENT = 64


class Memory:
    """One thread's stack and scratch space.

    Attributes:
        frames: For each region that is being written, the arrays that it will still read.
        scratch: The bytes of scratch space that the kernel needs.
    """

    def __init__(self, code: Code) -> None:
        self.code, self.scratch = code, 0
        self.frames: list[dict[Any, Array]] = []
        self._reserved: list[Storage] = []

    @contextlib.contextmanager
    def operation(self, operands: Iterable[Array]) -> Iterator[None]:
        """Until the block ends, nothing is put in the place of these, or of what it allocates."""
        count = len(self._reserved)
        self.reserve(operands)
        yield
        del self._reserved[count:]

    @contextlib.contextmanager
    def holding(self, frame: dict[Any, Array]) -> Iterator[None]:
        """Until the block ends, nothing overwrites the arrays that are in the frame."""
        self.frames.append(frame)
        yield
        self.frames.pop()

    def reserve(self, arrays: Iterable[Array]) -> None:
        """Keep the place of these arrays until the current operation ends."""
        self._reserved += (storage for array in arrays for storage in array.storages)

    def allocate(self, shape: Shape, kind: Kind) -> Buffer:
        """A new buffer, in the first gap that is large enough."""
        count = math.prod(shape) * kind.size
        if count <= _ON_STACK:
            pointer = self.code.variable(f"[{math.prod(shape)} x {kind.stored}]")
            return Buffer(self.code, shape, kind, Storage(pointer))
        start, count = 0, count + -count % _ALIGNMENT
        for span in sorted({x.span for x in (*self._in_use(), *self._reserved)}, key=_start):
            if span.start < start + count:
                start = max(start, span.stop)
        self.scratch = max(self.scratch, start + count)
        with self.code.writing(self.code.entry):
            pointer = self.code.let(f"getelementptr inbounds i8, ptr %scratch, i64 {start}")
        self._reserved.append(storage := Storage(pointer, span=range(start, start + count)))
        return Buffer(self.code, shape, kind, storage)

    def copy(self, array: Array) -> Buffer:
        """A new buffer with the array's elements."""
        buffer = self.allocate(array.shape, array.kind)
        buffer.fill(array)
        return buffer

    def settle(self, array: Array) -> Array:
        """The array in a form that is cheap to read many times."""
        return self.copy(array) if array.cost else array

    def is_spent(self, array: Array, others: Iterable[Array] = ()) -> bool:
        """Whether this is a buffer that neither `others` nor any later operation will read."""
        if not (isinstance(array, Buffer) and array.storage.is_mutable):
            return False
        is_read = any(array.storage in other.storages for other in others)
        return not is_read and array.storage not in self._in_use()

    def writable(self, array: Array, others: Iterable[Array]) -> Buffer:
        """The array's own buffer if that is spent, else a copy."""
        if isinstance(array, Buffer) and self.is_spent(array, others):
            return array
        return self.copy(array)

    def assign(self, targets: Sequence[Buffer], sources: Sequence[Array]) -> None:
        """Fill each target as if all sources were read first."""
        moves = {
            target: source
            for target, source in zip(targets, sources, strict=True)
            if not (isinstance(source, Buffer) and source.storage is target.storage)
        }

        def readers(target: Buffer) -> list[Buffer]:
            found = (other for other, x in moves.items() if target.storage in x.storages)
            return [other for other in found if other is not target or not moves[other].is_flat]

        with self.operation([*targets, *sources]):
            while moves:
                target = next((x for x in moves if not readers(x)), next(iter(moves)))
                for reader in readers(target):
                    moves[reader] = self.copy(moves[reader])
                target.fill(moves.pop(target))

    def _in_use(self) -> Iterator[Storage]:
        return (x for frame in self.frames for array in frame.values() for x in array.storages)


def _start(span: range) -> int:
    return span.start
