"""Rules for the operations that move elements: layout, slices, gathers and scatters.

A rule takes the memory, the operation and its operands, and gives the result.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.codegen.arrays import Array, Buffer, Cells, is_written_out, tabulate
from enfold._compiler.native.codegen.known import calculate
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.scalars import INDEX, compute, convert, literal
from enfold._compiler.native.ir.code import SMALL, Index
from enfold._compiler.native.ir.instructions import Scalar
from enfold._compiler.native.ir.program import Op, scatter_window


def broadcast(memory: Memory, x: Array, shape: Shape, axes: Sequence[int]) -> Array:
    """`x` with its axes placed at `axes` of `shape`."""
    if x.size == math.prod(shape):
        return reshape(memory, x, shape)
    if x.size == 1:
        only = x.at_position(0)
        return tabulate(x.code, shape, x.kind, lambda _: only, is_flat=True)
    pairs = list(zip(axes, x.shape, strict=True))
    return memory.cheap_to_read(x).view(shape, lambda i: [i[a] if n > 1 else 0 for a, n in pairs])


def reshape(memory: Memory, x: Array, shape: Shape) -> Array:
    """`x` in another shape."""
    if x.shape == shape:
        return x
    if (not x.is_flat or x.is_in_cells) and [n for n in x.shape if n > 1] == [
        n for n in shape if n > 1
    ]:

        def source(index: Index) -> Index:
            long = (i for i, n in zip(index, shape, strict=True) if n > 1)
            return [next(long) if n > 1 else 0 for n in x.shape]

        return x.view(shape, source)
    flat = x if x.is_flat else memory.fixed(x)
    if isinstance(flat, Cells):
        return Cells(x.code, shape, x.kind, flat.values)
    if isinstance(flat, Buffer):
        return Buffer(x.code, shape, x.kind, flat.storage)
    return tabulate(
        x.code, shape, x.kind, lambda i: flat.at_position(x.code.offset(i, shape)), [flat], 0, True
    )


def put_window(target: Buffer, starts: Index, window: Array) -> None:
    """Write `window` into a part of `target`."""
    code = target.code
    code.for_each(window.shape, lambda i: target.put(list(map(code.add, starts, i)), window.at(i)))


def _as_index(x: Array, index: Index = ()) -> Scalar:
    """An integer as an index. One that is too wide stays out of range."""
    value = x.at(index)
    if x.kind.size + (x.kind.family == "u") > INDEX.size:
        value = compute(x.code, "min", x.kind, value, 2**31 - 1)
        value = compute(x.code, "max", x.kind, value, -1) if x.kind.family == "i" else value
    return convert(x.code, value, x.kind, INDEX)


def _broadcast_in_dim(memory: Memory, op: Op, x: Array) -> Array:
    return broadcast(memory, x, op.outputs[0].shape, op.params["broadcast_dimensions"])


def _reshape(memory: Memory, op: Op, x: Array) -> Array:
    return reshape(memory, x, op.outputs[0].shape)


def _transpose(memory: Memory, op: Op, x: Array) -> Array:
    inverse = np.argsort(op.params["permutation"])
    return x.view(op.outputs[0].shape, lambda index: [index[axis] for axis in inverse])


def _strided(x: Array, shape: Shape, starts: Index, strides: Sequence[int]) -> Array:
    code = x.code
    return x.view(shape, lambda i: list(map(code.add, starts, map(code.scale, i, strides))))


def _slice(memory: Memory, op: Op, x: Array) -> Array:
    starts, strides = op.params["start_indices"], op.params["strides"] or [1] * len(x.shape)
    return _strided(x, op.outputs[0].shape, list(map(int, starts)), list(map(int, strides)))


def _rev(memory: Memory, op: Op, x: Array) -> Array:
    strides = [-1 if axis in op.params["dimensions"] else 1 for axis in range(len(x.shape))]
    starts = [n - 1 if stride < 0 else 0 for n, stride in zip(x.shape, strides, strict=True)]
    return _strided(x, x.shape, starts, strides)


def _window_starts(x: Array, window: Shape, starts: Sequence[Array]) -> Index:
    limits = (n - size for n, size in zip(x.shape, window, strict=True))
    return list(map(x.code.clamp, map(_as_index, starts), limits))


def _dynamic_slice(memory: Memory, op: Op, x: Array, *starts: Array) -> Array:
    shape = op.outputs[0].shape
    return _strided(x, shape, _window_starts(x, shape, starts), [1] * len(shape))


def _dynamic_update_slice(memory: Memory, op: Op, x: Array, window: Array, *starts: Array) -> Array:
    corner = _window_starts(x, window.shape, starts)
    target = memory.writable(x, [window])
    put_window(target, corner, window)
    return target


def _put(memory: Memory, op: Op, x: Array, is_on: Array, element: Array, *index: Array) -> Array:
    flag, value, place = is_on.at([]), element.at([]), [i.at([]) for i in index]
    target = memory.writable(x, [])
    # An index from a branch that was skipped may be anything.
    place = [memory.code.clamp(i, n - 1) for i, n in zip(place, x.shape, strict=True)]
    with memory.code.when(flag):
        target.put(place, value)
    return target


def _concatenate(memory: Memory, op: Op, *parts: Array) -> Array:
    axis, shape, kind = op.params["dimension"], op.outputs[0].shape, parts[0].kind
    if is_written_out(memory.code, op.outputs[0].size, kind, parts):
        places = [(part, i) for part in parts for i in range(part.shape[axis])]

        def element(index: Any) -> Scalar:
            part, i = places[index[axis]]
            return part.at([*index[:axis], i, *index[axis + 1 :]])

        return Cells(memory.code, shape, kind, list(map(element, np.ndindex(*shape))))
    code, target, inner = memory.code, memory.allocate(shape, kind), math.prod(shape[axis:])
    rows, parts = target, tuple(part for part in parts if part.size)
    if axis > 1 and all(part.is_flat for part in parts):  # One long loop vectorises better.
        merged = (reshape(memory, x, (math.prod(shape[:axis]), *x.shape[axis:])) for x in parts)
        parts, rows = (
            tuple(merged),
            Buffer(code, (target.size // inner, *shape[axis:]), kind, target.storage),
        )
        axis = 1

    def write_row(outer: Index) -> None:
        """All parts of a row are written together, so memory is passed once."""
        start = 0
        for part in parts:

            def write(i: Index, part: Array = part, start: int = start) -> None:
                rows.put([*outer, code.add(start, i[0]), *i[1:]], part.at([*outer, *i]))

            code.for_each(part.shape[axis:], write, work=4)
            start += part.shape[axis]

    code.for_each(rows.shape[:axis], write_row, work=inner)
    return target


def _pad(memory: Memory, op: Op, x: Array, filling: Array) -> Array:
    code, fill, shape = memory.code, filling.at([]), op.outputs[0].shape
    if not x.size:
        return broadcast(memory, filling, shape, ())
    config = [tuple(map(int, sides)) for sides in op.params["padding_config"]]

    def element(index: Index) -> Scalar:
        source, checked, limits = [], [], []
        for i, n, (low, high, gap) in zip(index, x.shape, config, strict=True):
            i = code.add(i, -low)
            if gap:
                checked.append(compute(code, "rem", INDEX, i, gap + 1))
                limits.append(0)
                i = compute(code, "div", INDEX, i, gap + 1)
            if low > 0 or high > 0:
                checked.append(i)
                limits.append(n - 1)
                i = code.clamp(i, n - 1)
            source.append(i)
        return code.select(code.within(checked, limits), x.kind.register, x.at(source), fill)

    return tabulate(code, shape, x.kind, element, [x])


def _read_starts(
    indices: Array, place: Index, rank: int, axes: Sequence[int], numbers: Any, batch: Sequence[int]
) -> list[Scalar]:
    """The corner of the window that the row of `indices` at `place` names."""
    corner: list[Scalar] = [0] * rank
    for column, axis in enumerate(axes):
        corner[axis] = _as_index(indices, [*place, column])
    for axis, own in zip(numbers.operand_batching_dims, batch, strict=True):
        corner[axis] = place[own]
    return corner


def _gather(memory: Memory, op: Op, x: Array, indices: Array) -> Array:
    code, numbers, result = memory.code, op.params["dimension_numbers"], op.outputs[0]
    x = memory.cheap_to_read(x) if result.size > x.size else x
    indices = memory.cheap_to_read(indices) if result.size > indices.size else indices
    axes, rank = numbers.start_index_map, len(x.shape)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    window_axes = [axis for axis in range(rank) if axis not in dropped]
    limits = [x.shape[axis] - int(op.params["slice_sizes"][axis]) for axis in axes]

    known = op.inputs[1].known
    is_inside = known is not None and ((known >= 0) & (known <= np.array(limits))).all()
    checked = {} if is_inside else dict(zip(axes, limits, strict=True))

    def element(index: Index) -> Scalar:
        place = [i for axis, i in enumerate(index) if axis not in numbers.offset_dims]
        batch = numbers.start_indices_batching_dims
        source = _read_starts(indices, place, rank, axes, numbers, batch)
        asked = [source[axis] for axis in checked]
        for axis, limit in checked.items():
            source[axis] = code.clamp(source[axis], limit)
        for axis, own in zip(window_axes, numbers.offset_dims, strict=True):
            source[axis] = code.add(source[axis], index[own])
        if is_inside or op.params["mode"].name != "FILL_OR_DROP":
            return x.at(source)
        fill = op.params["fill_value"]
        if x.kind.family == "key":
            fill = int(np.array(fill).astype(np.uint32)) * (2**32 + 1)
        else:
            fill = literal(np.asarray(fill, result.dtype), x.kind)
        return code.select(code.within(asked, limits), x.kind.register, x.at(source), fill)

    return tabulate(code, result.shape, x.kind, element, [x, indices], int(indices.size > rank))


def _scatter(memory: Memory, op: Op, x: Array, indices: Array, updates: Array) -> Array:
    code, numbers = memory.code, op.params["dimension_numbers"]
    combine = op.name.removeprefix("scatter").lstrip("-_")
    axes, rank = numbers.scatter_dims_to_operand_dims, len(x.shape)
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window = scatter_window(op)
    limits = [x.shape[axis] - window[axis] for axis in axes]
    cells: dict[tuple[Scalar, ...], Scalar] = {}
    at_once = (
        code.is_unrolled
        and not isinstance(x, Buffer)
        and is_written_out(code, max(x.size, updates.size), x.kind)
        and all(isinstance(indices.at(i), int) for i in np.ndindex(*indices.shape))
    )
    target = None if at_once else memory.writable(x, [indices, updates])

    def for_each(shape: Shape, body: Callable[[Index], None], work: int = 1) -> None:
        if not at_once:
            return code.for_each(shape, body, work)
        for index in np.ndindex(*shape):
            body(index)

    def write_window(place: Index) -> None:
        batch = numbers.scatter_indices_batching_dims
        corner = _read_starts(indices, place, rank, axes, numbers, batch)
        inside: Scalar = 1
        if op.params["mode"].name == "CLIP":
            for axis, limit in zip(axes, limits, strict=True):
                corner[axis] = code.clamp(corner[axis], limit)
        else:
            inside = code.within([corner[axis] for axis in axes], limits)

        def write(within: Index) -> None:
            outer, inner = iter(place), (i for a, i in enumerate(within) if a not in dropped)
            is_inner = (axis in numbers.update_window_dims for axis in range(len(updates.shape)))
            value = updates.at([next(inner if flag else outer) for flag in is_inner])
            index = tuple(map(code.add, corner, within))
            if combine:
                old = cells[index] if index in cells else (target or x).at(index)
                value = calculate(code, combine, x.kind, old, value)
            (target.put if target else cells.__setitem__)(index, value)

        if inside != 0:
            with contextlib.nullcontext() if inside == 1 else code.when(inside):
                for_each(window, write)

    for_each(indices.shape[:-1], write_window, work=min(math.prod(window), SMALL))
    if target:
        return target
    values = [cells[i] if i in cells else x.at(i) for i in np.ndindex(*x.shape)]
    return Cells(code, x.shape, x.kind, values)


RULES: dict[str, Callable[..., Array]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "rev": _rev,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "put": _put,
    "concatenate": _concatenate,
    "pad": _pad,
    "gather": _gather,
    "scatter": _scatter,
    **{f"scatter{s}{name}": _scatter for name in ("add", "sub", "mul", "min", "max") for s in "-_"},
}
