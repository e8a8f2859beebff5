"""The passes in their order, from a region to LLVM's text, and the choice of lanes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from enfold._compiler.native.codegen.arrays import Buffer
from enfold._compiler.native.codegen.batch import Argument, Part, write_batch
from enfold._compiler.native.codegen.costs import largest_array, stack_of, time_of
from enfold._compiler.native.codegen.emission import check_supported, emit
from enfold._compiler.native.codegen.lanes import widen
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.printing import ALIGNMENT, Module
from enfold._compiler.native.codegen.scalars import kind_of
from enfold._compiler.native.ir.code import SMALL, Code, refusal
from enfold._compiler.native.ir.instructions import Storage
from enfold._compiler.native.ir.program import Region, Value, describe
from enfold._compiler.native.options import Options
from enfold._compiler.native.passes.branching import branch
from enfold._compiler.native.passes.deferring import defer
from enfold._compiler.native.passes.folding import fold
from enfold._compiler.native.passes.looping import loop
from enfold._compiler.native.passes.structure import structure
from enfold._compiler.native.passes.unrolling import LIMITS, all_ops, unroll
from enfold._compiler.native.passes.updating import update

_PASSES: dict[str, Callable[[Region], Region]] = {
    "loop": loop,
    "fold": fold,
    "structure": structure,
    "update": update,
    "branch": branch,
    "unroll": unroll,
}
_LARGEST_IN_LANES = 2**14  # elements of an array; more would not fit in the cache, 16 times over
_STACK = 2**21  # bytes; a quarter of what a thread usually has
# Lanes must win with only this share of them in use: the estimates are rough, and the instances
# that wait for a reset may be few.
_STEP_SHARE, _RESET_SHARE = 0.9, 0.45


class Source(NamedTuple):
    """LLVM's text of a kernel, its bytes of scratch space, and the lanes of its step and reset."""

    text: str
    scratch: int
    lanes: list[int]


def write_source(
    region: Region,
    repeats: Sequence[int],
    reused: dict[int, int],
    width: int,
    options: Options,
    name: str,
    triple: str,
) -> Source:
    """The source for a processor with `width` lanes. `compile_kernel` tells of the rest."""

    def dump(stage: str, *forms: Region | Part) -> None:
        if options.dump is not None:
            Path(options.dump).mkdir(parents=True, exist_ok=True)
            Path(options.dump, f"{name}.{stage}").write_text(
                "\n\n".join(map(_text, forms)), "utf-8"
            )

    def in_lanes(
        name: str, region: Region, repeats: Sequence[int], reused: dict[int, int], share: float
    ) -> Part:
        """The part in lanes if that is faster, else for one instance at a time."""
        ops = list(all_ops(region))
        lanes, is_unrolled = options.lanes or width, any("limit" in op.params for op in ops)
        code = Code(limit=LIMITS[0] if options.unrolled else SMALL)
        dump("8-emit", narrow := _write_part(code, name, region, repeats, reused))
        fits = largest_array(narrow) <= _LARGEST_IN_LANES
        if options.lanes or (fits and is_unrolled):
            return _widen(narrow, region, lanes)
        is_dense = any(op.name.startswith("enfold_") for op in ops)
        alone = (
            _write_part(Code(register=4 * width), name, region, repeats, reused)
            if is_dense
            else narrow
        )
        if not fits:
            return alone
        wide = _widen(narrow, region, lanes)
        times = [time_of(x.function.body, 4 * width) for x in (alone, wide)]
        return wide if times[1] < share * lanes * times[0] else alone

    dump("0-flatten", region)
    check_supported(region)
    for number, (stage, apply) in enumerate(_PASSES.items(), 1):
        if stage not in options.without:
            dump(f"{number}-{stage}", region := apply(region))

    arrays = len(region.inputs) + len(region.outputs)
    has_lanes = options.lanes != 1 and "lanes" not in options.without
    deferred = defer(region, reused) if has_lanes and "defer" not in options.without else None
    first = deferred.step if deferred else region
    parts = [in_lanes("step", first, repeats, reused, _STEP_SHARE)] if has_lanes else []
    if deferred and parts[0].lanes > 1:
        dump("7-defer", deferred.step, deferred.reset)
        over = {len(repeats) + result: operand for operand, result in reused.items()}
        places = [over.get(i, i) for i in deferred.places]
        shares = [min(repeats[i], 1) if i < len(repeats) else 1 for i in places]
        reset = in_lanes("reset", deferred.reset, shares, {}, _RESET_SHARE)
        moved = [x._replace(place=places[x.place]) for x in reset.arguments]
        parts.append(reset._replace(arguments=moved))
    elif deferred or not has_lanes:
        parts = [_write_part(Code(register=4 * width), "step", region, repeats, reused)]
    dump("9-lanes" if parts[0].lanes > 1 else "8-emit", *parts)
    if any(stack_of(part.function.body) > _STACK for part in parts):
        raise refusal("so many small arrays at once that they would overflow a thread's stack")
    return Source(*write_batch(triple, arrays, *parts), [x.lanes for x in parts])


def _text(form: Region | Part) -> str:
    if isinstance(form, Region):
        return describe(form)
    (module := Module()).add(form.function)
    return module.text()


def _write_part(
    code: Code, name: str, region: Region, repeats: Sequence[int], reused: dict[int, int]
) -> Part:
    arguments, count = [], len(region.inputs)

    def row(value: Value, place: int, repeats: int, is_mutable: bool) -> Buffer:
        kind = kind_of(value.dtype)
        storage = Storage(kind.stored, value.size, is_mutable, pointer=f"%row{place}")
        arguments.append(Argument(storage, place, repeats))
        return Buffer(code, value.shape, kind, storage)

    inputs = [row(x, i, repeats[i], i in reused) for i, x in enumerate(region.inputs)]
    over = {result: inputs[operand] for operand, result in reused.items()}
    outputs = [over.get(i) or row(x, count + i, 1, True) for i, x in enumerate(region.outputs)]
    memory = Memory(code)
    results = emit(memory, region, inputs, {})
    for i, result in enumerate(results):  # A large result is made in its place, and not copied.
        is_large = result.size > SMALL and i not in over
        if is_large and isinstance(result, Buffer) and result.storage.is_local:
            own, outputs[i] = outputs[i].storage, result
            result.storage.pointer = own.pointer
            arguments = [x._replace(row=result.storage) if x.row is own else x for x in arguments]
    memory.assign(outputs, results)
    parameters = [("ptr noalias", x.row.pointer) for x in arguments]
    parameters.append((f"ptr noalias align {ALIGNMENT}", "%scratch"))
    # For some processors LLVM schedules a second time, which doubles its time on unrolled code.
    tuning = ' "tune-cpu"="generic"' * bool(code.zeros)
    return Part(code.function(name, parameters, None, "noinline" + tuning), arguments, 1)


def _widen(part: Part, region: Region, lanes: int) -> Part:
    used = {*(x for op in region.ops for x in op.reads), *region.outputs}
    rows = {x.row for x in part.arguments if x.repeats}
    read = {x.row for x, value in zip(part.arguments, region.inputs, strict=False) if value in used}
    arguments = [x._replace(repeats=min(x.repeats, 1)) for x in part.arguments]
    return Part(widen(part.function, lanes, rows, read & rows), arguments, lanes)
