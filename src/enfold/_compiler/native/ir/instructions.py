"""What one instance does, as instructions on single elements. The last passes work on this form.

Control flow is nested, as in C. A name is used only in the block that defines it, or in a block
inside that; a value leaves a branch or a loop through a storage.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

Scalar: TypeAlias = str | int  # a name or a literal; an integer that is known stays a Python int
Typed: TypeAlias = tuple[str, Any]  # one of LLVM's types, and a scalar or a storage
Block: TypeAlias = list["Statement"]


@dataclasses.dataclass(eq=False)
class Storage:
    """Memory for `count` elements. A constant has its `data`, and an argument its `pointer`."""

    type: str
    count: int
    is_mutable: bool = True
    data: bytes | None = None
    pointer: str | None = None

    @property
    def is_local(self) -> bool:
        return self.data is None and self.pointer is None

    @property
    def size(self) -> int:
        return self.count * size_of(self.type)


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A function with at most one result."""

    name: str
    parameters: Sequence[Typed]
    body: Block
    result: Typed | None
    attributes: str


@dataclasses.dataclass(frozen=True, eq=False)
class Routine(Function):
    """A long function with an object file of its own, which several kernels can link.

    A call names a storage for each of `reads` and then of `writes`. The routine takes their
    addresses, free scratch space and, if it has several `lanes`, the mask of those that need it.
    """

    reads: Sequence[Storage]
    writes: Sequence[Storage]
    lanes: int = 1


class Instruction(NamedTuple):
    """One of LLVM's instructions, a call of "@name" or of a function, or an access to storage.

    Those are `address(storage, offset)`, `load(storage, offset)`, `store(storage, offset, x)` and
    `copy(target, source)`. An instruction with no result has no name.
    """

    name: str | None
    op: str | Function
    type: str
    args: Sequence[Typed]


class Loop(NamedTuple):
    """Run the block so many times, and at least once. `mean` guesses how many."""

    counter: str
    times: Scalar
    blocks: Sequence[Block]
    mean: float


class While(NamedTuple):
    """Run the first block, which defines the condition; while that holds, the second, and again."""

    condition: Typed
    blocks: Sequence[Block]


class Switch(NamedTuple):
    """Run the block that a Boolean or an integer names. `odds` guess how often each runs."""

    condition: Typed
    blocks: Sequence[Block]
    odds: Sequence[float]


Statement: TypeAlias = Instruction | Loop | While | Switch


@functools.cache
def size_of(type: str) -> int:
    """The bytes of one of LLVM's scalar or vector types."""
    if type[0] == "<":
        lanes, _, element = type[1:-1].split()
        return int(lanes) * size_of(element)
    return {"i1": 1, "half": 2, "float": 4, "double": 8, "ptr": 8}.get(type) or int(type[1:]) // 8


def instructions(block: Block) -> Iterator[Instruction]:
    """All instructions, those of inner blocks too."""
    for statement in block:
        if isinstance(statement, Instruction):
            yield statement
        else:
            for inner in statement.blocks:
                yield from instructions(inner)


def storages(instruction: Instruction) -> list[Storage]:
    """Those that an instruction touches. One that it writes comes first."""
    return [x for _, x in instruction.args if isinstance(x, Storage)]


def bodies(block: Block) -> list[Block]:
    """The block, and the body of each routine that it calls."""
    return [block, *(x.op.body for x in instructions(block) if isinstance(x.op, Routine))]


def tidy(block: list[Any], used: set[Any] | None = None) -> Block:
    """The block with its inner lists spliced in, and without the results that nothing uses."""
    used = set() if used is None else used
    kept: Block = []
    for statement in reversed(block):
        if isinstance(statement, Instruction):
            if statement.name is None or statement.name in used:
                used.update([x for _, x in statement.args])
                kept.append(statement)
        elif isinstance(statement, list):
            kept += reversed(tidy(statement, used)) if statement else ()
        else:
            used.add(statement.times if isinstance(statement, Loop) else statement.condition[1])
            blocks = [tidy(inner, used) for inner in reversed(statement.blocks)][::-1]
            if any(blocks):
                kept.append(statement._replace(blocks=blocks))
    return kept[::-1]


class Extents(NamedTuple):
    """By a block's `id` and a statement's place, the storages that start and end there."""

    starts: dict[tuple[int, int], list[Storage]]
    ends: dict[tuple[int, int], list[Storage]]


def extents(body: Block, outlives_loops: Callable[[Storage], bool] = lambda _: False) -> Extents:
    """For each storage, its first and last statement in the innermost block that has all its uses.

    A local storage is always written before it is read, so one that only a loop uses carries
    nothing from one round to the next. A storage that `outlives_loops` starts outside them.
    """
    totals = collections.Counter(x for each in instructions(body) for x in storages(each))
    found = Extents(collections.defaultdict(list), collections.defaultdict(list))

    def visit(block: Block, is_in_loop: bool) -> Iterator[tuple[Storage, int]]:
        """Yield the uses of each storage that starts outside the block."""
        uses: dict[Storage, list[int]] = {}  # how many, the first place and the last
        for i, statement in enumerate(block):
            if isinstance(statement, Instruction):
                counts = [(x, 1) for x in storages(statement)]
            else:
                repeats = is_in_loop or not isinstance(statement, Switch)
                counts = [x for inner in statement.blocks for x in visit(inner, repeats)]
            for storage, count in counts:
                before, first, _ = uses.get(storage, (0, i, i))
                uses[storage] = [before + count, first, i]
        for storage, (count, first, last) in uses.items():
            if count < totals[storage] or (is_in_loop and outlives_loops(storage)):
                yield storage, count
            else:
                found.starts[id(block), first].append(storage)
                found.ends[id(block), last].append(storage)

    list(visit(body, False))
    return Extents(dict(found.starts), dict(found.ends))
