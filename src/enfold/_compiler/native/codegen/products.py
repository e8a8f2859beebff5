"""The rule for a matrix product: `[batch, m, k]` times `[batch, k, n]`.

Dense factors are multiplied in register tiles. In unrolled code, the terms of sparse factors are
written out, and those with a factor that is known to be zero are left out. So where XLA makes NaN
of `0 * inf` or `0 * nan`, such a term adds nothing.
"""

import itertools
from collections.abc import Sequence

from enfold._compiler.native.codegen.arrays import Array, Buffer, Cells
from enfold._compiler.native.codegen.known import ZERO, calculate, is_zero
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.tiles import Tile
from enfold._compiler.native.ir.code import Index
from enfold._compiler.native.ir.instructions import Scalar
from enfold._compiler.native.ir.program import Op

_FEW_TERMS = 250  # Up to here, unrolled code writes out even a dense product.
_MOST_TERMS = 12_000  # More would take too long to compile, and crowd the cache.
_DENSE = 0.6  # Above this share of terms, a loop that includes the zeros is as fast.

_Line = dict[int, Scalar]  # by `k`, the elements of a row or a column that are not zero


def multiply(memory: Memory, op: Op, a: Array, b: Array) -> Array:
    """If the product is marked as symmetric, one triangle is computed and then mirrored."""
    code, is_symmetric = memory.code, op.params.get("is_symmetric", False)
    (batch, m, length), n = a.shape, b.shape[2]
    if not code.is_unrolled or max(a.size, b.size, op.outputs[0].size) > code.limit:
        return _in_tiles(memory, a, b, is_symmetric)

    a, b, ks = memory.cheap_to_read(a), memory.cheap_to_read(b), range(length)
    rows = [[_line(a, [[h, i, k] for k in ks]) for i in range(m)] for h in range(batch)]
    columns = [[_line(b, [[h, k, j] for k in ks]) for j in range(n)] for h in range(batch)]
    terms = [
        sum(_count(xs, k) * _count(ys, k) for xs, ys in zip(rows, columns, strict=True)) for k in ks
    ]
    dense = [k for k in ks if terms[k] > _DENSE * batch * m * n]
    dense = dense if sum(terms[k] for k in dense) > _FEW_TERMS else []
    sparse = sorted(set(ks) - set(dense))
    too_many = sum(terms[k] for k in sparse) > _MOST_TERMS
    if too_many or (dense and (not sparse or batch > 1 or m == 1)):
        return _in_tiles(memory, a, b, is_symmetric)

    start = None
    if dense:
        left = Cells(code, (1, len(dense), m), a.kind, _packed(rows[0], dense))
        right = Cells(code, (1, len(dense), n), a.kind, _packed(columns[0], dense))
        start = _in_tiles(memory, left.view((1, m, len(dense)), _turned), right, is_symmetric)
    totals: dict[tuple[int, int, int], Scalar] = {}
    for h, i, j in itertools.product(range(batch), range(m), range(n)):
        if is_symmetric and j < i:
            totals[h, i, j] = totals[h, j, i]
            continue
        total, row, column = (
            ZERO if start is None else start.at([h, i, j]),
            rows[h][i],
            columns[h][j],
        )
        for k in sorted((row.keys() & column.keys()).difference(dense)):
            term = calculate(code, "mul", a.kind, row[k], column[k])
            total = calculate(code, "add", a.kind, total, term)
        totals[h, i, j] = total
    return Cells(code, (batch, m, n), a.kind, list(totals.values()))


def _line(x: Array, indices: Sequence[Index]) -> _Line:
    return {k: y for k, y in enumerate(map(x.at, indices)) if not is_zero(x.code, y)}


def _count(lines: Sequence[_Line], k: int) -> int:
    return sum(k in line for line in lines)


def _packed(lines: Sequence[_Line], ks: Sequence[int]) -> list[Scalar]:
    return [line.get(k, ZERO) for k in ks for line in lines]


def _turned(index: Index) -> Index:
    return index[0], index[2], index[1]


def _in_tiles(memory: Memory, a: Array, b: Array, is_symmetric: bool) -> Buffer:
    code, (batch, m, length), n = memory.code, a.shape, b.shape[2]
    a, b, width = memory.cheap_to_read(a), memory.cheap_to_read(b), code.width(a.kind.size)
    if width > 1 and not b.lies_in_rows():
        # For one row, a copy would take longer than the product. LLVM vectorises along `k`.
        b, width = (b, 1) if m == 1 else (memory.copy(b), width)
    tile, result = Tile(code, a.kind, m, n, width), memory.allocate((batch, m, n), a.kind)
    is_symmetric = is_symmetric and tile.width == 1  # A vector has no mirror image in a row.

    with code.loop(batch) as h, code.loop(code.pieces(m, tile.rows)) as number:
        first = code.clamp(code.scale(number, tile.rows), m - tile.rows)
        rows = [code.add(first, r) for r in range(tile.rows)]
        with tile.across(n, code.add(first, tile.rows) if is_symmetric else None) as columns:

            def factors(k: Scalar) -> tuple[list[Scalar], list[Scalar]]:
                return [a.at([h, i, k]) for i in rows], [tile.load(b, [h, k, j]) for j in columns]

            zeros = [[tile.spread(ZERO)] * len(columns)] * len(rows)
            for i, totals in zip(rows, tile.sums("fadd", zeros, length, factors), strict=True):
                for j, total in zip(columns, totals, strict=True):
                    for index in [(h, i, j), (h, j, i)][: 1 + is_symmetric]:
                        tile.store(result, index, total)
    return result
