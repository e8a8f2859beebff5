"""The pass `branch`: skip the work that a select throws away.

JAX code computes a rare event on every step and then selects, since a branch gains nothing under
`vmap`. This pass finds the operations that matter only when some flag is true, or false, and moves
them into a `cond` on that flag, with the selects that read them. It keeps every result bit for bit.

A *flag* is a scalar Boolean. A *choice* is an operation that reads some operands only for one value
of a flag: a select, an `and`, an `or`, a `put` or a `cond`. A *fact* says that a flag has a value.
Each fact has a bit, so a set of them is an integer. The *guard* of an operation is the facts that
hold whenever its result matters.
"""

import collections
import functools
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from enfold._compiler.native.ir.code import SMALL
from enfold._compiler.native.ir.program import WRITES, Op, Region, Value, constant, work
from enfold._compiler.native.passes.folding import fold

_WORTH = 100  # the least work for which a branch, which may be mispredicted, pays
_REPEATS = 4  # the most branches that each compute an array for themselves
_DEEPEST = 16  # Each level looks at its operations again.

_Reader: TypeAlias = tuple[int, int | None]


def branch(region: Region, depth: int = 0) -> Region:
    """The region with branches around the work that is not always needed."""
    if depth > _DEEPEST:
        return region
    plan, ops = _Plan(region), []
    needed = set(region.outputs)
    for flag, members in plan.groups_from_the_end():
        group = [region.ops[i] for i in members]
        if flag is not None and plan.pays(members):
            group = [plan.as_cond(flag, members, needed)]
        needed.update(x for op in group for x in op.reads)
        ops += reversed(group)
    ops = [
        op._replace(regions=[branch(x, depth + 1) for x in op.regions]) if op.regions else op
        for op in _repeat_in_branches(ops, region.outputs)
    ]
    return Region(region.inputs, ops[::-1], region.outputs)


def _repeat_in_branches(from_the_end: list[Op], outputs: list[Value]) -> list[Op]:
    """Where only a few branches read a large array that is simple to compute, each computes it."""
    # A reader is an operation's place, and for a `cond` the number of one of its sides.
    readers: dict[Value, set[_Reader]] = collections.defaultdict(set)
    readers.update((x, {(-1, None)}) for x in outputs)
    firsts: dict[_Reader, list[Op]] = collections.defaultdict(list)
    ops: list[Op] = []

    def may_repeat(op: Op) -> bool:
        result, *others = op.outputs
        if result.size <= SMALL or others or op.regions or op.name.startswith(WRITES):
            return False
        sides = collections.Counter(i for i, _ in readers[result])
        return (
            work(op) <= 4 * result.size
            and len(sides) <= _REPEATS
            and all(side is not None for _, side in readers[result])
            and all(count < len(ops[i].regions) for i, count in sides.items())
        )

    for op in from_the_end:
        if may_repeat(op):
            for reader in readers[op.outputs[0]]:
                firsts[reader].append(op)
            for x in op.inputs:
                readers[x] |= readers[op.outputs[0]]
            continue
        for x in op.inputs if op.name == "cond" else op.reads:
            readers[x].add((len(ops), None))
        for side, region in enumerate(op.regions if op.name == "cond" else ()):
            for x in region.free:
                readers[x].add((len(ops), side))
        ops.append(op)
    for i in {i for i, _ in firsts}:
        sides = enumerate(ops[i].regions)
        regions = [Region([], firsts[i, n][::-1] + x.ops, x.outputs) for n, x in sides]
        ops[i] = ops[i]._replace(regions=regions)
    return ops


class _Choice(NamedTuple):
    flag: Value
    reads: Sequence[Sequence[Value]]  # only if the flag is false, and only if it is true


def _is_flag(x: Value) -> bool:
    return not x.shape and x.dtype == bool and x.known is None


def _bits(facts: int) -> np.ndarray:
    """From the highest down. A chain of flags has as many facts as links, so this is no loop."""
    data = np.frombuffer(facts.to_bytes(facts.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(data, bitorder="little").view(bool))[::-1]


def _may_not_end(op: Op) -> bool:
    return op.name == "while" or any(_may_not_end(x) for inner in op.regions for x in inner.ops)


class _Plan:
    """Which operations of a region go into a branch on which flag.

    Attributes:
        flags: The flag of bits `2 * i`, which says that it is false, and `2 * i + 1`.
        implied: For each flag, all that follows if it is false, and if it is true.
        owners: For an operation, the fact under which it will run.
        joins: For a choice with no owner, a fact about the flag whose branch will hold it.
    """

    def __init__(self, region: Region) -> None:
        self.region, self.reads = region, [op.reads for op in region.ops]
        self.work = list(map(work, region.ops))
        self.flags: list[Value] = []
        self.first_bits: dict[Value, int] = {}
        self.implied: dict[Value, list[int]] = {}
        self.choices: dict[int, _Choice] = {}
        self.owners: dict[int, int] = {}
        self.joins: dict[int, int] = {}
        self.find_choices()
        if self.choices:
            self.assign()

    def facts(self, flag: Value) -> list[int]:
        if flag not in self.implied:
            first = self.first_bits[flag] = 2 * len(self.flags)
            self.implied[flag] = [1 << first, 2 << first]
            self.flags.append(flag)
        return self.implied[flag]

    def find_choices(self) -> None:
        uses = collections.Counter([*(x for xs in self.reads for x in xs), *self.region.outputs])
        spared: dict[Value, float] = collections.defaultdict(float)  # each reader's share of work
        for i, op in enumerate(self.region.ops):
            total = self.work[i] + sum(spared[x] for x in self.reads[i])
            spared.update((x, total / len(op.outputs) / max(uses[x], 1)) for x in op.outputs)
            flags = sorted(filter(_is_flag, op.inputs), key=spared.__getitem__)
            if op.name in ("select_n", "cond") and _is_flag(op.inputs[0]):
                sides = [x.free for x in op.regions] or [[x] for x in op.inputs[1:]]
                self.choices[i] = _Choice(op.inputs[0], sides)
            elif op.name == "put" and _is_flag(op.inputs[1]):
                self.choices[i] = _Choice(
                    op.inputs[1], [op.inputs[:1], op.inputs[:1] + op.inputs[2:]]
                )
            elif op.name in ("and", "or") and flags:
                other = op.inputs[op.inputs[0] is flags[0]]
                self.choices[i] = _Choice(flags[0], [[], [other]][:: 1 if op.name == "and" else -1])
            if op.name in ("and", "or", "not") and _is_flag(op.outputs[0]):
                for false, true in list(map(self.facts, flags)):
                    follows = {"and": (0, true), "or": (false, 0), "not": (true, false)}[op.name]
                    own = self.facts(op.outputs[0])
                    own[:] = own[0] | follows[0], own[1] | follows[1]

    def guards(self, passed_on: Callable[[int, int], int]) -> dict[Value, int]:
        """Each value's guard. Operation `i` hands `passed_on(i, guard)` to what it reads."""
        guards = dict.fromkeys(self.region.outputs, 0)
        for i, op in reversed(list(enumerate(self.region.ops))):
            guard = -1
            for x in op.outputs:
                guard &= guards.get(x, -1)
            guard = passed_on(i, max(guard, 0))
            reads = [(x, guard) for x in self.reads[i]]
            if choice := self.choices.get(i):
                sides = zip(choice.reads, self.facts(choice.flag), strict=True)
                reads = [(choice.flag, guard), *((x, guard | own) for xs, own in sides for x in xs)]
            for x, facts in reads:
                guards[x] = guards.get(x, -1) & facts
        return guards

    def assign(self) -> None:
        """Give each operation to the fact that spares most. Its others wait for the next level.

        An operation passes on only the fact that it gets. So it never runs on an operand that was
        skipped, with which a loop might not end.
        """
        by_guard: collections.Counter[int] = collections.Counter()

        def count(i: int, guard: int) -> int:
            by_guard[guard] += self.work[i]
            if i in self.choices:
                by_guard[guard | self.facts(self.choices[i].flag)[1]] += self.saved_by(i)
            return guard

        guards, gains = self.guards(count), np.zeros(2 * len(self.flags))
        for guard, total in by_guard.items():
            gains[_bits(guard)] += float(total)
        known = (bit for bit in range(len(gains)) if not guards.get(self.flags[bit // 2]))
        if not (usable := sum(1 << bit for bit in known if gains[bit] >= _WORTH)):
            return
        wanted: collections.Counter[Value] = collections.Counter()  # the facts of its readers

        @functools.cache
        def best(facts: int) -> int:
            bits = _bits(facts)
            return int(bits[gains[bits].argmax()])

        def give(i: int, guard: int) -> int:
            op, passed = self.region.ops[i], 0
            if facts := guard & usable:
                facts = facts & wanted[op.outputs[0]] or facts
                bit = self.owners[i] = best(facts)
                passed = self.implied[self.flags[bit // 2]][bit % 2]
            elif choice := self.choices.get(i):
                false, true = self.facts(choice.flag)
                own = 3 << self.first_bits[choice.flag] if op.regions else -1
                if not (facts := (false | true) & own & usable):
                    return 0
                bit = self.joins[i] = best(facts)
            else:
                return 0
            for x in self.reads[i]:
                wanted[x] |= 3 << bit // 2 * 2
            return passed

        self.guards(give)

    def saved_by(self, choice: int) -> int:
        """A branch picks a large array without reading it."""
        op = self.region.ops[choice]
        return _WORTH if op.regions else self.work[choice] * (op.outputs[0].size > SMALL)

    def pays(self, members: list[int]) -> bool:
        gain = sum(self.work[i] if i in self.owners else self.saved_by(i) for i in members)
        return gain >= _WORTH or any(_may_not_end(self.region.ops[i]) for i in members)

    def groups_from_the_end(self) -> Iterator[tuple[Value | None, list[int]]]:
        """Operations with the same flag come together, as far as their order allows."""
        ops = self.region.ops
        flags = {i: self.flags[bit // 2] for i, bit in (self.owners | self.joins).items()}
        makers = {x: i for i, op in enumerate(ops) for x in op.outputs}
        sources = [
            {makers[x] for x in (*reads, flags.get(i)) if x in makers}
            for i, reads in enumerate(self.reads)
        ]
        readers = collections.Counter(i for own in sources for i in own)
        # Heaps of the operations whose readers are all placed, negated: all, and by their flag.
        latest: list[int] = []
        ready: dict[Value | None, list[int]] = collections.defaultdict(list)

        def offer(i: int) -> None:
            heapq.heappush(latest, -i)
            heapq.heappush(ready[flags.get(i)], -i)

        for i in range(len(ops)):
            if not readers[i]:
                offer(i)
        while latest:
            last = heapq.heappop(latest)
            own = ready[flag := flags.get(-last)]
            members: list[int] = []
            while own and (own[0] == last or (members and flag is not None)):
                members.append(i := -heapq.heappop(own))
                for source in sources[i]:
                    readers[source] -= 1
                    if not readers[source]:
                        offer(source)
            if members:
                yield flag, sorted(members)

    def as_cond(self, flag: Value, members: list[int], needed: set[Value]) -> Op:
        ops = self.region.ops
        outputs = [x for i in members for x in ops[i].outputs if x in needed]
        first, sides = self.first_bits[flag], []
        for value in (False, True):
            opposite, body = first + (not value), []
            given = {flag: constant(value, bool)}
            for i in members:
                if self.owners.get(i) == opposite:
                    body += [Op("undefined", [], [x], {}) for x in ops[i].outputs]
                    continue
                body.append(ops[i])
                if choice := self.choices.get(i):
                    for other, follows in enumerate(self.implied[choice.flag]):
                        if follows >> opposite & 1:
                            given.setdefault(choice.flag, constant(not other, bool))
            sides.append(fold(Region([], body, outputs), given))
        is_reset = any(ops[i].params.get("is_reset") for i in members if i in self.joins)
        return Op("cond", [flag], outputs, {"is_reset": True} if is_reset else {}, sides)
