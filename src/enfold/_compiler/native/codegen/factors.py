"""Rules for factorisations and solves of one matrix. Each works only on the part that it needs."""

import functools
import itertools
from collections.abc import Callable

from enfold._compiler.native.codegen.arrays import Array, Buffer, tabulate
from enfold._compiler.native.codegen.known import ZERO, is_zero
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.scalars import INDEX, compute, convert, literal
from enfold._compiler.native.codegen.tiles import Tile
from enfold._compiler.native.ir.instructions import Scalar, Storage
from enfold._compiler.native.ir.program import Op


def _lower_triangle(memory: Memory, a: Array) -> Buffer:
    """A copy with zeros above the diagonal."""
    code, n, lower = memory.code, a.shape[0], memory.allocate(a.shape, a.kind)
    lower.fill(tabulate(code, a.shape, a.kind, lambda _: ZERO, is_flat=True))
    if a.size <= code.limit:
        for j, i in itertools.combinations_with_replacement(range(n), 2):
            if not is_zero(code, x := a.at([i, j])):
                lower.put([i, j], x)
    else:
        with code.loop(n) as row, code.loop(code.add(row, 1), n / 2) as column:
            lower.put([row, column], a.at([row, column]))
    return lower


def _cholesky(memory: Memory, op: Op, a: Array) -> Array:
    """Column by column, in place. The triangle is NaN if the matrix is not positive definite."""
    code, kind, n, lower = memory.code, a.kind, a.shape[0], _lower_triangle(memory, a)
    tile, apply = Tile(code, kind, min(n, 6), 1), functools.partial(compute, code)
    with code.loop(n) as j:
        left = code.subtract(n, j)
        with code.loop(code.pieces(left, tile.rows), n / 2 / tile.rows) as number:
            first = code.add(j, code.scale(number, tile.rows))
            rows = [code.clamp(code.add(first, r), n - 1) for r in range(tile.rows)]

            def factors(k: Scalar) -> tuple[list[Scalar], list[Scalar]]:
                return [lower.at([i, k]) for i in rows], [lower.at([j, k])]

            starts = [[lower.at([i, j])] for i in rows]
            for i, (x,) in zip(rows, tile.sums("fsub", starts, j, factors, n / 3), strict=True):
                lower.put([i, j], x)
        lower.put([j, j], root := apply("sqrt", kind, lower.at([j, j])))
        scale = apply("div", kind, literal(1, kind), root)
        with code.loop(code.add(left, -1), n / 2) as number:
            place = [code.add(code.add(j, 1), number), j]
            lower.put(place, apply("mul", kind, lower.at(place), scale))
    # A pivot that is not positive spoils all the later ones, so the last one tells.
    has_failed = code.apply("fcmp ule", kind.register, lower.at([n - 1, n - 1]), ZERO)
    with code.when(has_failed, 0), code.loop(n) as row, code.loop(code.add(row, 1)) as column:
        lower.put([row, column], literal(float("nan"), kind))
    return lower


def _solve(memory: Memory, op: Op, a: Array, b: Array) -> Array:
    """`x` with `tril(a) @ x == b`, by blocks of rows from the top."""
    code, (n, m), a, b = memory.code, b.shape, memory.cheap_to_read(a), memory.cheap_to_read(b)
    width = code.width(a.kind.size) if m > 1 else 1
    b = b if width == 1 or b.lies_in_rows() else memory.copy(b)
    tile, x = Tile(code, a.kind, min(n, 4), m, width), memory.allocate(b.shape, b.kind)

    def solve_block(first: Scalar, count: int, columns: list[Scalar]) -> None:
        rows = [code.add(first, r) for r in range(count)]

        def factors(k: Scalar) -> tuple[list[Scalar], list[Scalar]]:
            return [a.at([i, k]) for i in rows], [tile.load(x, [k, j]) for j in columns]

        block = [[tile.load(b, [i, j]) for j in columns] for i in rows]
        block = tile.sums("fsub", block, first, factors, n / 2)
        for r, i in enumerate(rows):
            for c, j in enumerate(columns):
                for k, known in zip(rows[:r], block, strict=False):
                    factor = tile.spread(a.at([i, k]))
                    block[r][c] = tile.include("fsub", block[r][c], factor, known[c])
                if op.name == "enfold_solve":
                    pivot = tile.spread(a.at([i, i]))
                    block[r][c] = code.apply("fdiv", tile.type, block[r][c], pivot)
                tile.store(x, [i, j], block[r][c])

    blocks, rest = divmod(n, tile.rows)
    with tile.across(m) as columns:
        if rest:
            solve_block(0, rest, columns)
        with code.loop(blocks) as number:
            solve_block(code.add(code.scale(number, tile.rows), rest), tile.rows, columns)
    return x


def _lu(memory: Memory, op: Op, given: Array) -> Array:
    """Gaussian elimination with partial pivoting, in place.

    The matrix has a last column that is only swapped with its rows, and a last row for the pivots.
    """
    code, kind, a = memory.code, given.kind, memory.writable(given, [])
    (m, n), apply = (x - 1 for x in a.shape), functools.partial(compute, code)
    with code.loop(min(m, n)) as k:
        after = code.add(k, 1)
        below, right = code.subtract(m, after), code.subtract(n, after)
        best, place = Storage(kind.register, 1), Storage("i32", 1)
        code.store(best, 0, apply("abs", kind, a.at([k, k])))
        code.store(place, 0, k)
        with code.loop(below, m / 2) as number:
            size = apply("abs", kind, a.at([i := code.add(after, number), k]))
            is_larger = apply("gt", kind, size, code.load(best))
            code.store(best, 0, code.select(is_larger, kind.register, size, code.load(best)))
            code.store(place, 0, code.select(is_larger, "i32", i, code.load(place)))
        a.put([m, k], convert(code, other := code.load(place), INDEX, kind))
        with code.when(apply("ne", INDEX, other, k), 0.5), code.loop(n + 1) as j:
            upper, lower = a.at([k, j]), a.at([other, j])
            a.put([k, j], lower)
            a.put([other, j], upper)
        is_singular = apply("eq", kind, pivot := a.at([k, k]), ZERO)
        pivot = code.select(is_singular, kind.register, literal(1, kind), pivot)
        with code.loop(below, m / 2) as number:
            i = code.add(after, number)
            a.put([i, k], factor := apply("div", kind, a.at([i, k]), pivot))
            with code.loop(right, 2 * n / 3) as count:
                term = apply("mul", kind, factor, a.at([k, j := code.add(after, count)]))
                a.put([i, j], apply("sub", kind, a.at([i, j]), term))
    return a


RULES: dict[str, Callable[..., Array]] = {
    "enfold_cholesky": _cholesky,
    "enfold_solve": _solve,
    "enfold_unit_solve": _solve,
    "enfold_lu": _lu,
}
