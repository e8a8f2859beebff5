"""The passes in their order: from a region to LLVM's text."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from enfold._compiler.native.arrays import Buffer
from enfold._compiler.native.batch import Argument, write_batch
from enfold._compiler.native.branching import branch
from enfold._compiler.native.code import Code
from enfold._compiler.native.costs import time_of
from enfold._compiler.native.emission import check_supported, emit
from enfold._compiler.native.folding import fold
from enfold._compiler.native.instructions import Function, Storage
from enfold._compiler.native.lanes import widen
from enfold._compiler.native.memory import Memory
from enfold._compiler.native.options import Options
from enfold._compiler.native.printing import ALIGNMENT
from enfold._compiler.native.program import Region, Value, describe
from enfold._compiler.native.scalars import kind_of
from enfold._compiler.native.updating import update

_PASSES: dict[str, Callable[[Region], Region]] = {"fold": fold, "update": update, "branch": branch}


class Source(NamedTuple):
    """LLVM's text of a kernel, its bytes of scratch space, and the instances it runs at a time."""

    text: str
    scratch: int
    lanes: int


def write_source(
    region: Region,
    repeats: Sequence[int],
    reused: dict[int, int],
    width: int,
    options: Options,
    name: str,
) -> Source:
    """The source for a processor with `width` lanes. `compile_kernel` tells of the rest."""

    def dump(stage: str, text: Callable[[], str]) -> None:
        if options.dump is not None:
            Path(options.dump).mkdir(parents=True, exist_ok=True)
            Path(options.dump, f"{name}.{stage}").write_text(text(), "utf-8")

    dump("0-flatten.txt", partial(describe, region))
    check_supported(region)
    for number, (stage, apply) in enumerate(_PASSES.items(), 1):
        if stage not in options.without:
            region = apply(region)
            dump(f"{number}-{stage}.txt", partial(describe, region))
    instance, arguments = _write_instance(region, repeats, reused)
    dump("4-emit.ll", lambda: write_batch(instance, arguments, 1)[0])

    lanes = 1 if "lanes" in options.without else options.lanes or width
    if lanes > 1:
        used = {*(x for op in region.ops for x in op.reads), *region.outputs}
        rows = {x.row: x.place for x in arguments if x.repeats}
        read = {x for x, i in rows.items() if i < len(repeats) and region.inputs[i] in used}
        wide = widen(instance, lanes, rows, read)
        times = [time_of(x.body, 4 * width) for x in (instance, wide)]
        if options.lanes or times[1] < 0.8 * lanes * times[0]:
            instance, arguments = wide, [x._replace(repeats=min(x.repeats, 1)) for x in arguments]
            dump("5-lanes.ll", lambda: write_batch(instance, arguments, lanes)[0])
        else:
            lanes = 1
    return Source(*write_batch(instance, arguments, lanes), lanes)


def _write_instance(
    region: Region, repeats: Sequence[int], reused: dict[int, int]
) -> tuple[Function, list[Argument]]:
    code, arguments = Code(), []

    def row(value: Value, place: int, repeats: int, is_mutable: bool) -> Buffer:
        kind = kind_of(value.dtype)
        storage = Storage(kind.stored, value.size, is_mutable, pointer=f"%row{place}")
        arguments.append(Argument(storage, place, repeats))
        return Buffer(code, value.shape, kind, storage)

    inputs = [row(x, i, repeats[i], i in reused) for i, x in enumerate(region.inputs)]
    over = {result: inputs[operand] for operand, result in reused.items()}
    outputs = [
        over.get(i) or row(x, len(inputs) + i, 1, True) for i, x in enumerate(region.outputs)
    ]
    memory = Memory(code)
    memory.assign(outputs, emit(memory, region, inputs, {}))
    parameters = [("ptr noalias", x.row.pointer) for x in arguments]
    parameters.append((f"ptr noalias align {ALIGNMENT}", "%scratch"))
    return code.function("instance", parameters, None, "noinline"), arguments
