"""Estimates, from the code alone, of the time and the space that a kernel takes."""

import itertools

from enfold._compiler.native.codegen.batch import Part
from enfold._compiler.native.ir.code import SMALL
from enfold._compiler.native.ir.instructions import (
    Block,
    Function,
    Instruction,
    Loop,
    Storage,
    Switch,
    bodies,
    instructions,
    size_of,
    storages,
)

_ROUNDS = 4  # of a while loop, whose count is unknown
_LIBRARY_CALL = 40
_FIRST_CACHE, _BYTES_A_STEP = 2**15, 16  # The second cache gives so many in an instruction's time.


def largest_array(part: Part) -> int:
    """The elements of the largest storage of which each instance has its own."""
    own = {x.row for x in part.arguments if x.repeats}
    used = {
        x for body in bodies(part.function.body) for i in instructions(body) for x in storages(i)
    }
    return max((x.count for x in used if x in own or x.is_local), default=0)


def stack_of(block: Block) -> int:
    """The most bytes that values and small storages need at one time, if none is in a register."""
    return sum(map(_stack_of, bodies(block)))


def _stack_of(block: Block) -> int:
    ordered = list(instructions(block))
    changes, ends = [0] * (len(ordered) + 1), {}
    starts: dict[object, tuple[int, int]] = {}
    for i, (name, _, type, args) in enumerate(ordered):
        if name is not None:
            starts[name] = i, size_of(type)
        for _, x in args:
            ends[x] = i
            if isinstance(x, Storage) and x.is_local and x.count <= SMALL:
                starts.setdefault(x, (i, x.size))
    for x, (start, size) in starts.items():
        changes[start] += size
        changes[ends.get(x, start) + 1] -= size
    return max(itertools.accumulate(changes))


def time_of(block: Block, register: int) -> float:
    """A block's time, in simple instructions, with vector registers of so many bytes."""
    return _Clock(register).block(block)


class _Clock:
    def __init__(self, register: int) -> None:
        self.register = register
        self.functions: dict[str, float] = {}

    def block(self, block: Block) -> float:
        total = 0.0
        for statement in block:
            if isinstance(statement, Instruction):
                total += self.instruction(statement)
                continue
            times = list(map(self.block, statement.blocks))
            if isinstance(statement, Switch):
                total += 2 + sum(x * odds for x, odds in zip(times, statement.odds, strict=True))
            elif isinstance(statement, Loop):
                times[0] += _waiting(statement.blocks[0])
                is_vector = statement.mean >= 8 and all(map(_vectorises, statement.blocks[0]))
                total += statement.mean * (times[0] + 1) / (self.register / 8 if is_vector else 1)
            else:
                total += _ROUNDS * sum(times)
        return total

    def instruction(self, instruction: Instruction) -> float:
        _, op, type, args = instruction
        if isinstance(op, Function):
            if op.name not in self.functions:
                self.functions[op.name] = self.block(op.body)
            return self.functions[op.name]
        if op == "copy":
            return args[0][1].size / self.register
        is_splat = op == "shufflevector" and args[-1][1] == "zeroinitializer"
        if is_splat or op in ("bitcast", "add nsw", "mul nsw", "insertelement"):
            return 0
        if op[0] == "@" and not op.startswith("@llvm"):
            return _LIBRARY_CALL
        size = size_of(args[-1][0] if type == "void" else type)
        if op.startswith("@llvm.masked") or (op in ("sdiv", "udiv", "srem", "urem") and size > 8):
            return self.register / 2
        return -(-size // self.register)


def _waiting(block: Block) -> float:
    """How long a round of a tile's loop waits for operands that are not in the first cache."""
    own = [x for x in block if isinstance(x, Instruction)]
    if sum(x.op in ("fadd reassoc contract", "fsub reassoc contract") for x in own) < 2:
        return 0
    far = (x for x in own if x.op == "load" and x.args[0][1].size > _FIRST_CACHE)
    return sum(size_of(x.type) for x in far) / _BYTES_A_STEP


def _vectorises(statement: object) -> bool:
    """Whether LLVM can run a loop with this statement in the lanes of a vector."""
    if not isinstance(statement, Instruction) or statement.type[0] == "<":
        return False
    if isinstance(statement.op, Function):
        return "alwaysinline" in statement.op.attributes
    return statement.op[0] != "@" or statement.op.startswith("@llvm")
