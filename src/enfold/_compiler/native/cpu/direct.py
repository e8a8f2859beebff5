"""What one instance does, as a kernel that Python calls with no XLA round it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from enfold._base import PyTree
from enfold._base.keys import bits
from enfold._compiler.native import choice
from enfold._compiler.native.call import split_constants
from enfold._compiler.native.cpu.kernel import Kernel, start_kernel
from enfold._compiler.native.cpu.machine import Target
from enfold._compiler.native.estimates import estimate
from enfold._compiler.native.sharing import split_shared
from enfold._compiler.progress import waiting
from enfold._compiler.settings import Backend


class Traced(NamedTuple):
    """A function of one instance. Its operands are its arguments, then the `shared` arrays."""

    closed: ClosedJaxpr
    shared: list[np.ndarray]

    @property
    def is_shared(self) -> list[bool]:
        """For each operand."""
        return [False] * (len(self.closed.in_avals) - len(self.shared)) + [True] * len(self.shared)

    def choose(self, backend: Backend, size: int) -> choice.Choice:
        """What a backend takes for so many instances."""
        if self.closed.effects:
            return choice.Choice("xla", choice.EFFECTS)
        if backend == "native" and not estimate(self.closed, self.is_shared).refusal:
            return choice.Choice("native", "it was asked for")
        return choice.choose(self.closed, size, self.is_shared)

    def start(self, reused: int, target: Target | None, size: int | None) -> Callable[[], Kernel]:
        """`start_kernel`, with so many first results written over the first arguments."""
        repeats = [int(not x) for x in self.is_shared]
        return start_kernel(self.closed, repeats, {i: i for i in range(reused)}, target, size)


def trace(fn: Callable[..., PyTree], *args: PyTree) -> Traced:
    """Trace `fn(*args)`. Small constants are built into the kernel, and large ones are shared.

    Heavy work on constants alone is done now, and its results are shared too.
    """
    with waiting("tracing"):
        closed = jax.make_jaxpr(lambda *args: fn(*args))(*args)
    fixed, passed = split_constants(closed)
    jaxpr = closed.jaxpr.replace(constvars=list(fixed), invars=[*closed.jaxpr.invars, *passed])
    shared = list(passed.values())
    traced = Traced(ClosedJaxpr(jaxpr, list(fixed.values())), list(map(_copy, shared)))
    if closed.effects or not choice.should_share(traced.closed, traced.is_shared):
        return traced
    once, each = split_shared(traced.closed, traced.is_shared)
    return Traced(each, [*traced.shared, *map(_copy, jax.jit(jaxpr_as_fun(once))(*shared))])


def _copy(x: jax.Array) -> np.ndarray:
    return np.array(bits(x), order="C", ndmin=1)
