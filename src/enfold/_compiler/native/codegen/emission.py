"""From a region to instructions: its operations in order, with real branches and loops."""

import collections
import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from enfold._compiler.native.codegen import elements, factors, indexing, products
from enfold._compiler.native.codegen.arrays import Array, Buffer, Cells, Constant, Undefined
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.printing import pointers_to
from enfold._compiler.native.codegen.scalars import kind_of
from enfold._compiler.native.ir.code import Code, refusal
from enfold._compiler.native.ir.instructions import Routine, Scalar, Switch, While, tidy
from enfold._compiler.native.ir.program import Op, Region, Value, describe, unbroadcast
from enfold._compiler.native.passes.folding import fold
from enfold._compiler.native.passes.unrolling import usual_limit

Outer: TypeAlias = Mapping[Value, Array]

_RULES = elements.RULES | indexing.RULES | factors.RULES | {"enfold_matmul": products.multiply}
_DEEPEST = 24  # A read goes down a formula by recursion, so a deeper one is stored.
_LARGEST = 2**26  # elements; in 16 lanes, a position must fit in a 32-bit integer
_RESETS = 0.05  # a guess at the share of steps that end an episode


def check_supported(region: Region) -> None:
    """Refuse an operation, a dtype or a size that has no rule."""
    for value in (*region.inputs, *(x for op in region.ops for x in op.outputs), *region.outputs):
        if value.size > _LARGEST:
            raise refusal(f"an array of more than {_LARGEST:,} elements in one instance")
    for op in region.ops:
        if op.name not in _RULES and op.name not in _CONTROL:
            raise refusal(f"the operation {op.name}")
        for inner in op.regions:
            check_supported(inner)
    for op in region.ops:
        for value in op.inputs + op.outputs:
            kind_of(value.dtype)


def emit(memory: Memory, region: Region, args: Sequence[Array], outer: Outer) -> list[Array]:
    """Write the region's code. It may overwrite any argument or outer value that is not held."""
    uses = collections.Counter([*(x for op in region.ops for x in op.reads), *region.outputs])
    frame: dict[Value, Array] = {}

    def define(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            if uses[value]:
                array = memory.fixed(array) if array.depth > _DEEPEST else array
                frame[value] = memory.cheap_to_read(array) if uses[value] > 1 else array
                memory.hold(frame[value])

    def take(value: Value) -> Array:
        if value.known is not None:
            known = Constant(memory.code, unbroadcast(value.known), kind_of(value.dtype))
            return indexing.broadcast(memory, known, value.shape, range(len(value.shape)))
        uses[value] -= 1
        if uses[value]:
            return frame[value]
        memory.release(frame[value])
        return frame.pop(value)

    define(region.inputs + region.free, [*args, *(outer[x] for x in region.free)])
    for op in region.ops:
        reads = op.reads
        operands, count = list(map(take, reads)), len(op.inputs)
        if op.regions:
            inner = dict(zip(reads[count:], operands[count:], strict=True))
            define(op.outputs, _CONTROL[op.name](memory, op, operands[:count], inner))
        else:
            define(op.outputs, [_apply(memory, op, operands)])
    return list(map(take, region.outputs))


def _apply(memory: Memory, op: Op, args: list[Array]) -> Array:
    shape, kind = op.outputs[0].shape, kind_of(op.outputs[0].dtype)
    if not op.outputs[0].size:
        return Cells(memory.code, shape, kind, [])
    if op.name == "undefined":
        return Undefined(memory.code, shape, kind)
    return _RULES[op.name](memory, op, *args)


def _cond(memory: Memory, op: Op, args: list[Array], outer: Outer) -> Sequence[Array]:
    """A result stays where some branch leaves it, so one that changes nothing copies nothing."""
    code, count = memory.code, len(op.regions)
    if count == 1:
        return _call(memory, op.regions[0], outer)
    index, blocks, branches = (args[0].kind.register, args[0].at_position(0)), [], []
    for region in op.regions:
        with code.inner() as block:
            branches.append(emit(memory, region, [], outer))
            blocks.append(block)
    odds = [1 - _RESETS, _RESETS] if op.params.get("is_reset") else [1 / count] * count
    code.block.append(Switch(index, blocks, odds))

    given = {storage for operand in outer.values() for storage in operand.storages}
    targets: list[Buffer] = []
    for options in zip(*branches, strict=True):
        free = [x for x in options if isinstance(x, Buffer) and memory.may_overwrite(x, targets)]
        free.sort(key=lambda x: x.storage not in given)
        targets.append(free[0] if free else memory.allocate(options[0].shape, options[0].kind))
    for results, block in zip(branches, blocks, strict=True):
        with code.writing(block):
            memory.assign(targets, results)
    return targets


@dataclasses.dataclass(frozen=True)
class _Body:
    """A region that reads nothing from outside. It compares by its text."""

    text: str
    region: Region = dataclasses.field(compare=False)


def _call(memory: Memory, region: Region, outer: Outer) -> Sequence[Array]:
    """A routine writes its results in all lanes, so their storages serve nothing else."""
    closed = fold(Region(region.free, region.ops, region.outputs))  # Some callers have, some not.
    routine = _routine(_Body(describe(closed), closed), memory.code.register)
    args = [
        x if isinstance(x, Buffer) else memory.copy(x) for x in map(outer.__getitem__, region.free)
    ]
    results = [memory.allocate(x.shape, kind_of(x.dtype)) for x in region.outputs]
    for x in results:
        x.storage.is_mutable = False
    memory.code.do(routine, *(("ptr", x.storage) for x in args + results))
    return results


@functools.lru_cache(maxsize=2)
def _routine(body: _Body, register: int) -> Routine:
    region, count = body.region, len(body.region.inputs)
    memory = Memory(code := Code(register=register, limit=usual_limit(region)))
    rows = [memory.allocate(x.shape, kind_of(x.dtype)) for x in region.inputs + region.outputs]
    for i, x in enumerate(rows):
        x.storage.pointer, x.storage.is_mutable = f"%row{i}", i >= count
    memory.assign(rows[count:], emit(memory, region, rows[:count], {}))
    own = [x.storage for x in rows]
    name = f"routine.{hashlib.sha256(body.text.encode()).hexdigest()[:16]}.{register}"
    return Routine(name, pointers_to(own), tidy(code.block), None, "", own[:count], own[count:])


def _carry(memory: Memory, starts: list[Array], fixed: list[Array]) -> list[Buffer]:
    """The buffers that a loop updates in place."""
    return [memory.writable(x, [*fixed, *starts[i + 1 :]]) for i, x in enumerate(starts)]


def _while(memory: Memory, op: Op, args: list[Array], outer: Outer) -> Sequence[Array]:
    code, (condition, body) = memory.code, op.regions
    outer = {value: memory.cheap_to_read(array) for value, array in outer.items()}
    carry = _carry(memory, args, list(outer.values()))
    with memory.holding(list(outer.values())):
        with code.inner() as head, memory.holding(carry):
            goes_on = emit(memory, condition, carry, outer)[0].at([])
        with code.inner() as block:
            memory.assign(carry, emit(memory, body, carry, outer))
    code.block.append(While(("i1", goes_on), (head, block)))
    return carry


def _scan(memory: Memory, op: Op, args: list[Array], outer: Outer) -> Sequence[Array]:
    code, length, carried = memory.code, op.params["length"], op.params["num_carry"]
    outer = {value: memory.cheap_to_read(array) for value, array in outer.items()}
    rows, fixed = args[carried:], [*outer.values(), *args[carried:]]
    carry = _carry(memory, args[:carried], fixed)
    stacks = [memory.allocate(x.shape, kind_of(x.dtype)) for x in op.outputs[carried:]]
    if not length:
        return carry + stacks
    outer_limit = code.limit
    if not code.register:  # One instance at a time, loops over elements run in vectors.
        code.limit = op.params.get("limit", code.limit)
    with memory.holding(fixed), code.loop(length) as count:
        i = code.subtract(length - 1, count) if op.params["reverse"] else count
        results = emit(memory, op.regions[0], [*carry, *(_row(x, i) for x in rows)], outer)
        for stack, result in zip(stacks, results[carried:], strict=True):
            row = indexing.reshape(memory, result, (1, *result.shape))
            indexing.put_window(stack, [i, *(0 for _ in result.shape)], row)
        memory.assign(carry, results[:carried])
    code.limit = outer_limit
    return carry + stacks


def _row(x: Array, i: Scalar) -> Array:
    return x.view(x.shape[1:], lambda index: [i, *index])


_CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
