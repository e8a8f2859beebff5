"""Writing a region as code: its operations in order, with real branches and loops."""

import collections
from collections.abc import Sequence

from enfold._compiler.native import elements, indexing
from enfold._compiler.native.arrays import Array, Buffer, Cells, Constant, tabulate
from enfold._compiler.native.code import Scalar, refusal
from enfold._compiler.native.memory import Memory
from enfold._compiler.native.program import Op, Region, Value
from enfold._compiler.native.scalars import kind_of

_RULES = elements.RULES | indexing.RULES


def emit(memory: Memory, region: Region, args: Sequence[Array]) -> list[Array]:
    """Write the region's code. It may overwrite an argument that no frame holds."""
    uses = collections.Counter([*(x for op in region.ops for x in op.inputs), *region.outputs])
    frame: dict[Value, Array] = {}

    def define(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        frame.update((x, array) for x, array in zip(values, arrays, strict=True) if uses[x])
        for value in values:
            if uses[value] > 1:
                frame[value] = memory.settle(frame[value])

    def take(value: Value) -> Array:
        if value.known is not None:
            return Constant(memory.code, value.known, kind_of(value.dtype))
        uses[value] -= 1
        return frame[value] if uses[value] else frame.pop(value)

    with memory.holding(frame):
        define(region.inputs, args)
        for op in region.ops:
            operands = list(map(take, op.inputs))
            with memory.operation(operands):
                define(op.outputs, _apply(memory, op, operands))
        results = list(map(take, region.outputs))
    memory.reserve(results)
    return results


def _apply(memory: Memory, op: Op, args: list[Array]) -> Sequence[Array]:
    if op.name in _CONTROL:
        return _CONTROL[op.name](memory, op, args)
    if op.name not in _RULES:
        raise refusal(f"the operation {op.name}")
    (result,) = op.outputs
    if not result.size:
        return [Cells(memory.code, result.shape, kind_of(result.dtype), [])]
    return [_RULES[op.name](memory, op, *args)]


def _cond(memory: Memory, op: Op, args: list[Array]) -> Sequence[Array]:
    """A result stays where some branch leaves it, so one that changes nothing copies nothing."""
    code, (index, *operands) = memory.code, args
    end, *labels = (code.name() for _ in range(len(op.regions) + 1))
    cases = " ".join(f"i32 {i}, label %{label}" for i, label in enumerate(labels[:-1]))
    code.do(f"switch i32 {index.at([])}, label %{labels[-1]} [{cases}]")
    branches = []
    for label, region in zip(labels, op.regions, strict=True):
        code.do(f"{label}:")
        branches.append((emit(memory, region, operands), code.slot()))
        code.do(f"br label %{end}")
    code.do(f"{end}:")

    given = {storage for operand in operands for storage in operand.storages}
    targets: list[Buffer] = []
    for options in zip(*(results for results, _ in branches), strict=True):
        spent = [x for x in options if isinstance(x, Buffer) and memory.is_spent(x, targets)]
        spent.sort(key=lambda x: x.storage not in given)
        targets.append(spent[0] if spent else memory.allocate(options[0].shape, options[0].kind))
    for results, slot in branches:
        with code.writing(slot):
            memory.assign(targets, results)
    return targets


def _carry(memory: Memory, starts: list[Array], fixed: list[Array]) -> list[Buffer]:
    """The buffers that a loop updates in place."""
    buffers: list[Buffer] = []
    for i, start in enumerate(starts):
        buffers.append(memory.writable(start, [*fixed, *starts[i + 1 :]]))
    return buffers


def _while(memory: Memory, op: Op, args: list[Array]) -> Sequence[Array]:
    code, (condition, body) = memory.code, op.regions
    split, count = op.params["cond_nconsts"], op.params["cond_nconsts"] + op.params["body_nconsts"]
    fixed = list(map(memory.settle, args[:count]))
    carry = _carry(memory, args[count:], fixed)
    head, again, end = code.name(), code.name(), code.name()
    with memory.holding(dict(enumerate(fixed))):
        code.do(f"br label %{head}", f"{head}:")
        with memory.holding(dict(enumerate(carry))):
            (goes_on,) = emit(memory, condition, [*fixed[:split], *carry])
        code.do(f"br i1 {goes_on.at([])}, label %{again}, label %{end}", f"{again}:")
        memory.assign(carry, emit(memory, body, [*fixed[split:], *carry]))
        code.do(f"br label %{head}", f"{end}:")
    return carry


def _scan(memory: Memory, op: Op, args: list[Array]) -> Sequence[Array]:
    code, length = memory.code, op.params["length"]
    first, carried = op.params["num_consts"], op.params["num_carry"]
    consts, rows = list(map(memory.settle, args[:first])), args[first + carried :]
    carry = _carry(memory, args[first : first + carried], consts + rows)
    stacks = [memory.allocate(x.shape, kind_of(x.dtype)) for x in op.outputs[carried:]]
    if not length:
        return carry + stacks
    with memory.holding(dict(enumerate(consts + rows))), code.loop(length) as count:
        i = code.add(code.scale(count, -1), length - 1) if op.params["reverse"] else count
        results = emit(memory, op.regions[0], [*consts, *carry, *(_row(x, i) for x in rows)])
        for stack, result in zip(stacks, results[carried:], strict=True):
            row = indexing.reshape(memory, result, (1, *result.shape))
            indexing.put_window(stack, [i, *(0 for _ in result.shape)], row)
        memory.assign(carry, results[:carried])
    return carry + stacks


def _row(x: Array, i: Scalar) -> Array:
    return tabulate(x.code, x.shape[1:], x.kind, lambda index: x.at([i, *index]), [x])


_CONTROL = {"cond": _cond, "while": _while, "scan": _scan}
