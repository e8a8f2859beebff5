"""When a storage may be overwritten. Where it lies in memory is decided later, in `printing`.

The rules that everything here relies on:

1. An array never changes. A storage does, but only when no array that reads it is held.
2. A region holds each of its values from its definition until its last use. The operands of that
   last operation are no longer held, so the operation may write over one. It must first make sure
   that its other operands do not read the same storage: see `writable`.
3. A formula reads its storages late, at each use. So to hold a formula is to hold its storages.
4. A loop holds what it reads from outside for its whole body, since the body runs again. Its carry
   is in storages of its own, and is not held while the body runs.
5. Only one block of a branch runs for an instance. So each may write over what the branch is the
   last to read, and a result may lie in a storage that another block made.
6. Cells and formulas use the names of the block that made them. So they leave a branch or a loop
   only as a copy in a buffer: see `assign`.
7. An operand of the kernel is mutable only if a result is written over it.
"""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.codegen.arrays import Array, Buffer, Cells, is_written_out
from enfold._compiler.native.codegen.scalars import Kind
from enfold._compiler.native.ir.code import Code
from enfold._compiler.native.ir.instructions import Storage


class Memory:
    """The code that is being built, and how many of the arrays that it holds read each storage."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._readers: collections.Counter[Storage] = collections.Counter()

    def hold(self, array: Array) -> None:
        """Let nothing overwrite the array, until it is released."""
        for storage in array.storages:
            self._readers[storage] += 1

    def release(self, array: Array) -> None:
        """Undo one `hold`."""
        for storage in array.storages:
            self._readers[storage] -= 1

    @contextlib.contextmanager
    def holding(self, arrays: Sequence[Array]) -> Iterator[None]:
        """Hold the arrays until the block ends."""
        for array in arrays:
            self.hold(array)
        yield
        for array in arrays:
            self.release(array)

    def allocate(self, shape: Shape, kind: Kind) -> Buffer:
        """A new buffer."""
        return Buffer(self.code, shape, kind, Storage(kind.stored, math.prod(shape)))

    def copy(self, array: Array) -> Buffer:
        """A new buffer with the array's elements."""
        buffer = self.allocate(array.shape, array.kind)
        buffer.fill(array)
        return buffer

    def fixed(self, array: Array) -> Array:
        """The array's elements, in a buffer, or in cells if they come from there."""
        if array.is_in_cells and is_written_out(self.code, array.size, array.kind, [array]):
            values = [array.at(i) for i in np.ndindex(*array.shape)]
            return Cells(self.code, array.shape, array.kind, values)
        return self.copy(array)

    def cheap_to_read(self, array: Array) -> Array:
        """The array, or a copy if each read of it would repeat some work."""
        return self.copy(array) if array.cost else array

    def may_overwrite(self, array: Array, others: Iterable[Array] = ()) -> bool:
        """Whether this is a buffer that neither `others` nor any later operation will read."""
        if not (isinstance(array, Buffer) and array.storage.is_mutable):
            return False
        is_read = any(array.storage in other.storages for other in others)
        return not is_read and not self._readers[array.storage]

    def writable(self, array: Array, others: Iterable[Array]) -> Buffer:
        """The array's own buffer if that may be overwritten, else a copy."""
        if isinstance(array, Buffer) and self.may_overwrite(array, others):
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

        while moves:
            target = next((x for x in moves if not readers(x)), next(iter(moves)))
            for reader in readers(target):
                moves[reader] = self.copy(moves[reader])
            target.fill(moves.pop(target))
