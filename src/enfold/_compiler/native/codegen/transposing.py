"""Moving an argument between its rows, one for each instance, and a vector for each element."""

import functools
from collections.abc import Iterable

from enfold._compiler.native.ir.code import Code
from enfold._compiler.native.ir.instructions import Function, Scalar, Storage, Typed


def numbers(values: Iterable[int]) -> Typed:
    """A constant vector of indices."""
    items = [f"i32 {x}" for x in values]
    return f"<{len(items)} x i32>", f"<{', '.join(items)}>"


def transpose(code: Code, rows: Storage, wide: Storage, lanes: int, into_lanes: bool) -> None:
    """Copy from `lanes` rows, of which `rows` is the first, to `wide`, or back."""
    if rows.count == 1:
        source, target = (rows, wide) if into_lanes else (wide, rows)
        code.store(target, 0, code.load(source, 0, wide.type), wide.type)
        return
    width = min(rows.count, lanes)
    tile = _tile(rows.type, width, lanes, into_lanes)
    with code.loop(-(-rows.count // width)) as i:  # The last tile may overlap the one before.
        start = code.clamp(code.scale(i, width), rows.count - width)
        pointers = [code.let("address", "ptr", ("ptr", x), ("i32", start)) for x in (rows, wide)]
        code.do(tile, *[("ptr", x) for x in pointers], ("i32", rows.count))


@functools.cache
def lane_copy(type: str, count: int, lanes: int, into_lane: bool) -> Function:
    """The function that copies one row of `count` elements into a lane, or back."""
    code = Code()
    row, wide = Storage(type, count, pointer="%row"), Storage(type, 0, pointer="%wide")
    with code.loop(count) as i:
        ends = (row, i), (wide, code.add(code.scale(i, lanes), "%lane"))
        code.store(*ends[into_lane], code.load(*ends[not into_lane]))
    parameters = ("ptr noalias", "%row"), ("ptr noalias", "%wide"), ("i32", "%lane")
    return code.function(
        f"{'to' if into_lane else 'from'}_lane.{type}.{count}", parameters, None, ""
    )


@functools.cache
def _tile(type: str, width: int, lanes: int, into_lanes: bool) -> Function:
    """Transpose `width` elements of each row. To interleave the halves log(lanes) times does it."""
    code, vector, part = Code(), f"<{lanes} x {type}>", f"<{width} x {type}>"
    rows, wide = Storage(type, 0, pointer="%rows"), Storage(vector, 0, pointer="%wide")

    def shuffle(own: str, a: Scalar, b: Scalar, order: Iterable[int]) -> str:
        indices = numbers(order)
        result = indices[0].replace("i32", type)
        return code.let("shufflevector", result, (own, a), (own, b), indices)

    starts = [code.scale("%stride", lane) for lane in range(lanes)]
    if into_lanes:
        padded = [min(i, width) for i in range(lanes)]
        vectors = [shuffle(part, code.load(rows, x, part), "poison", padded) for x in starts]
    else:
        vectors = [code.load(wide, i) if i < width else "poison" for i in range(lanes)]
    half = lanes // 2
    for _ in range(half.bit_length()):
        vectors = [
            shuffle(vector, a, b, (start + i // 2 + i % 2 * lanes for i in range(lanes)))
            for a, b in zip(vectors[:half], vectors[half:], strict=True)
            for start in (0, half)
        ]
    for i, x in enumerate(vectors[:width] if into_lanes else vectors):
        if into_lanes:
            code.store(wide, i, x)
        else:
            code.store(rows, starts[i], shuffle(vector, x, "poison", range(width)), part)
    name = f"{'to' if into_lanes else 'from'}_lanes.{type}.{width}"
    parameters = ("ptr noalias", "%rows"), ("ptr noalias", "%wide"), ("i32", "%stride")
    return code.function(name, parameters, None, "noinline memory(argmem: readwrite)")
