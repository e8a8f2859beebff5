"""The passes in their order, from a region to LLVM's text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from enfold._compiler.native.codegen.batch import Part, write_batch
from enfold._compiler.native.codegen.costs import stack_of
from enfold._compiler.native.codegen.emission import check_supported
from enfold._compiler.native.codegen.parts import Job, alone, fastest, for_lanes, in_lanes
from enfold._compiler.native.codegen.printing import Module
from enfold._compiler.native.codegen.refills import write_refills
from enfold._compiler.native.ir.code import refusal
from enfold._compiler.native.ir.program import Region, describe
from enfold._compiler.native.options import Options
from enfold._compiler.native.passes.branching import branch
from enfold._compiler.native.passes.deferring import defer
from enfold._compiler.native.passes.folding import fold
from enfold._compiler.native.passes.looping import loop
from enfold._compiler.native.passes.refilling import Refilled, refill
from enfold._compiler.native.passes.structure import structure
from enfold._compiler.native.passes.unrolling import unroll
from enfold._compiler.native.passes.updating import update

_PASSES: dict[str, Callable[[Region], Region]] = {
    x.__name__: x for x in (loop, fold, structure, update, branch, unroll)
}
_STACK = 2**21  # bytes; a quarter of what a thread usually has
# Lanes must win with only this share of them in use: the estimates are rough, and the instances
# that wait for a reset may be few.
_STEP_SHARE, _RESET_SHARE = 0.9, 0.45


class Source(NamedTuple):
    """A kernel's functions, and the lanes of each of its parts.

    A kernel that `refills` its lanes should get all of a thread's instances in one call.
    """

    module: Module
    lanes: list[int]
    refills: bool


def write_source(
    region: Region,
    repeats: Sequence[int],
    reused: dict[int, int],
    width: int,
    options: Options,
    name: str,
    triple: str,
) -> Source:
    """The source for a processor with `width` lanes. `start_kernel` tells of the rest."""

    def dump(stage: str, *forms: Region | Part) -> None:
        if options.dump is not None:
            Path(options.dump).mkdir(parents=True, exist_ok=True)
            text = "\n\n".join(map(_text, forms))
            Path(options.dump, f"{name}.{stage}").write_text(text, "utf-8")

    dump("0-flatten", region)
    check_supported(region)
    for number, (stage, apply) in enumerate(_PASSES.items(), 1):
        if stage not in options.without:
            dump(f"{number}-{stage}", region := apply(region))

    counts = len(region.inputs), len(region.outputs)
    over = {counts[0] + result: operand for operand, result in reused.items()}
    whole = Job("step", region, [over.get(i, i) for i in range(sum(counts))], repeats)
    has_lanes = options.lanes != 1 and "lanes" not in options.without
    deferred = defer(region, reused) if has_lanes and "defer" not in options.without else None
    may_refill = has_lanes and not deferred and "refill" not in options.without
    if stages := refill(region, repeats) if may_refill else None:
        dump("7-refill", *(x.region for x in stages[:3]))
        parts = _refilling_parts(stages, repeats, width, options)
    elif deferred:
        dump("7-defer", deferred.step, deferred.reset)
        places = [over.get(i, i) for i in range(counts[0] + len(deferred.step.outputs))]
        parts = [fastest(Job("step", deferred.step, places, repeats), width, options, _STEP_SHARE)]
        places, shares = [places[i] for i in deferred.places], [min(n, 1) for n in repeats]
        reset = Job("reset", deferred.reset, places, shares, is_in_place=False)
        parts = [*parts, fastest(reset, width, options, _RESET_SHARE)] if parts[0].lanes > 1 else []
    else:
        parts = [fastest(whole, width, options, _STEP_SHARE)] if has_lanes else []
    refills, parts = bool(stages and parts), parts or [alone(whole, width)]

    dump("8-lanes" if parts[0].lanes > 1 else "8-emit", *parts)
    if any(stack_of(part.function.body) > _STACK for part in parts):
        raise refusal("so many small arrays at once that they would overflow a thread's stack")
    if stages and refills:
        module = write_refills(triple, counts, reused, parts, stages.patience)
    else:
        module = write_batch(triple, sum(counts), *parts)
    return Source(module, [x.lanes for x in parts], refills)


def _refilling_parts(
    stages: Refilled, repeats: Sequence[int], width: int, options: Options
) -> list[Part]:
    """The three stages in lanes, or none if the loop is faster for one instance at a time."""
    start, turn, finish = (
        Job(name, region, places, repeats, lies_in_lanes=True)
        for name, (region, places) in zip(("start", "turn", "finish"), stages[:3], strict=True)
    )
    if (middle := fastest(turn, width, options, _STEP_SHARE)).lanes == 1:
        return []
    first, last = (in_lanes(x, for_lanes(x, options), middle.lanes) for x in (start, finish))
    return [first, middle, last]


def _text(form: Region | Part) -> str:
    if isinstance(form, Region):
        return describe(form)
    (module := Module()).add(form.function)
    return "\n\n".join([module.text(), *module.routines])
