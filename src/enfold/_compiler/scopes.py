"""Which tracing is going on now."""

import weakref
from collections.abc import Hashable

from enfold._compiler.reading import cautiously


@cautiously(None)
def outermost_trace() -> Hashable | None:
    """A token that is equal throughout one outermost `jit`, `vmap` or the like, and never after."""
    from jax._src import core

    token, trace = None, core.trace_ctx.trace
    while trace is not None and not isinstance(trace, core.EvalTrace):
        # An older JAX's `jit` does not know the trace around it.
        token, trace = weakref.ref(trace), getattr(trace, "parent_trace", None)
    return token
