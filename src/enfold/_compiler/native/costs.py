"""Estimates of the time that instructions take, in simple instructions, from the code alone."""

from enfold._compiler.native.instructions import Block, Function, Instruction, Loop, Switch, size_of

_ROUNDS = 4  # of a while loop, whose count is unknown
_LIBRARY_CALL = 40


def time_of(block: Block, register: int) -> float:
    """The time of a block on a processor whose vector registers have so many bytes."""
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
                is_vector = statement.count >= 8 and all(map(_vectorises, statement.blocks[0]))
                total += statement.count * (times[0] + 1) / (self.register / 8 if is_vector else 1)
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
        if op in ("bitcast", "add nsw", "mul nsw", "insertelement"):
            return 0
        if op[0] == "@" and not op.startswith("@llvm"):
            return _LIBRARY_CALL
        size = size_of(args[-1][0] if type == "void" else type)
        if op.startswith("@llvm.masked") or (op in ("sdiv", "udiv", "srem", "urem") and size > 8):
            return self.register / 2
        return -(-size // self.register)


def _vectorises(statement: object) -> bool:
    """Whether LLVM can run a loop with this statement in the lanes of a vector."""
    if not isinstance(statement, Instruction) or statement.type[0] == "<":
        return False
    if isinstance(statement.op, Function):
        return "alwaysinline" in statement.op.attributes
    return statement.op[0] != "@" or statement.op.startswith("@llvm")
