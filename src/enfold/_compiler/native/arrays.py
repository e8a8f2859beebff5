"""The forms that an array takes in a kernel: in memory, in registers, or as a formula."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.code import SMALL, Code, Index, Scalar
from enfold._compiler.native.scalars import BOOL, Kind, literal


@dataclasses.dataclass(eq=False)
class Storage:
    """A piece of memory; `span` is its place in the scratch space, if it is there."""

    pointer: str
    is_mutable: bool = True
    span: range = range(0)


class Array:
    """An array whose elements can be read.

    Attributes:
        storages: The memory that a read touches.
        cost: The operations that each read repeats.
        is_flat: Whether the last coordinate may run on through the whole array, and a read touches
            only its own position in each storage.
    """

    storages: frozenset[Storage] = frozenset()
    cost = 0
    is_flat = True

    def __init__(self, code: Code, shape: Shape, kind: Kind) -> None:
        self.code, self.shape, self.kind, self.size = code, tuple(shape), kind, math.prod(shape)

    def at(self, index: Index) -> Scalar:
        """Read an element."""
        raise NotImplementedError

    def at_position(self, position: Scalar) -> Scalar:
        """Read an element of a flat array, counting in row-major order."""
        return self.at([*(0 for _ in self.shape[1:]), position] if self.shape else [])


class Buffer(Array):
    """An array that fills a storage, in row-major order."""

    def __init__(self, code: Code, shape: Shape, kind: Kind, storage: Storage) -> None:
        super().__init__(code, shape, kind)
        self.storage, self.storages = storage, frozenset([storage])

    def at(self, index: Index) -> Scalar:
        x = self.code.let(f"load {self.kind.stored}, ptr {self._address(index)}")
        return self.code.let(f"icmp ne i8 {x}, 0") if self.kind == BOOL else x

    def put(self, index: Index, x: Scalar) -> None:
        """Write an element."""
        x = self.code.let(f"zext i1 {x} to i8") if self.kind == BOOL else x
        self.code.do(f"store {self.kind.stored} {x}, ptr {self._address(index)}")

    def fill(self, source: Array) -> None:
        """Write all elements."""
        code = self.code
        if isinstance(source, Buffer) and self.size > SMALL:
            pointers = f"ptr {self.storage.pointer}, ptr {source.storage.pointer}"
            count = self.size * self.kind.size
            code.do(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {count}, i1 0)")
        elif source.is_flat:
            line = Buffer(code, (self.size,), self.kind, self.storage)
            code.for_each(line.shape, lambda i: line.put(i, source.at_position(i[0])))
        else:
            code.for_each(self.shape, lambda i: self.put(i, source.at(i)))

    def _address(self, index: Index) -> str:
        offset, base = self.code.offset(index, self.shape), self.storage.pointer
        if offset == 0:
            return base
        return self.code.let(f"getelementptr inbounds {self.kind.stored}, ptr {base}, i64 {offset}")


class Constant(Array):
    """An array that is known when the kernel is compiled."""

    def __init__(self, code: Code, values: np.ndarray, kind: Kind) -> None:
        super().__init__(code, values.shape, kind)
        self._values = values.ravel()
        self._table: Buffer | None = None

    def at(self, index: Index) -> Scalar:
        offset = self.code.offset(index, self.shape) if self.size > 1 else 0
        if isinstance(offset, int):
            return literal(self._values[offset], self.kind)
        if self._table is None:
            data = self._values.tobytes()
            name, text = "@c" + hashlib.sha256(data).hexdigest()[:32], data.hex("\\")
            line = f'{name} = private constant [{len(data)} x i8] c"\\{text}", align 16'
            self.code.declarations[line] = None
            self._table = Buffer(self.code, (self.size,), self.kind, Storage(name, False))
        return self._table.at([offset])


class Cells(Array):
    """A small array in registers. A read at an unknown index has it copied to the stack."""

    def __init__(self, code: Code, shape: Shape, kind: Kind, values: Sequence[Scalar]) -> None:
        super().__init__(code, shape, kind)
        self.values, self._origin = values, code.slot()
        self._copy: Buffer | None = None

    def at(self, index: Index) -> Scalar:
        offset = self.code.offset(index, self.shape) if self.size > 1 else 0
        if isinstance(offset, int) or len(set(self.values)) == 1:
            return self.values[offset if isinstance(offset, int) else 0]
        if self._copy is None:
            storage = Storage(self.code.variable(f"[{self.size} x {self.kind.stored}]"))
            self._copy = Buffer(self.code, (self.size,), self.kind, storage)
            with self.code.writing(self._origin):
                self._copy.fill(self)
        return self._copy.at([offset])


class Formula(Array):
    """A large array whose elements are computed where they are read."""

    def __init__(
        self, code: Code, shape: Shape, kind: Kind, element: Callable[[Index], Scalar]
    ) -> None:
        super().__init__(code, shape, kind)
        self._element = element

    def at(self, index: Index) -> Scalar:
        return self._element(index)


def tabulate(
    code: Code,
    shape: Shape,
    kind: Kind,
    element: Callable[[Index], Scalar],
    sources: Sequence[Array] = (),
    cost: int = 0,
    is_flat: bool = False,
) -> Array:
    """The array of `element(index)`, which reads `sources`: at once if it is small, else later."""
    if math.prod(shape) <= SMALL:
        return Cells(code, shape, kind, [element(index) for index in np.ndindex(*shape)])
    formula = Formula(code, shape, kind, element)
    formula.storages = frozenset().union(*(source.storages for source in sources))
    formula.cost = cost + sum(source.cost for source in sources)
    formula.is_flat = is_flat
    return formula
