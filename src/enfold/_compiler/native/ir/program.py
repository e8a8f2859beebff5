"""What one instance does, as operations on whole arrays. The first passes work on this form."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from enfold._base import Shape

RESHAPES = ("broadcast_in_dim", "reshape", "squeeze")
WRITES = ("scatter", "dynamic_update_slice", "put")  # how the names of updates in place start


@dataclasses.dataclass(eq=False)
class Value:
    """An array of one instance. That of a constant is `known`; keys are then 64-bit words."""

    shape: Shape
    dtype: Any
    known: np.ndarray | None = None

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def fresh(self) -> "Value":
        """Another value of this type."""
        return Value(self.shape, self.dtype)


def constant(x: Any, dtype: Any, shape: Shape = ()) -> Value:
    """The value whose elements are all `x`."""
    return Value(shape, np.dtype(dtype), np.broadcast_to(np.asarray(x, dtype), shape))


def unbroadcast(x: np.ndarray) -> np.ndarray:
    """The smallest view that `np.broadcast_to` makes this array of."""
    return x[(..., *(slice(None) if stride else slice(1) for stride in x.strides))]


class Op(NamedTuple):
    """One of JAX's primitives, or a branch or a loop with its regions.

    - `cond` takes a Boolean or an index, and gives the outputs of that region.
    - `while` takes the carry, and so do its regions: the condition, then the body.
    - `scan` takes `num_carry` values and then the stacks of rows. Its region takes the carry and a
      row of each stack, and gives the carry and a row of each further output.
    - `put` takes an array, a flag, an element and its index, and writes it if the flag holds.
    - `undefined` gives a value on which no result depends.
    """

    name: str
    inputs: list[Value]
    outputs: list[Value]
    params: dict[str, Any]
    regions: Sequence["Region"] = ()

    @property
    def reads(self) -> list[Value]:
        """The inputs, then the values from outside that the regions read."""
        if not self.regions:
            return self.inputs
        return [*self.inputs, *dict.fromkeys(x for region in self.regions for x in region.free)]


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """A function. It may also read the values of the regions around it."""

    inputs: list[Value]
    ops: list[Op]
    outputs: list[Value]

    @functools.cached_property
    def free(self) -> list[Value]:
        """The values from outside that it reads, apart from constants."""
        own = {*self.inputs, *(x for op in self.ops for x in op.outputs)}
        read = [*(x for op in self.ops for x in op.reads), *self.outputs]
        return list(dict.fromkeys(x for x in read if x.known is None and x not in own))


def prune(region: Region, wanted: Sequence[Value] | None = None) -> Region:
    """The region without the work that its outputs, or the `wanted` values, do not need."""
    outputs = list(region.outputs if wanted is None else wanted)
    needed, kept = set(outputs), []
    for op in reversed(region.ops):
        if places := [i for i, x in enumerate(op.outputs) if x in needed]:
            op = _narrow(op, places) if op.regions else op
            needed.update(op.reads)
            kept.append(op)
    return Region(region.inputs, kept[::-1], outputs)


def _narrow(op: Op, places: list[int]) -> Op:
    """A branch or a loop that gives the outputs at these places, and the carry that they need."""

    def pick(values: Sequence[Value], places: Sequence[int]) -> list[Value]:
        return [values[i] for i in places]

    *conditions, body = op.regions
    if op.name == "cond":
        regions = [prune(x, pick(x.outputs, places)) for x in op.regions]
        return op._replace(outputs=pick(op.outputs, places), regions=regions)
    carried, conditions = op.params.get("num_carry", len(op.inputs)), list(map(prune, conditions))
    while True:
        regions = [*conditions, prune(body, pick(body.outputs, places))]
        used = [set(Region([], x.ops, x.outputs).free) for x in regions]
        read = {
            i
            for x, own in zip(regions, used, strict=True)
            for i, y in enumerate(x.inputs)
            if y in own
        }
        if not (missing := {i for i in read if i < carried}.difference(places)):
            break
        places = sorted({*places, *missing})
    carry = [i for i in places if i < carried]
    inputs = sorted({*carry, *read})
    return Op(
        op.name,
        pick(op.inputs, inputs),
        pick(op.outputs, places),
        op.params | {"num_carry": len(carry)},
        [Region(pick(x.inputs, inputs), x.ops, x.outputs) for x in regions],
    )


def scatter_window(op: Op) -> Shape:
    """The part of its array that a scatter writes for one index, with all the array's axes."""
    numbers, (array, _, updates) = op.params["dimension_numbers"], op.inputs
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = iter(updates.shape[axis] for axis in numbers.update_window_dims)
    return tuple(1 if axis in dropped else next(sizes) for axis in range(len(array.shape)))


def rounds(op: Op) -> int:
    """How often a region of the operation runs. For a `while`, that is a guess."""
    return op.params.get("length", 8 if op.name == "while" else 1)


def work(op: Op) -> int:
    """Roughly the instructions that an operation takes."""
    if op.regions:
        each = [sum(map(work, region.ops)) for region in op.regions]
        return max(each) if op.name == "cond" else rounds(op) * (sum(each) + 1)
    if op.name.startswith(("scatter", "dynamic_update")):
        return op.inputs[2 if op.name[0] == "s" else 1].size
    if op.name == "put":
        return 1
    if op.name in (*RESHAPES, "slice", "transpose", "undefined"):
        return 0
    size = op.inputs[0].size if op.name.startswith("reduce") else op.outputs[0].size
    return size * (100 if op.name in ("random_bits", "random_split", "random_fold_in") else 1)


def describe(region: Region) -> str:
    """The region as text. Regions with the same text do the same."""
    names: dict[Value, str] = {}

    def typed(x: Value) -> str:
        return f"{x.dtype}{list(x.shape)}"

    def define(values: Sequence[Value]) -> str:
        return ", ".join(f"{names.setdefault(x, f'v{len(names)}')}:{typed(x)}" for x in values)

    def show(x: Value) -> str:
        if x.known is None:
            return names[x]
        data = unbroadcast(x.known)
        digest = hashlib.sha256(data.tobytes()).hexdigest()[:24]
        return f"{data.ravel()[:4].tolist()}:{typed(x)}#{digest}{list(data.shape)}"

    def lines(region: Region, indent: str) -> Iterator[str]:
        yield f"{indent}given {define(region.inputs)}"
        for op in region.ops:
            operands = ", ".join(map(show, op.inputs))
            yield f"{indent}{define(op.outputs)} = {op.name}({operands}) {op.params or ''}"
            for inner in op.regions:
                yield from lines(inner, indent + "    ")
        yield f"{indent}return {', '.join(map(show, region.outputs))}"

    return "\n".join(lines(region, ""))
