"""A region as a function of its arrays, for one instance or in lanes, whichever is faster."""

from collections.abc import Sequence
from typing import NamedTuple

from enfold._compiler.native.codegen.arrays import Buffer
from enfold._compiler.native.codegen.batch import Argument, Part
from enfold._compiler.native.codegen.costs import largest_array, time_of
from enfold._compiler.native.codegen.emission import emit
from enfold._compiler.native.codegen.lanes import widen
from enfold._compiler.native.codegen.memory import Memory
from enfold._compiler.native.codegen.printing import pointers_to
from enfold._compiler.native.codegen.scalars import kind_of
from enfold._compiler.native.ir.code import SMALL, Code
from enfold._compiler.native.ir.instructions import Storage
from enfold._compiler.native.ir.program import Region, Value, all_ops
from enfold._compiler.native.options import Options
from enfold._compiler.native.passes.unrolling import LIMITS, usual_limit

_LARGEST_IN_LANES = 2**14  # elements of an array; more would not fit in the cache, 16 times over
_LONG = 3_000  # operations; to write so many a second time takes a noticeable part of a second


class Job(NamedTuple):
    """A region, and how it is called.

    Attributes:
        places: For each input and then each output, the array of the kernel that holds it.
        repeats: For each of the kernel's operands, how many neighbours share a row.
        is_in_place: Whether an output at the place of an input is written over it, or to a copy.
        lies_in_lanes: Whether the caller keeps the arrays as vectors, and not as rows.
    """

    name: str
    region: Region
    places: Sequence[int]
    repeats: Sequence[int]
    is_in_place: bool = True
    lies_in_lanes: bool = False


def alone(job: Job, width: int) -> Part:
    """The part for one instance, on a processor with `width` lanes."""
    return _write(job, Code(register=4 * width, limit=usual_limit(job.region)))


def fastest(job: Job, width: int, options: Options, share: float) -> Part:
    """The part in lanes, if they are faster even with only a `share` of them in use."""
    narrow, ops = for_lanes(job, options), list(all_ops(job.region))
    fits = largest_array(narrow) <= _LARGEST_IN_LANES
    if options.lanes or (fits and any("limit" in op.params for op in ops)):
        return in_lanes(job, narrow, options.lanes or width)
    # Only dense algebra has other code for one instance. In a long program it decides nothing.
    is_other = options.unrolled or any(op.name.startswith("enfold_") for op in ops)
    one = alone(job, width) if is_other and len(ops) < _LONG else narrow
    if fits:
        wide = in_lanes(job, narrow, width)
        times = [time_of(x.function.body, 4 * width) for x in (one, wide)]
        if times[1] < share * width * times[0]:
            return wide
    return alone(job, width) if is_other and one is narrow else one


def for_lanes(job: Job, options: Options) -> Part:
    """The part for one instance, in the form that `in_lanes` takes."""
    return _write(job, Code(limit=LIMITS[0] if options.unrolled else usual_limit(job.region)))


def in_lanes(job: Job, narrow: Part, lanes: int) -> Part:
    """The part for several instances side by side."""
    region = job.region
    used = {*(x for op in region.ops for x in op.reads), *region.outputs}
    rows = {x.row for x in narrow.arguments if x.repeats}
    read = {x.row for x, y in zip(narrow.arguments, region.inputs, strict=False) if y in used}
    function = widen(narrow.function, lanes, rows, None if job.lies_in_lanes else read & rows)
    return Part(function, [x._replace(repeats=min(x.repeats, 1)) for x in narrow.arguments], lanes)


def _write(job: Job, code: Code) -> Part:
    region, count = job.region, len(job.region.inputs)
    arguments: list[Argument] = []
    given, wanted = job.places[:count], job.places[count:]
    shared = set(given) & set(wanted) if job.is_in_place else set()

    def row(value: Value, place: int, is_mutable: bool) -> Buffer:
        kind = kind_of(value.dtype)
        storage = Storage(kind.stored, value.size, is_mutable, pointer=f"%row{len(arguments)}")
        repeats = job.repeats[place] if place < len(job.repeats) else 1
        arguments.append(Argument(storage, place, repeats))
        return Buffer(code, value.shape, kind, storage)

    inputs = [row(x, i, i in shared) for x, i in zip(region.inputs, given, strict=True)]
    over = {i: x for i, x in zip(given, inputs, strict=True) if i in shared}
    outputs = [over.get(i) or row(x, i, True) for x, i in zip(region.outputs, wanted, strict=True)]
    memory = Memory(code)
    results = emit(memory, region, inputs, {})
    for i, result in enumerate(results):  # A large result is made in its place, and not copied.
        if not isinstance(result, Buffer) or result.size <= SMALL or wanted[i] in over:
            continue
        if result.storage.is_local and result.storage.is_mutable:
            own, outputs[i] = outputs[i].storage, result
            result.storage.pointer = own.pointer
            arguments = [x._replace(row=result.storage) if x.row is own else x for x in arguments]
    memory.assign(outputs, results)
    parameters = pointers_to([x.row for x in arguments])
    return Part(code.function(job.name, parameters, None, "noinline"), arguments, 1)
