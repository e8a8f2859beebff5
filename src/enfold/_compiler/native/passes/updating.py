"""The pass `update`: where a whole array is rewritten to change a few cells, write only those.

It knows these forms, and any mixture of them, for a large `x`:

- `where(flag, x.at[i].set(a), x.at[j].set(b))`, with any number of updates on either side;
- `x.at[k].set(x[k].at[i].set(a))`;
- `where(arange(len(x)) == i, a, x)`, in any number of dimensions.

Each becomes a chain of `put(x, is_on, element, *index)`, which writes one cell if `is_on`. Where
the program reads a cell of an array that is then no longer made, that cell is computed alone. The
pass keeps every result bit for bit. It finds that two indices are equal only after `fold`.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from enfold._base import Shape
from enfold._compiler.native.ir.code import SMALL
from enfold._compiler.native.ir.program import (
    RESHAPES,
    Op,
    Region,
    Value,
    all_ops,
    constant,
    prune,
    scatter_window,
    unbroadcast,
)
from enfold._compiler.native.passes.folding import fold

_LONGEST = 32  # updates that are followed back; each select writes them again
_ZERO, _TRUE = constant(0, np.int32), constant(True, bool)


class _Change(NamedTuple):
    """An array is its `parent` with one cell written, if `is_on`."""

    parent: Value
    is_on: Value
    element: Value
    place: Sequence[Value]  # in range, and only for the axes that are longer than 1


class _Window(NamedTuple):
    """The part of an array that an operation reads or writes."""

    array: Value
    starts: Sequence[Value]
    shape: Shape
    is_clamped: bool  # or else, out of range, it is not written


def update(region: Region) -> Region:
    """The region with few writes in place of many."""
    updated = prune(_update(region))
    return fold(updated) if any(op.name == "put" for op in all_ops(updated)) else region


def _update(region: Region) -> Region:
    updater = _Updater()
    for op in region.ops:
        updater.add(op._replace(regions=list(map(_update, op.regions))) if op.regions else op)
    made = _made_whole(updater.ops, region.outputs)
    ops, updater.ops = updater.ops, []
    for op in ops:
        updater.ops.append(updater.without_unmade(op, made))
    return Region(region.inputs, updater.ops, region.outputs)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n != 1]


def _long_sizes(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def _reads_a_cell(op: Op) -> bool:
    return op.name in ("dynamic_slice", "slice", "gather") and op.outputs[0].size == 1


def _made_whole(ops: list[Op], outputs: list[Value]) -> set[Value]:
    """The values of which something needs more than single cells."""
    made = set(outputs)
    for op in reversed(ops):
        if op.outputs[0].size <= SMALL or not made.isdisjoint(op.outputs):
            made.update(op.reads[_reads_a_cell(op) :])
    return made


class _Updater:
    """Goes forward through one region, and notes what it will need to know of each value.

    Attributes:
        sources: What an array was before axes of length 1 were added or taken away.
        only_cells: For a mask and some of its axes, an array whose elements all equal the
            coordinate that a cell must have to be in the mask. The mask asks no more than that.
    """

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.makers: dict[Value, Op] = {}
        self.changes: dict[Value, _Change] = {}
        self.sources: dict[Value, Value] = {}
        self.only_cells: dict[Value, dict[int, Value]] = {}

    def new(self, name: str, *inputs: Value, like: Value | None = None, **params: Any) -> Value:
        """Add an operation, whose result has the type of `like`, or else of its last input."""
        self.ops.append(Op(name, list(inputs), [result := (like or inputs[-1]).fresh()], params))
        return result

    def scalar(self, x: Value) -> Value:
        """An array of one element, without its axes."""
        x = self.source(x)
        return self.new("reshape", x, like=Value((), x.dtype)) if x.shape else x

    def source(self, x: Value) -> Value:
        return self.sources.get(x, x)

    def add(self, op: Op) -> None:
        result, rewritten = op.outputs[0], None
        self.makers[result] = op
        if op.name in RESHAPES and _long_sizes(op.inputs[0].shape) == _long_sizes(result.shape):
            self.sources[result] = self.source(op.inputs[0])
        if result.shape and result.dtype == bool:
            self.only_cells[result] = self.only_cell(op)
        if result.size > SMALL and op.name == "select_n":
            rewritten = self.select(op)
        elif result.size > SMALL and op.name.startswith(("scatter", "dynamic_update")):
            rewritten = self.write(op)
        if rewritten is None:
            self.ops.append(op)
            return
        array, changes = rewritten
        for change in changes:
            index = self.full_index(change.place, array.shape)
            written = self.new("put", array, change.is_on, change.element, *index, like=array)
            self.changes[written], array = change._replace(parent=self.source(array)), written
        self.makers[result] = Op("reshape", [array], [result], {})
        self.sources[result] = self.source(array)
        self.ops.append(self.makers[result])

    def full_index(self, index: Sequence[Value], shape: Shape) -> list[Value]:
        given = dict(zip(_long_axes(shape), index, strict=True))
        return [given.get(axis, _ZERO) for axis in range(len(shape))]

    def history(self, x: Value) -> list[Value]:
        """The array, its parent, and so on."""
        arrays = [self.source(x)]
        while arrays[-1] in self.changes and len(arrays) <= _LONGEST:
            arrays.append(self.changes[arrays[-1]].parent)
        return arrays

    def changes_since(self, array: Value, history: list[Value], is_on: Value) -> list[_Change]:
        changes = (self.changes[x] for x in reversed(history[: history.index(array)]))
        return [x._replace(is_on=self.new("and", is_on, x.is_on)) for x in changes]

    def select(self, op: Op) -> tuple[Value, list[_Change]] | None:
        which, *cases = op.inputs
        if which.dtype != bool or len(cases) != 2:
            return None
        if which.shape:
            starts, element = self.only_cells.get(which, {}), self.unspread(cases[1])
            if element is None or sorted(starts) != _long_axes(which.shape):
                return None
            corner = [self.scalar(starts.get(axis, _ZERO)) for axis in range(len(which.shape))]
            is_on, index = self.locate(_Window(cases[0], corner, (1,) * len(corner), False))
            return cases[0], [_Change(cases[0], is_on, self.scalar(element), index)]
        false, true = map(self.history, cases)
        if (common := next((x for x in false if x in true), None)) is None:
            return None
        changes = self.changes_since(common, false, self.new("not", which))
        return common, changes + self.changes_since(common, true, which)

    def unspread(self, x: Value) -> Value | None:
        """The array of one element that every element equals, if that is plain to see."""
        while (maker := self.makers.get(x)) and maker.name == "broadcast_in_dim":
            x = maker.inputs[0]
        if x.known is not None and not any(x.known.strides):
            return Value((), x.dtype, unbroadcast(x.known).reshape(()))
        return x if x.size == 1 else None

    def only_cell(self, op: Op) -> dict[int, Value]:
        if op.name == "eq" and op.inputs[0].dtype == np.int32:
            for counter, other in (op.inputs, op.inputs[::-1]):
                start = self.unspread(other)
                if start is not None and (axis := self.counted_axis(counter)) is not None:
                    return {axis: start}
        elif op.name == "and":
            a, b = (self.only_cells.get(x) for x in op.inputs)
            return a | b if a and b and a.keys().isdisjoint(b) else {}
        elif op.name == "broadcast_in_dim":
            axes = op.params["broadcast_dimensions"]
            return {axes[axis]: x for axis, x in self.only_cells.get(op.inputs[0], {}).items()}
        return {}

    def counted_axis(self, x: Value) -> int | None:
        """The long axis along which the array counts from 0, if it does."""
        axes = list(range(len(x.shape)))  # for each of its axes, where the broadcasts put it
        while (op := self.makers.get(x)) and op.name == "broadcast_in_dim":
            x, axes = op.inputs[0], [axes[axis] for axis in op.params["broadcast_dimensions"]]
        for axis in _long_axes(x.shape):
            if op is not None and op.name == "iota" and op.params["dimension"] == axis:
                return axes[axis]
            if x.known is not None:
                counts = np.indices(x.shape, sparse=True)[axis]
                if (unbroadcast(x.known) == counts).all():
                    return axes[axis]
        return None

    def write(self, op: Op) -> tuple[Value, list[_Change]] | None:
        if (window := self.window(op)) is None:
            return None
        array, new = self.source(window.array), op.inputs[2 if op.name[0] == "s" else 1]
        combine = op.name.removeprefix("scatter").lstrip("-_") if op.name[0] == "s" else ""
        is_on, corner = self.locate(window)
        if new.size == 1:
            element = self.scalar(new)
            element = self.new(combine, self.cell(array, corner), element) if combine else element
            self.changes[op.outputs[0]] = _Change(array, is_on, element, corner)
            return None
        history = self.history(new)
        maker = self.makers.get(history[-1])
        read = maker and maker.name in ("dynamic_slice", "slice", "gather") and self.window(maker)
        if (
            combine
            or not read
            or self.source(read.array) is not array
            or read.shape != window.shape
        ):
            return None
        if not all(map(_is_same, read.starts, window.starts)):
            return None

        def moved(index: Sequence[Value]) -> list[Value]:
            inner = self.full_index(index, window.shape)
            axes = _long_axes(window.array.shape)
            return [self.new("add", x, inner[axis]) for x, axis in zip(corner, axes, strict=True)]

        changes = self.changes_since(history[-1], history, is_on)
        return array, [x._replace(place=moved(x.place)) for x in changes]

    def window(self, op: Op) -> _Window | None:
        """That of a slice, or of a gather or a scatter with one index."""
        array, *others = op.inputs
        numbers, shape, is_clamped = op.params.get("dimension_numbers"), op.outputs[0].shape, True
        if op.name == "slice":
            starts = [constant(x, np.int32) for x in op.params["start_indices"]]
            return None if op.params["strides"] else _Window(array, starts, shape, True)
        if numbers is None:
            starts = others[-len(array.shape) :]
            shape = shape if op.name == "dynamic_slice" else others[0].shape
        else:
            is_gather, mode = op.name == "gather", op.params["mode"].name
            axes = numbers.start_index_map if is_gather else numbers.scatter_dims_to_operand_dims
            if others[0].size != len(axes) or (is_gather and mode == "FILL_OR_DROP") or not axes:
                return None
            given = dict(zip(axes, self.elements(others[0]), strict=True))
            starts = [given.get(axis, _ZERO) for axis in range(len(array.shape))]
            if is_gather:
                shape = tuple(map(int, op.params["slice_sizes"]))
            else:
                shape = scatter_window(op)
                is_clamped = mode == "CLIP"
        is_usual = all(x.dtype == np.int32 for x in starts) and all(shape)
        return _Window(array, starts, shape, is_clamped) if is_usual else None

    def elements(self, vector: Value) -> list[Value]:
        vector = self.source(vector)
        if vector.known is not None:
            return [constant(x, vector.dtype) for x in vector.known.flat]
        op = self.makers.get(vector)
        if op is not None and op.name == "concatenate" and all(x.size == 1 for x in op.inputs):
            return list(map(self.scalar, op.inputs))
        if vector.size == 1:
            return [self.scalar(vector)]
        return [self.cell(vector, [constant(i, np.int32)]) for i in range(vector.size)]

    def locate(self, window: _Window) -> tuple[Value, list[Value]]:
        """Whether a window is written, and the corner of the nearest one that is in range."""
        is_on, corner = _TRUE, []
        for start, n, size in zip(window.starts, window.array.shape, window.shape, strict=True):
            nearest = self.new("min", self.new("max", start, _ZERO), constant(n - size, np.int32))
            corner += [nearest] * (n != 1)
            if not window.is_clamped:
                is_on = self.new("and", is_on, self.new("eq", start, nearest, like=_TRUE))
        return is_on, corner

    def cell(self, x: Value, index: Sequence[Value]) -> Value:
        starts, one = self.full_index(index, x.shape), Value((1,) * len(x.shape), x.dtype)
        return self.new(
            "reshape", self.new("dynamic_slice", x, *starts, like=one), like=Value((), x.dtype)
        )

    def without_unmade(self, op: Op, made: set[Value]) -> Op:
        """The operation, or one that reads the same cell from an array that is made anyway."""
        if not _reads_a_cell(op) or len(history := self.history(op.inputs[0])) == 1:
            return op
        first = next((x for x in history if x in made), history[-1])
        if first is history[0] or (window := self.window(op)) is None:
            return op
        index = self.locate(window)[1]
        element = self.cell(first, index)
        for change in self.changes_since(first, history, _TRUE):
            alike = (
                self.new("eq", *pair, like=_TRUE) for pair in zip(index, change.place, strict=True)
            )
            is_hit = functools.reduce(functools.partial(self.new, "and"), alike, change.is_on)
            element = self.new("select_n", is_hit, element, change.element)
        return Op("reshape", [element], op.outputs, {})


def _is_same(a: Value, b: Value) -> bool:
    return a is b or (a.known is not None and b.known is not None and a.known == b.known)
