"""A tile of sums that stays in registers, of which products, factorisations and solves are made."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

from enfold._compiler.native.codegen.arrays import Array, Buffer
from enfold._compiler.native.codegen.scalars import Kind
from enfold._compiler.native.ir.code import Code, Index
from enfold._compiler.native.ir.instructions import Scalar, Storage

_SUMS = 12  # With its operands, such a tile fills 16 registers.
_LONGEST_SIDE = 8  # So many sums keep the multipliers busy. Each row also needs an address.

Grid = list[list[Scalar]]


def even(length: int, most: int) -> int:
    """The size of equal pieces, of at most `most`, that cover a length with the least overlap."""
    return -(-length // -(-length // most))


class Tile:
    """Some rows by some columns of a matrix. A column is `width` neighbours in a row, as a vector.

    In lanes, the width is 1: each element is a vector already.
    """

    def __init__(self, code: Code, kind: Kind, rows: int, columns: int, width: int = 1) -> None:
        """The tile for a matrix of so many rows and columns."""
        self.code, self.element, self.width = code, kind.register, min(width, columns)
        self.type = self.element if self.width == 1 else f"<{self.width} x {self.element}>"
        vectors = -(-columns // self.width)
        self.columns = even(vectors, 3 if rows > 2 else _LONGEST_SIDE // rows)
        self.rows = even(rows, min(_SUMS // self.columns, _LONGEST_SIDE))

    @contextlib.contextmanager
    def across(self, length: int, wanted: Scalar | None = None) -> Iterator[list[Scalar]]:
        """Loop over a row of this length, or its first `wanted` elements, and give the columns.

        The last columns overlap those before, so that no code is needed for a remainder.
        """
        code, span = self.code, self.columns * self.width
        count = code.pieces(length if wanted is None else wanted, span)
        with code.loop(count, length / span / 2) as i:
            first = code.clamp(code.scale(i, span), max(length - span, 0))
            last = min(span, length) - self.width
            yield [code.add(first, min(c * self.width, last)) for c in range(self.columns)]

    def load(self, x: Array, index: Index) -> Scalar:
        """The column that starts at an index. A vector needs an array that lies in rows."""
        place = x.locate(index) if self.width > 1 else None
        return x.at(index) if place is None else self.code.load(*place, self.type)

    def store(self, x: Buffer, index: Index, value: Scalar) -> None:
        """Write a column."""
        self.code.store(*x.locate(index), value, self.type)

    def spread(self, x: Scalar) -> Scalar:
        """A column whose elements are all `x`."""
        return x if self.width == 1 else self.code.splat((self.element, x), self.width)

    def include(self, op: str, total: Scalar, a: Scalar, b: Scalar) -> Scalar:
        """`total + a * b` for "fadd", or `total - a * b` for "fsub"."""
        product = self.code.apply("fmul contract", self.type, a, b)
        return self.code.apply(f"{op} reassoc contract", self.type, total, product)

    def sums(
        self,
        op: str,
        starts: Grid,
        count: Scalar,
        factors: Callable[[Scalar], tuple[Sequence[Scalar], Sequence[Scalar]]],
        mean: float = 1,
    ) -> Grid:
        """Include `count` outer products. `factors(k)` gives one for each row, and each column."""
        code, totals = self.code, [[Storage(self.type, 1) for _ in row] for row in starts]
        for total, start in zip(itertools.chain(*totals), itertools.chain(*starts), strict=True):
            code.store(total, 0, start)
        with code.loop(count, mean) as k:
            left, right = factors(k)
            for row, a in zip(totals, map(self.spread, left), strict=True):
                for total, b in zip(row, right, strict=True):
                    code.store(total, 0, self.include(op, code.load(total), a, b))
        return [[code.load(total) for total in row] for row in totals]
