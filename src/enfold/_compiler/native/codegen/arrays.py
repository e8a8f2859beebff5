"""The forms that an array takes in a kernel: in memory, in registers, or as a formula."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.codegen.known import is_known
from enfold._compiler.native.codegen.scalars import BOOL, Kind, literal
from enfold._compiler.native.ir.code import ON_STACK, SMALL, Code, Index
from enfold._compiler.native.ir.instructions import Scalar, Storage

_INTEGERS = 256


class Array:
    """An array whose elements can be read.

    Attributes:
        storages: The memory that a read touches.
        cost: The operations that each read repeats.
        depth: The formulas that a read goes through, one inside the other.
        is_flat: Whether the last coordinate may run on through the whole array, and a read touches
            only its own position in each storage.
        is_in_cells: Whether it reads large cells, which a read at an unknown index has stored.
    """

    storages: frozenset[Storage] = frozenset()
    cost = depth = 0
    is_flat, is_in_cells = True, False

    def __init__(self, code: Code, shape: Shape, kind: Kind) -> None:
        self.code, self.shape, self.kind, self.size = code, tuple(shape), kind, math.prod(shape)

    def at(self, index: Index) -> Scalar:
        """Read an element."""
        raise NotImplementedError

    def at_position(self, position: Scalar) -> Scalar:
        """Read an element of a flat array, counting in row-major order."""
        return self.at([*(0 for _ in self.shape[1:]), position] if self.shape else [])

    def locate(self, index: Index) -> tuple[Storage, Scalar] | None:
        """Where an element lies in memory, unless it is computed."""
        return None

    def lies_in_rows(self) -> bool:
        """Whether the neighbours along the last axis are neighbours in memory."""
        first, second = (self.locate([*(0 for _ in self.shape[1:]), i]) for i in (0, 1))
        if first is None or second is None or not isinstance(first[1], int):
            return False
        return second[1] == first[1] + 1

    def view(self, shape: Shape, source: Callable[[Index], Index]) -> "Array":
        """The array that holds the element `source(index)` at each index. That map is affine."""
        view = tabulate(self.code, shape, self.kind, lambda index: self.at(source(index)), [self])
        if isinstance(view, Formula):
            view.origin = self, source
        return view


class Buffer(Array):
    """An array that fills a storage, in row-major order."""

    def __init__(self, code: Code, shape: Shape, kind: Kind, storage: Storage) -> None:
        super().__init__(code, shape, kind)
        self.storage, self.storages = storage, frozenset([storage])

    def at(self, index: Index) -> Scalar:
        x = self.code.load(self.storage, self.code.offset(index, self.shape))
        return self.code.apply("icmp ne", "i8", x, 0) if self.kind == BOOL else x

    def locate(self, index: Index) -> tuple[Storage, Scalar]:
        return self.storage, self.code.offset(index, self.shape)

    def put(self, index: Index, x: Scalar) -> None:
        """Write an element."""
        x = self.code.let("zext", "i8", ("i1", x)) if self.kind == BOOL else x
        self.code.store(self.storage, self.code.offset(index, self.shape), x)

    def fill(self, source: Array) -> None:
        """Write all elements."""
        code = self.code
        if isinstance(source, Undefined) and self.size * self.kind.size > ON_STACK:
            return  # On the stack, LLVM would see that nothing was written, and assume anything.
        if isinstance(source, Buffer) and self.size > code.small:
            code.do("copy", ("ptr", self.storage), ("ptr", source.storage))
        elif self.size <= code.limit and source.is_in_cells:
            for index in np.ndindex(*self.shape):
                self.put(index, source.at(index))
        elif source.is_flat:
            line = Buffer(code, (self.size,), self.kind, self.storage)
            code.for_each(line.shape, lambda i: line.put(i, source.at_position(i[0])))
        else:
            code.for_each(self.shape, lambda i: self.put(i, source.at(i)))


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
        return self._stored().at([offset])

    def locate(self, index: Index) -> tuple[Storage, Scalar]:
        return self._stored().storage, self.code.offset(index, self.shape)

    def _stored(self) -> Buffer:
        if self._table is None:
            storage = Storage(self.kind.stored, self.size, False, self._values.tobytes())
            self._table = Buffer(self.code, (self.size,), self.kind, storage)
        return self._table


class Undefined(Array):
    """An array on which no result depends."""

    def at(self, index: Index) -> Scalar:
        return literal(0, self.kind) if self.kind.family == "f" else 0


class Cells(Array):
    """An array in registers, small unless the code is unrolled. An unknown index has it stored."""

    def __init__(self, code: Code, shape: Shape, kind: Kind, values: Sequence[Scalar]) -> None:
        super().__init__(code, shape, kind)
        self.values, self._origin = values, code.slot()
        self.is_in_cells = self.size > SMALL and len(set(values)) > 1
        self._copy: Buffer | None = None

    def at(self, index: Index) -> Scalar:
        offset = self.code.offset(index, self.shape) if self.size > 1 else 0
        if isinstance(offset, int):
            return self.values[offset]
        return self.values[0] if len(set(self.values)) == 1 else self._stored().at([offset])

    def locate(self, index: Index) -> tuple[Storage, Scalar]:
        return self._stored().storage, self.code.offset(index, self.shape)

    def _stored(self) -> Buffer:
        if self._copy is None:
            storage = Storage(self.kind.stored, self.size)
            self._copy = Buffer(self.code, (self.size,), self.kind, storage)
            with self.code.writing(self._origin):
                for i, x in enumerate(self.values):
                    self._copy.put([i], x)
        return self._copy


class Formula(Array):
    """A large array whose elements are computed where they are read."""

    def __init__(
        self, code: Code, shape: Shape, kind: Kind, element: Callable[[Index], Scalar]
    ) -> None:
        super().__init__(code, shape, kind)
        self._element = element
        self.origin: tuple[Array, Callable[[Index], Index]] | None = None  # of a view

    def at(self, index: Index) -> Scalar:
        return self._element(index)

    def locate(self, index: Index) -> tuple[Storage, Scalar] | None:
        return self.origin and self.origin[0].locate(self.origin[1](index))


def is_written_out(code: Code, size: int, kind: Kind, sources: Sequence[Array] = ()) -> bool:
    """Whether an array that takes work is computed at once, into cells, and not in a loop.

    Unrolled code has little to gain from many integers, unless they are constants, as in a mask.
    """
    if size <= code.small or size > code.limit or any(x.cost for x in sources):
        return size <= code.small
    if kind.family == "f" or size <= _INTEGERS:
        return True
    ends = [x.at([k * (n - 1) for n in x.shape]) for x in sources if x.size for k in (0, 1)]
    return all(map(is_known, ends))


def tabulate(
    code: Code,
    shape: Shape,
    kind: Kind,
    element: Callable[[Index], Scalar],
    sources: Sequence[Array] = (),
    cost: int = 0,
    is_flat: bool = False,
) -> Array:
    """The array of `element(index)`, which reads `sources`: at once, or where it is read."""
    size = math.prod(shape)
    if size <= code.small or (cost and is_written_out(code, size, kind, sources)):
        return Cells(code, shape, kind, [element(index) for index in np.ndindex(*shape)])
    formula = Formula(code, shape, kind, element)
    formula.storages = frozenset().union(*(source.storages for source in sources))
    formula.cost = cost + sum(source.cost for source in sources)
    formula.depth = 1 + max((source.depth for source in sources), default=0)
    formula.is_flat = is_flat
    formula.is_in_cells = any(source.is_in_cells for source in sources)
    return formula
