"""What one instance does, as a kernel that Python calls with no XLA round it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from enfold._base import PyTree
from enfold._base.keys import bits
from enfold._compiler.native import choice
from enfold._compiler.native.call import split_constants
from enfold._compiler.native.codegen.emission import check_supported
from enfold._compiler.native.cpu import kernel
from enfold._compiler.native.cpu.machine import Target
from enfold._compiler.native.frontend.flattening import flatten
from enfold._compiler.native.ir.code import refusal
from enfold._compiler.settings import Backend


class Traced(NamedTuple):
    """A function of one instance. Its operands are its arguments, then the `shared` arrays."""

    closed: ClosedJaxpr
    shared: list[np.ndarray]

    def check(self, backend: Backend, size: int) -> None:
        """Raise `NotImplementedError` with the reason, unless so many instances take a kernel."""
        if self.closed.effects:
            raise refusal("callbacks, checks or collectives, as in CheckWrapper or jax.debug.print")
        if backend == "native":
            check_supported(flatten(self.closed))
        elif (chosen := choice.choose(self.closed, size)).backend != "native":
            raise NotImplementedError(chosen.reason)

    def compile(self, carried: int, target: Target | None) -> kernel.Kernel:
        """The kernel, which writes its first `carried` results over its first arguments."""
        repeats = [1] * (len(self.closed.in_avals) - len(self.shared)) + [0] * len(self.shared)
        return kernel.compile_kernel(self.closed, repeats, {i: i for i in range(carried)}, target)


def trace(fn: Callable[..., Sequence[jax.Array]], *args: PyTree) -> Traced:
    """Trace `fn(*args)`. Small constants are built into the kernel, and large ones are shared."""
    traced = jax.make_jaxpr(fn)(*args)
    fixed, shared = split_constants(traced)
    jaxpr = traced.jaxpr.replace(constvars=list(fixed), invars=[*traced.jaxpr.invars, *shared])
    arrays = [np.ascontiguousarray(bits(x)) for x in shared.values()]
    return Traced(ClosedJaxpr(jaxpr, list(fixed.values())), arrays)
