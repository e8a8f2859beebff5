"""A kernel for a jaxpr, which is compiled only if the cache lacks it."""

import functools
import marshal
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax.extend.core import ClosedJaxpr

from enfold._compiler.native.choice import wastes_lanes
from enfold._compiler.native.cpu import cache
from enfold._compiler.native.cpu.machine import Target, host
from enfold._compiler.native.cpu.workers import start_compiling
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.options import options
from enfold._compiler.native.pipeline import write_source
from enfold._compiler.progress import waiting

# The jobs of the last few routines, which may be unfinished. Later kernels share them.
_start_routine = functools.lru_cache(4)(lambda *job: start_compiling(*job))


class Kernel(NamedTuple):
    """Object files with the function that `batch.py` describes, for a batch of any size.

    Attributes:
        name: Differs between kernels that may differ.
        scratch: The bytes of scratch space that each thread needs.
        lanes: The instances that run side by side. A range is fastest if it is a multiple of this.
        refills: Whether a lane that is done takes the range's next instance, so long ranges pay.
    """

    name: str
    scratch: int
    lanes: int
    code: tuple[bytes, ...]
    refills: bool


def start_kernel(
    jaxpr: ClosedJaxpr,
    repeats: Sequence[int],
    reused: dict[int, int],
    target: Target | None = None,
    size: int | None = None,
) -> Callable[[], Kernel]:
    """Begin to compile. LLVM works on until the caller asks for the kernel.

    Args:
        jaxpr: What one instance does.
        repeats: For each operand, how many neighbours share a row: usually 1, or 0 if all do.
            A kernel with several lanes takes any number above 1 as 1.
        reused: For an operand, the result that is written over it.
        target: The processor, if not this one.
        size: The batch that it is first meant for, if that is known.
    """
    target, chosen = target or host(), options()
    if size and not chosen.lanes and wastes_lanes(jaxpr, size, target.lanes):
        chosen = chosen._replace(lanes=1)
    switches = chosen._replace(without=(), dump=None), sorted(chosen.without)
    name = cache.name_for(jaxpr, list(repeats), sorted(reused.items()), target, switches)

    if not chosen.dump and (known := cache.find(name)):
        return lambda: Kernel(*marshal.loads(known))
    with waiting("writing a kernel"):
        module, lanes, refills = write_source(
            flatten(jaxpr), repeats, reused, target.lanes, chosen, name, target.triple
        )
    jobs = [start_compiling(module.text(), target, min(lanes) > 1)]
    jobs += [_start_routine(text, target, n > 1) for text, n in module.routines.items()]
    scratch = module.scratch

    def finish() -> Kernel:
        with waiting("compiling a kernel"):
            if any(x.exception() for x in jobs):  # It may have been killed, so try anew next time.
                _start_routine.cache_clear()
            kernel = Kernel(name, scratch, lanes[0], tuple(x.result() for x in jobs), refills)
        cache.keep(name, marshal.dumps(tuple(kernel)))
        return kernel

    return finish
