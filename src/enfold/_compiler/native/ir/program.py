"""What one instance does, as operations on whole arrays. The first passes work on this form."""

import collections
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


class Value:
    """An array of one instance. That of a constant is `known`; keys are then 64-bit words."""

    __slots__ = ("dtype", "known", "shape", "size")

    def __init__(self, shape: Shape, dtype: Any, known: np.ndarray | None = None) -> None:
        self.shape, self.dtype, self.known, self.size = shape, dtype, known, math.prod(shape)

    def fresh(self) -> "Value":
        """Another value of this type."""
        return Value(self.shape, self.dtype)


def constant(x: Any, dtype: Any, shape: Shape = ()) -> Value:
    """The value whose elements are all `x`."""
    return Value(shape, np.dtype(dtype), np.broadcast_to(np.asarray(x, dtype), shape))


def unbroadcast(x: np.ndarray) -> np.ndarray:
    """The smallest view that `np.broadcast_to` makes this array of."""
    if all(x.strides):
        return x
    return x[(..., *(slice(None) if stride else slice(1) for stride in x.strides))]


class Op(NamedTuple):
    """One of JAX's primitives, or a branch or a loop with its regions.

    - `cond` takes a Boolean or an index, and gives the outputs of that region. One that `is_apart`
      has a single region, which is optimised by itself and becomes a routine.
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

    @functools.cached_property
    def work(self) -> int:
        """Roughly the instructions that it takes."""
        return sum(map(work, self.ops))


def prune(region: Region, wanted: Sequence[Value] | None = None) -> Region:
    """The region without the work that its outputs, or the `wanted` values, do not need."""
    needs: dict[Value, list[Value]] = collections.defaultdict(list)
    _list_needs(region, needs)
    outputs = list(region.outputs if wanted is None else wanted)
    needed, stack = set(outputs), outputs.copy()
    while stack:
        for x in needs.pop(stack.pop(), ()):
            if x not in needed:
                needed.add(x)
                stack.append(x)
    return Region(region.inputs, _needed_ops(region, needed), outputs)


def _list_needs(region: Region, needs: dict[Value, list[Value]]) -> None:
    """For each value, at any depth, list those without which it cannot be computed."""
    for op in region.ops:
        if not op.regions:
            for x in op.outputs:
                needs[x] += op.inputs
            continue
        for inner in op.regions:
            _list_needs(inner, needs)
        if op.name == "cond":
            for i, x in enumerate(op.outputs):
                needs[x] += [op.inputs[0], *(side.outputs[i] for side in op.regions)]
            continue
        (*conditions, body), carried = op.regions, op.params.get("num_carry", len(op.inputs))
        for x, result in zip(op.outputs, body.outputs, strict=True):
            needs[x] += [result, *(condition.outputs[0] for condition in conditions)]
        for x, start in zip(op.outputs[:carried], op.inputs, strict=False):
            needs[x].append(start)
        sources = op.outputs[:carried] + op.inputs[carried:]  # A carry that is read is a result.
        for inner in op.regions:
            for x, outer in zip(inner.inputs, sources, strict=True):
                needs[x].append(outer)


def _needed_ops(region: Region, needed: set[Value]) -> list[Op]:
    kept = (op for op in region.ops if not needed.isdisjoint(op.outputs))
    return [_narrow(op, needed) if op.regions else op for op in kept]


def _narrow(op: Op, needed: set[Value]) -> Op:
    """A branch or a loop with only the outputs, the carry and the rows that are needed."""

    def pick(values: Sequence[Value], places: Sequence[int]) -> list[Value]:
        return [values[i] for i in places]

    places = [i for i, x in enumerate(op.outputs) if x in needed]
    if op.name == "cond":
        regions = [Region([], _needed_ops(x, needed), pick(x.outputs, places)) for x in op.regions]
        return op._replace(outputs=pick(op.outputs, places), regions=regions)
    body, carried = op.regions[-1], op.params.get("num_carry", len(op.inputs))
    carry = [i for i in places if i < carried]
    inputs = carry + [i for i, x in enumerate(body.inputs) if i >= carried and x in needed]
    regions = [
        Region(
            pick(x.inputs, inputs),
            _needed_ops(x, needed),
            pick(x.outputs, places) if x is body else x.outputs,
        )
        for x in op.regions
    ]
    params = op.params | {"num_carry": len(carry)}
    return Op(op.name, pick(op.inputs, inputs), pick(op.outputs, places), params, regions)


def all_ops(region: Region) -> Iterator[Op]:
    """The operations, those of inner regions too."""
    for op in region.ops:
        yield op
        for inner in op.regions:
            yield from all_ops(inner)


def is_separate(op: Op) -> bool:
    """Whether the operation holds a reset, which may run or be compiled without its step."""
    return "is_reset" in op.params or "is_apart" in op.params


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
        each = [region.work for region in op.regions]
        return max(each) if op.name == "cond" else rounds(op) * (sum(each) + 1)
    if op.name.startswith(("scatter", "dynamic_update")):
        return op.inputs[2 if op.name[0] == "s" else 1].size
    if op.name.startswith("enfold_"):  # a product, a factorisation or a solve
        return op.inputs[0].size * op.outputs[0].shape[-1]
    if op.name == "put":
        return 1
    if op.name in (*RESHAPES, "slice", "transpose", "undefined"):
        return 0
    size = op.inputs[0].size if op.name.startswith("reduce") else op.outputs[0].size
    return size * (100 if op.name in ("random_bits", "random_split", "random_fold_in") else 1)


def describe(region: Region) -> str:
    """The region as text. Regions with the same text do the same."""
    names: dict[Value, str] = {}
    lines: list[str] = []

    @functools.cache
    def typed(dtype: Any, shape: Shape) -> str:
        return f"{dtype}{list(shape)}"

    def define(x: Value) -> str:
        return f"{names.setdefault(x, f'v{len(names)}')}:{typed(x.dtype, x.shape)}"

    @functools.cache
    def known(x: Value) -> str:
        assert x.known is not None
        data = unbroadcast(x.known)
        digest = hashlib.sha256(data.tobytes()).hexdigest()[:24]
        return f"{data.flat[:4].tolist()}:{typed(x.dtype, x.shape)}#{digest}{list(data.shape)}"

    def show(values: Sequence[Value]) -> str:
        return ", ".join([names[x] if x.known is None else known(x) for x in values])

    def write(region: Region, indent: str) -> None:
        lines.append(f"{indent}given {', '.join(map(define, region.inputs))}")
        for op in region.ops:
            results = ", ".join(map(define, op.outputs))
            lines.append(f"{indent}{results} = {op.name}({show(op.inputs)}) {op.params or ''}")
            for inner in op.regions:
                write(inner, indent + "    ")
        lines.append(f"{indent}return {show(region.outputs)}")

    write(region, "")
    return "\n".join(lines)
