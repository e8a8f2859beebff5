"""Raising an error from compiled code, once for a whole batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from enfold._base import PyTree
from enfold._compiler.versions import keep_effects


def alarm(report: Callable[..., None], flags: PyTree, *details: PyTree) -> None:
    """If any of the Boolean scalars in `flags` holds, call `report(flags, *details)` on the host.

    Under `vmap`, every array that it gets has all the batch axes. Otherwise no call is made.
    """

    @jax.custom_batching.custom_vmap
    def check(*values: PyTree) -> jax.Array:
        any_flag = jnp.any(jnp.stack([flag.any() for flag in jax.tree.leaves(values[0])]))
        jax.lax.cond(any_flag, lambda: jax.debug.callback(report, *values), lambda: None)
        return any_flag

    @check.def_vmap
    def rule(size: int, batched: PyTree, *values: PyTree) -> tuple[jax.Array, bool]:
        def spread(has_axis: bool, x: jax.Array) -> jax.Array:
            return x if has_axis else jnp.broadcast_to(x, (size, *x.shape))

        return check(*jax.tree.map(spread, list(batched), list(values))), False

    keep_effects(check(flags, *jax.lax.stop_gradient(details)))
